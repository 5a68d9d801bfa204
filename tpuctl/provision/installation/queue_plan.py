"""Planning the Topology, flavor, admission check and queues, around whatever is there already."""

import copy
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from tpuctl.cluster.queues import Queues
from tpuctl.cluster.workloads import Workload
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.choices import Choices
from tpuctl.provision.installation.components import is_ours
from tpuctl.provision.installation.steps import (
    Key,
    Step,
    found,
    key_of,
    labelled,
    nested,
    plan_edit,
    read_live,
)
from tpuctl.provision.templates import load_template
from tpuctl.reports import Finding, counted, listed
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_CUBE, SUB_SLICES

PART = "queues"
SUB_SLICE_LEVELS = frozenset(map(labels.partition_id, SUB_SLICES))


def slicing_queues(queues: Queues) -> list[str]:
    return sorted(name for name, queue in (queues.cluster_queues or {}).items() if queues.is_slicing(queue))


def plan_queues(kube: Kube, queues: Queues, choices: Choices, *, sub_slices: bool, cubes: int) -> list[Step]:
    """`cubes` is how many healthy cubes the cluster will have."""
    shipped = {item["kind"]: item for item in load_template("queues")}
    shipped["LocalQueue"]["metadata"]["namespace"] = choices.namespace
    if not sub_slices:
        spec = shipped["Topology"]["spec"]
        spec["levels"] = [level for level in spec["levels"] if level["nodeLabel"] not in SUB_SLICE_LEVELS]
        shipped["Topology"]["metadata"]["name"] = "superslice-topology"
        shipped["ResourceFlavor"]["metadata"]["name"] = "superslice-rf"
    extras = load_template("priority-classes") if choices.priority_classes else []
    namespace = resources.NAMESPACE.manifest(choices.namespace)
    live = read_live(kube, [*shipped.values(), *extras, namespace])
    planner = _Planner(kube, queues, choices, shipped, live, sub_slices, cubes)
    own_namespace = [step for step in [planner.ensure(namespace)] if is_ours(step.manifest)]
    return [*own_namespace, *planner.steps(), *map(planner.ensure, extras)]


def check_quota(steps: Iterable[Step], cubes: int) -> Iterator[Finding]:
    for step in steps:
        spares = _spare_cubes(step.manifest)
        if spares is not None and cubes <= spares:
            healthy = counted(cubes, "healthy cube")
            message = f"With {healthy} and {spares} kept spare, ClusterQueue {step.key[2]} admits no job."
            yield Finding(
                "warning", "quota", message, "Lower --spare-cubes, or run setup again once more are healthy."
            )


def _spare_cubes(queue: Manifest) -> int | None:
    """None unless its quota follows the healthy cubes."""
    noted = dig(queue, "metadata", "annotations", labels.SPARE_CUBES, default="")
    return int(noted) if noted.isdecimal() else None


@dataclass
class _Planner:
    kube: Kube
    queues: Queues
    choices: Choices
    shipped: dict[str, Manifest]
    live: dict[Key, Manifest]
    sub_slices: bool
    cubes: int

    def steps(self) -> list[Step]:
        choices = self.choices
        wanted = self._named("ClusterQueue", self.queue_name)
        wanted["spec"]["resourceGroups"][0]["flavors"][0]["name"] = self.flavor.key[2]
        wanted["spec"]["admissionChecksStrategy"]["admissionChecks"] = [{"name": self.check.key[2]}]
        queue = plan_edit(PART, wanted, self.queue, self._edit_queue, adopt=choices.adopt or self.migrates)
        if self.is_shallow and not self.migrates:
            advice = "its Topology admits no sub-slices; --migrate-queue moves it to one that does"
            earlier = [] if queue.action == "unchanged" else [queue.detail]
            action = "skipped" if queue.action == "unchanged" else queue.action
            queue = replace(queue, action=action, detail="; ".join([*earlier, advice]))
        return [*self._placement_steps(), self.check, queue, self._local_queue()]

    def ensure(self, manifest: Manifest) -> Step:
        live = self.live.get(key_of(manifest))
        return found(PART, live) if live else Step(PART, "created", labelled(manifest, PART))

    def _all(self, kind: str) -> dict[str, Manifest]:
        return {key[2]: item for key, item in sorted(self.live.items()) if key[0] == kind}

    def _named(self, kind: str, name: str) -> Manifest:
        manifest = copy.deepcopy(self.shipped[kind])
        manifest["metadata"]["name"] = name
        return manifest

    def _reuse_or_create(self, kind: str, spec: Manifest, preferred: Container[str] = ()) -> Step:
        """These specs cannot be changed, so a name that is taken by a different one is passed over."""
        existing = self._all(kind)
        for name in sorted(existing, key=lambda name: name not in preferred):
            if all(dig(existing[name], "spec", key) == value for key, value in spec.items()):
                return found(PART, existing[name])
        usual = self.shipped[kind]["metadata"]["name"]
        names = (usual if number == 1 else f"{usual}-{number}" for number in count(1))
        return self.ensure(
            self._named(kind, next(name for name in names if name not in existing)) | {"spec": spec}
        )

    @cached_property
    def queue_name(self) -> str:
        """A slicing queue that exists is used: a second one would have a quota of its own."""
        usual: str = self.shipped["ClusterQueue"]["metadata"]["name"]
        slicing, existing = slicing_queues(self.queues), self._all("ClusterQueue")
        ours = [name for name, item in existing.items() if is_ours(item)]
        served = [dig(item, "spec", "clusterQueue") for item in self._all("LocalQueue").values()]
        candidates = [name for name in slicing if name in served] or ours or slicing or [usual]
        name = self.choices.cluster_queue or (usual if usual in candidates else candidates[0])
        if not self.choices.cluster_queue and name != usual and len(candidates) > 1:
            message = f"Several ClusterQueues make Slices: {listed(candidates)}."
            raise UsageError(message, fix="Choose one with --cluster-queue.")
        if name in existing and name not in (*slicing, *ours) and not self._misses_its_check(existing[name]):
            message = f"ClusterQueue {name} is someone else's, and is not for slicing."
            raise UsageError(message, fix="Give ours another name with --cluster-queue.")
        return name

    def _misses_its_check(self, queue: Manifest) -> bool:
        return bool(_tpu_group(queue)) and any(
            name not in self._all("AdmissionCheck") for name in _checks(queue)
        )

    @property
    def queue(self) -> Manifest | None:
        return self._all("ClusterQueue").get(self.queue_name)

    @cached_property
    def current_flavors(self) -> list[Manifest]:
        """A new queue shares the flavor of one that exists: Kueue counts busy nodes per flavor."""
        flavors, peers = self._all("ResourceFlavor"), slicing_queues(self.queues)
        model = self.queue or next(map(self._all("ClusterQueue").get, peers), None)
        return [flavors[name] for name in _flavor_names(model) if name in flavors]

    def _topology_of(self, flavor: Manifest) -> Manifest | None:
        return self._all("Topology").get(dig(flavor, "spec", "topologyName", default=""))

    @cached_property
    def current_topologies(self) -> list[Manifest]:
        return list(filter(None, map(self._topology_of, self.current_flavors)))

    @cached_property
    def is_shallow(self) -> bool:
        levels = {
            level.get("nodeLabel")
            for item in self.current_topologies
            for level in dig(item, "spec", "levels", default=[])
        }
        return self.sub_slices and bool(levels) and not levels >= SUB_SLICE_LEVELS

    @property
    def migrates(self) -> bool:
        return self.is_shallow and self.choices.migrate_queue and bool(self.queue)

    @cached_property
    def topology(self) -> Step:
        return self._reuse_or_create("Topology", self.shipped["Topology"]["spec"])

    @cached_property
    def flavor(self) -> Step:
        if self.keeps_flavor:
            return found(PART, self.current_flavors[0])
        base = self.current_flavors[0] if self.current_flavors else self.shipped["ResourceFlavor"]
        spec = base["spec"] | {"topologyName": self.topology.key[2]}
        return self._reuse_or_create("ResourceFlavor", spec, _flavor_names(self.queue))

    @cached_property
    def check(self) -> Step:
        missing = [name for name in _checks(self.queue) if name not in self._all("AdmissionCheck")]
        if len(missing) == 1 and self.queue_name not in slicing_queues(self.queues):
            return self.ensure(self._named("AdmissionCheck", missing[0]))
        return self._reuse_or_create(
            "AdmissionCheck", self.shipped["AdmissionCheck"]["spec"], _checks(self.queue)
        )

    @property
    def keeps_flavor(self) -> bool:
        return bool(self.current_topologies) and not self.migrates

    def _placement_steps(self) -> list[Step]:
        if not self.keeps_flavor:
            return [self.topology, self.flavor]
        kept = {key_of(item): item for item in (*self.current_topologies, *self.current_flavors)}
        return [found(PART, item) for item in kept.values()]

    def _local_queue(self) -> Step:
        existing = self._all("LocalQueue")
        ours = [
            name for name, item in existing.items() if dig(item, "spec", "clusterQueue") == self.queue_name
        ]
        usual = self.shipped["LocalQueue"]["metadata"]["name"]
        name = self.choices.queue or (ours[0] if ours and usual not in ours else usual)
        if name in existing and name not in ours:
            message = f"LocalQueue {name} in namespace {self.choices.namespace} feeds another ClusterQueue."
            raise UsageError(message, fix="Give ours another name with --queue.")
        return self.ensure(self._named("LocalQueue", name) | {"spec": {"clusterQueue": self.queue_name}})

    def _edit_queue(self, queue: Manifest) -> list[str]:
        spec, changes = nested(queue, "spec"), []
        shipped_group = self.shipped["ClusterQueue"]["spec"]["resourceGroups"][0]
        if not _tpu_group(queue):
            flavor = {"name": self.flavor.key[2], "resources": []}
            spec.setdefault("resourceGroups", []).append(
                group := {"coveredResources": [], "flavors": [flavor]}
            )
        else:
            group = _tpu_group(queue)
        if not self.keeps_flavor and _flavor_names(queue) not in ([], [self.flavor.key[2]]):
            changes += self._repoint(queue, group)
        changes += _cover(spec, group, shipped_group["flavors"][0]["resources"])
        if self.check.key[2] not in _checks(queue):
            strategy = nested(spec, "admissionChecksStrategy")
            strategy.setdefault("admissionChecks", []).append({"name": self.check.key[2]})
            changes.append("add the slice admission check")
        changes += self._edit_quota(queue, group, shipped_group["flavors"][0]["resources"][0]["nominalQuota"])
        preempts = dig(spec, "preemption", "withinClusterQueue", default="Never") != "Never"
        if self.choices.priority_classes and not preempts:
            nested(spec, "preemption")["withinClusterQueue"] = "LowerPriority"
            changes.append("let jobs preempt those of lower priority")
        return changes

    def _repoint(self, queue: Manifest, group: Manifest) -> list[str]:
        """Kueue counts nodes in use per flavor, so under a new one it would hand busy nodes out again."""
        if len(group["flavors"]) > 1:
            message = f"ClusterQueue {self.queue_name} has several TPU flavors."
            raise UsageError(message, fix="Point each at a seven-level Topology by hand; see docs/setup.md.")
        old, new = group["flavors"][0]["name"], self.flavor.key[2]
        others = [name for name, item in self._all("ClusterQueue").items() if old in _flavor_names(item)]
        if len(others) > 1:
            message = f"ClusterQueues {listed(others)} share flavor {old}, so they must move together."
            raise UsageError(message, fix="Drain them, then point them at one new flavor by hand.")
        if self.migrates:
            self._refuse_while_busy()
        group["flavors"][0]["name"] = new
        for rule in dig(queue, "spec", "admissionChecksStrategy", "admissionChecks", default=[]):
            if old in dig(rule, "onFlavors", default=[]):
                rule["onFlavors"] = [new if name == old else name for name in rule["onFlavors"]]
        return [f"move from flavor {old} to {new}"]

    def _refuse_while_busy(self) -> None:
        busy = [
            f"{item.namespace}/{item.owner.name if item.owner else item.name}"
            for item in self.kube.list(resources.WORKLOAD, into=Workload)
            if item.status.admission and item.status.admission.cluster_queue == self.queue_name
            if not item.finished
        ]
        if busy:
            message = f"ClusterQueue {self.queue_name} cannot be migrated under running jobs: {listed(busy)}."
            raise TpuctlError(message, fix="Let them end, or suspend them, then run this again.")

    def _edit_quota(self, queue: Manifest, group: Manifest, unlimited: str) -> list[str]:
        """A quota that follows the healthy cubes is remembered, and recomputed by every run."""
        choices, remembered = self.choices, _spare_cubes(queue)
        spares = choices.spare_cubes if choices.spare_cubes is not None else remembered
        if choices.quota == "healthy" or (choices.quota is None and spares is not None):
            spares = spares or 0
            chips = str(max(0, self.cubes - spares) * CHIPS_PER_CUBE)
        elif choices.quota is None:
            return []
        else:
            spares, chips = None, unlimited if choices.quota == "unlimited" else str(int(choices.quota))
        entry = next(item for item in group["flavors"][0]["resources"] if item["name"] == labels.TPU_RESOURCE)
        current = str(entry.get("nominalQuota", 0))
        if spares == remembered and (current == chips or quantity(current) == int(chips)):
            return []
        entry["nominalQuota"] = chips
        if spares is not None:
            nested(queue, "metadata", "annotations")[labels.SPARE_CUBES] = str(spares)
        elif remembered is not None:
            del queue["metadata"]["annotations"][labels.SPARE_CUBES]
        return ["lift the quota" if chips == unlimited else f"set the quota to {chips} chips"]


def _tpu_group(queue: Manifest | None) -> Manifest:
    groups = dig(queue, "spec", "resourceGroups", default=[])
    return next((item for item in groups if labels.TPU_RESOURCE in item.get("coveredResources", ())), {})


def _flavor_names(queue: Manifest | None) -> list[str]:
    return [flavor["name"] for flavor in _tpu_group(queue).get("flavors", ())]


def _checks(queue: Manifest | None) -> list[str]:
    return [
        rule["name"] for rule in dig(queue, "spec", "admissionChecksStrategy", "admissionChecks", default=[])
    ]


def _cover(spec: Manifest, group: Manifest, quotas: Iterable[Manifest]) -> list[str]:
    covered = {name for item in spec["resourceGroups"] for name in item["coveredResources"]}
    missing = [quota for quota in quotas if quota["name"] not in covered]
    group["coveredResources"] += [quota["name"] for quota in missing]
    for flavor in group["flavors"]:
        flavor["resources"] += copy.deepcopy(missing)
    return [f"cover {', '.join(quota['name'] for quota in missing)}"] if missing else []
