"""What a class would do to the nodes and workloads already there."""

from collections.abc import Iterator

from tpuctl.classes import spec as specs
from tpuctl.classes import versions
from tpuctl.classes.consumers import Census, take_census
from tpuctl.classes.inventory import read_nodes
from tpuctl.classes.records import ComputeClass
from tpuctl.classes.schema import SCALE_UP_ANYWAY
from tpuctl.cloud.clusters import GkeCluster
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, counted, listed
from tpuctl.tpu import labels

# Slicing pools have a fixed size, and the autoscaler leaves such pools alone.
_NOT_SLICING = f"{labels.TOPOLOGY_MODE}!={labels.PROVISION_ONLY}"


def unhealthy(item: ComputeClass) -> Iterator[Finding]:
    if item.health == "unhealthy":
        message = f"GKE reports class {item.name} as unhealthy, so pods that get it may stay Pending."
        yield Finding("error", "default-unhealthy", message, f"See `tpuctl classes describe {item.name}`.")


def unseen(census: Census) -> Iterator[Finding]:
    if census.unknown:
        message = f"Not allowed to list {listed(census.unknown, 10)}, so the effect on them is unknown."
        yield Finding("unknown", "default-unchecked", message, "Ask for the right to list them.")


def node_findings(kube: Kube, name: str, spec: Manifest) -> Iterator[Finding]:
    is_default = name == specs.CLUSTER_DEFAULT
    if is_default and spec.get("autoscalingPolicy"):
        message = "The consolidation settings will apply to every autoscaled pool that has no other class."
        yield Finding("warning", "default-consolidation", message, "")
    if dig(spec, "activeMigration", "ensureAllDaemonSetPodsRunning"):
        message = "GKE will replace nodes that have no room for all their DaemonSet pods with larger ones."
        yield Finding("info", "active-migration", message, "")
    if not specs.migrates(spec) or not specs.rules_of(spec):
        return
    nodes = read_nodes(kube, _NOT_SLICING if is_default else f"{labels.COMPUTE_CLASS}={name}")
    if nodes is None:
        message = "Not allowed to list nodes, so what active migration would replace is unknown."
        yield Finding(
            "unknown" if is_default else "warning",
            "active-migration",
            message,
            "Ask for the right to list nodes.",
        )
        return
    best = [rule for rule, rank in zip(specs.rules_of(spec), specs.ranks(spec), strict=True) if rank == 1]
    replaced = [
        node.name
        for node in nodes
        if node.metadata.labels.get(labels.COMPUTE_CLASS, name) == name
        and not any(specs.could_have_made(rule, node.metadata.labels) for rule in best)
    ]
    if replaced:
        message = (
            f"Active migration may drain and replace {counted(len(replaced), 'node')} outside the first "
            f"rule, where the pool is autoscaled: {listed(replaced)}."
        )
        fix = "Protect running work with PodDisruptionBudgets, or turn active migration off."
        yield Finding("warning", "active-migration", message, fix)


def cluster_default_findings(kube: Kube, cluster: GkeCluster, spec: Manifest) -> Iterator[Finding]:
    """Nothing is written into pods, so no selector is rejected and no slice job stranded."""
    yield from versions.too_new({versions.CLUSTER_DEFAULT}, cluster.current_master_version, "error")
    if not specs.auto_creates(spec):
        message = "GKE would create no more pools for pods without a class, whatever auto-provisioning says."
        fix = "Turn on pool auto-creation in the class."
        harmful = cluster.autoscaling.enable_node_autoprovisioning or cluster.autopilot.enabled
        yield Finding("error" if harmful else "warning", "default-no-auto-creation", message, fix)
    if cluster.autopilot.enabled and "autopilot" not in spec:
        message = "Pods without a class will leave Autopilot's container-optimized platform."
        fix = "Those that need it can select the class autopilot, from GKE 1.34.1-gke.1829001."
        yield Finding("warning", "default-autopilot", message, fix)
    if specs.when_unsatisfiable(spec) != SCALE_UP_ANYWAY:
        yield from _left_pending(take_census(kube, None), spec)


def _left_pending(census: Census, spec: Manifest) -> Iterator[Finding]:
    yield from unseen(census)
    families = set(map(specs.family_of, specs.rules_of(spec)))
    for consumer in census.consumers:
        wanted = {rules.pinned_value(labels.MACHINE_FAMILY) for rules in consumer.classless}
        if "" not in families and (outside := sorted(family for family in wanted - families if family)):
            message = f"{consumer.key} selects family {', '.join(outside)}, for which GKE would add no node."
            fix = f"Add a rule for it, or set whenUnsatisfiable: {SCALE_UP_ANYWAY}."
            yield Finding("error", "default-leaves-pending", message, fix)
