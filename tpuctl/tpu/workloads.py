"""The five kinds of job, reduced to the groups of pods they run."""

from typing import NamedTuple

from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules
from tpuctl.tpu.topology import Topology, topology_or_none

Path = tuple[str | int, ...]

JOB_KINDS = ("JobSet", "Job", "LeaderWorkerSet", "RayJob", "RayCluster")
MAX_POD_SETS = 10
"""In one Kueue Workload, as of v0.18."""


class PodGroup(NamedTuple):
    """Pods made from one template. With a topology, each replica takes one slice."""

    name: str
    path: Path
    """Where the pod template is in the manifest."""
    template: Manifest
    replicas: int
    pods: int
    """Pods in each replica."""

    @property
    def spec(self) -> Manifest:
        spec: Manifest = dig(self.template, "spec", default={})
        return spec

    @property
    def rules(self) -> NodeRules:
        return NodeRules.of(self.spec)

    @property
    def topology_text(self) -> str | None:
        text = dig(self.template, "metadata", "annotations", labels.SLICE_TOPOLOGY)
        return None if text is None else str(text)

    @property
    def topology(self) -> Topology | None:
        return topology_or_none(self.topology_text)

    @property
    def containers(self) -> list[Manifest]:
        return [*dig(self.spec, "initContainers", default=[]), *dig(self.spec, "containers", default=[])]

    @property
    def resources(self) -> set[str]:
        """What a queue must cover. A limit without a request counts as a request."""
        return {
            name
            for container in self.containers
            for name, amount in (
                dig(container, "resources", "limits", default={})
                | dig(container, "resources", "requests", default={})
            ).items()
            if str(amount) != "0"
        }

    @property
    def asks_tpu7x(self) -> bool:
        return self.rules.pinned_value(labels.ACCELERATOR) == labels.TPU7X

    @property
    def uses_tpus(self) -> bool:
        return labels.TPU_RESOURCE in self.resources


def pod_groups(manifest: Manifest) -> list[PodGroup]:
    """Empty for any other kind. A LeaderWorkerSet's leader and workers share each replica's slice."""

    def count(*path: str | int) -> int:
        value = dig(manifest, *path)
        return value if isinstance(value, int) else 1

    def group(name: object, path: Path, replicas: int, pods: int) -> PodGroup:
        return PodGroup(str(name), path, dig(manifest, *path, default={}), replicas, pods)

    def entries(*path: str) -> list[Path]:
        return [(*path, index) for index in range(len(dig(manifest, *path, default=[])))]

    match manifest.get("kind"):
        case "JobSet":
            return [
                group(
                    dig(manifest, *at, "name", default=""),
                    (*at, "template", "spec", "template"),
                    count(*at, "replicas"),
                    count(*at, "template", "spec", "parallelism"),
                )
                for at in entries("spec", "replicatedJobs")
            ]
        case "Job":
            return [group("main", ("spec", "template"), 1, count("spec", "parallelism"))]
        case "LeaderWorkerSet":
            both = ("spec", "leaderWorkerTemplate")
            replicas, size = count("spec", "replicas"), count(*both, "size")
            if dig(manifest, *both, "leaderTemplate") is None:
                return [group("main", (*both, "workerTemplate"), replicas, size)]
            return [
                group("leader", (*both, "leaderTemplate"), replicas, 1),
                group("worker", (*both, "workerTemplate"), replicas, size - 1),
            ]
        case "RayJob" | "RayCluster" as kind:
            root = ("spec", "rayClusterSpec") if kind == "RayJob" else ("spec",)
            return [
                group("head", (*root, "headGroupSpec", "template"), 1, 1),
                *(
                    group(
                        dig(manifest, *at, "groupName", default=""),
                        (*at, "template"),
                        count(*at, "replicas"),
                        count(*at, "numOfHosts"),
                    )
                    for at in entries(*root, "workerGroupSpecs")
                ),
            ]
    return []


def slice_groups(manifest: Manifest) -> list[PodGroup]:
    """One group for each set of like slices that the job asks for."""
    groups = [group for group in pod_groups(manifest) if group.topology_text is not None]
    return groups[-1:] if manifest.get("kind") == "LeaderWorkerSet" else groups


_TEMPLATE_PATHS: dict[str, Path] = {
    "Pod": (),
    "Deployment": ("spec", "template"),
    "ReplicaSet": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "DaemonSet": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
WORKLOAD_KINDS = (*_TEMPLATE_PATHS, *JOB_KINDS)


def pod_templates(manifest: Manifest) -> list[PodGroup]:
    """The pod templates of a job or any other common workload. A Pod is its own template."""
    path = _TEMPLATE_PATHS.get(str(manifest.get("kind")))
    if path is None:
        return pod_groups(manifest)
    replicas = dig(manifest, "spec", "replicas")
    template = dig(manifest, *path, default={})
    return [PodGroup("main", path, template, replicas if isinstance(replicas, int) else 1, 1)]


def topologies_of(manifest: Manifest) -> str | None:
    """`4x4x8`, or `2x2x2,4x4x8` for a job of several shapes."""
    return ",".join(dict.fromkeys(str(group.topology_text) for group in slice_groups(manifest))) or None


def priority_of(manifest: Manifest) -> str | None:
    """Kueue takes the job's label, and failing that the first pod template's PriorityClass."""
    names = (group.spec.get("priorityClassName") for group in pod_groups(manifest))
    return dig(manifest, "metadata", "labels", labels.PRIORITY_CLASS) or next(filter(None, names), None)


def pinned_slices(manifest: Manifest) -> set[str]:
    """The hand-made Slices that a job's pods select."""
    return {name for group in pod_groups(manifest) if (name := group.rules.pinned_value(labels.ACTIVE_SLICE))}
