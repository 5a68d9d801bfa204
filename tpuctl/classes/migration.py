"""What a class's migration and consolidation settings would do to the nodes already there."""

from collections.abc import Iterator

from tpuctl.classes import spec as specs
from tpuctl.classes.inventory import read_nodes
from tpuctl.documents import Manifest, dig
from tpuctl.kube.client import Kube
from tpuctl.reports import Finding, counted, listed
from tpuctl.tpu import labels

# Slicing pools have a fixed size, and the autoscaler leaves such pools alone.
_NOT_SLICING = f"{labels.TOPOLOGY_MODE}!={labels.PROVISION_ONLY}"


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
        yield Finding("unknown", "active-migration", message, "Ask for the right to list nodes.")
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
