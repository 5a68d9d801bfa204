"""ComputeClasses: the API, GKE's built-in classes, and the autoscaler's verdict on each. Nothing scales."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tpuctl.classes import spec as specs
from tpuctl.errors import AlreadyExists, UsageError
from tpuctl.kube import resources
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest, dig
from tpuctl.sandbox.cluster.definitions import definition, establish
from tpuctl.sandbox.cluster.objects import (
    Obj,
    drop_condition,
    labels_of,
    name_of,
    set_condition,
    stamp,
)
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.faults import Fault
from tpuctl.tpu import labels

if TYPE_CHECKING:
    from tpuctl.sandbox.cluster.assembly import Cluster

_BUILT_IN_RULES = (
    {"podFamily": "general-purpose"},
    {"podFamily": "general-purpose", "spot": True},
    {"podFamily": "general-purpose-arm"},
)
_MISCONFIGURED = "CrdMisconfigured"


def add_compute_classes(cluster: "Cluster") -> None:
    store = cluster.store
    store.follow(COMPUTE_CLASS, custom=True)
    cluster.on_start.append(partial(_install, store))
    cluster.loop.add(lambda: store.each(store.live(COMPUTE_CLASS.kind), partial(_judge, store)))
    summary = "The first rule of a ComputeClass runs out, and a node comes from its next: class=NAME."
    cluster.faults["class-stockout"] = Fault(summary, partial(_stock_out, cluster))


def _install(store: Store) -> None:
    """A CRD or a class that is there already stays as it is."""
    establish(store, definition(COMPUTE_CLASS, "cc", "ccs"))
    for name, rule in zip(specs.BUILT_IN, _BUILT_IN_RULES, strict=True):
        spec = {
            "autopilot": {"enabled": True},
            "nodePoolAutoCreation": {"enabled": True},
            "priorities": [rule],
            "whenUnsatisfiable": "DoNotScaleUp",
        }
        with suppress(AlreadyExists):
            _judge(store, store.create(COMPUTE_CLASS.kind, COMPUTE_CLASS.manifest(name, spec=spec)))


def _judge(store: Store, item: Obj) -> None:
    trouble = _trouble(store, item)
    with store.edit(item) as draft:
        set_condition(draft, "Health", not trouble, "Health", f"The class is {'un' * bool(trouble)}healthy.")
        if trouble:
            set_condition(draft, _MISCONFIGURED, True, *trouble)
        else:
            drop_condition(draft, _MISCONFIGURED)


def _trouble(store: Store, item: Obj) -> tuple[str, str] | None:
    spec = dig(item, "spec", default={})
    named = [pool for rule in specs.rules_of(spec) for pool in rule.get("nodepools", ())]
    if not named and specs.auto_creates(spec):
        return None  # without reading nodes, whose every change would wake this controller
    nodes = [labels_of(node) for node in store.all(resources.NODE.kind)]
    autoscaled = {node.get(labels.NODE_POOL) for node in nodes if labels.TOPOLOGY_MODE not in node}
    if missing := [pool for pool in named if pool not in autoscaled]:
        return "NodePoolNotExist", f"Node pool {missing[0]} does not exist or is not autoscaled."
    classes = {node.get(labels.COMPUTE_CLASS, specs.CLUSTER_DEFAULT) for node in nodes}
    if not named and name_of(item) not in classes:
        return "NapDisabledAndNoMatchingNodegroups", "Auto-creation is off, and no pool belongs to the class."
    return None


def _stock_out(cluster: "Cluster", arguments: dict[str, str]) -> str:
    name, store = arguments.get("class"), cluster.store
    item = store.kube.find(COMPUTE_CLASS, name, into=Manifest) if name else None
    if not name or not item or not (turns := specs.ranks(dig(item, "spec", default={}))):
        raise UsageError(
            "No such class, or it has no rules.", fix="Pass class=NAME; see `tpuctl classes list`."
        )
    first, *fallbacks = sorted(range(len(turns)), key=turns.__getitem__)
    resting = {
        "type": "ProvisioningSuspended",
        "status": "True",
        "reason": "OutOfResources",
        "message": "The zone has no capacity for this rule.",
        "lastTransitionTime": stamp(),
    }
    statuses = [{"identifier": str(first), "conditions": [resting]}]
    store.patch(item, {"status": {"priorityStatuses": statuses}}, "status")
    if not fallbacks:
        return f"Rule {first} of {name} is out of capacity, and it has no other."
    rule = item["spec"]["priorities"][fallbacks[0]]
    machine = rule.get("machineType") or f"{specs.family_of(rule) or 'e2'}-standard-4"
    pool = f"nap-{name[:40]}-{fallbacks[0]}"
    node = cluster.nodes.manifest(f"gke-{pool}", pool, machine, {"cpu": "4", "memory": "16Gi"})
    node["metadata"]["labels"] |= {labels.COMPUTE_CLASS: name} | (
        {labels.SPOT: "true"} if rule.get("spot") else {}
    )
    node["metadata"]["annotations"][labels.CLASS_RULE_INDEX] = str(fallbacks[0])
    if name != specs.CLUSTER_DEFAULT:
        node["spec"]["taints"] = [{"key": labels.COMPUTE_CLASS, "value": name, "effect": "NoSchedule"}]
    cluster.nodes.add([node])
    return f"Rule {first} of {name} is out of capacity; node {name_of(node)} comes from rule {fallbacks[0]}."
