"""Queues and what they refer to: whether each is active, its usage, and its finalizer."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.kueue.workload import (
    IN_USE_FINALIZER,
    assignments_of,
    cluster_queue_of,
    holds_quota,
    is_active,
)
from tpuctl.sandbox.cluster.matching import Amounts, amounts, quantity
from tpuctl.sandbox.cluster.objects import (
    Obj,
    ensure,
    holds,
    is_deleting,
    name_of,
    namespace_of,
    set_condition,
)
from tpuctl.sandbox.cluster.store import Store


def flavor_quotas(queue: Obj) -> list[Obj]:
    return [f for group in queue["spec"].get("resourceGroups") or () for f in group["flavors"]]


def check_rules(queue: Obj) -> list[Obj]:
    return dig(queue, "spec", "admissionChecksStrategy", "admissionChecks") or []


def stop_policy(queue: Obj | None) -> str:
    return dig(queue, "spec", "stopPolicy") or "None"


def queues_of(store: Store, workload: Obj) -> tuple[Obj | None, Obj | None]:
    local = store.get("LocalQueue", workload["spec"].get("queueName", ""), namespace_of(workload))
    name = cluster_queue_of(workload) or dig(local, "spec", "clusterQueue") or ""
    return local, store.get("ClusterQueue", name)


def quota_used(workloads: Iterable[Obj]) -> defaultdict[str, Amounts]:
    used: defaultdict[str, Amounts] = defaultdict(Counter)
    for workload in workloads:
        for assignment in assignments_of(workload):
            for resource, amount in amounts(assignment.get("resourceUsage")).items():
                used[assignment["flavors"][resource]][resource] += amount
    return used


def report_queues(store: Store) -> None:
    members: defaultdict[tuple[str, str], list[Obj]] = defaultdict(list)
    for workload in store.all("Workload"):
        if not holds(workload, "Finished"):
            for queue in filter(None, queues_of(store, workload)):
                members[namespace_of(queue), name_of(queue)].append(workload)
    store.each(
        (*store.all("ClusterQueue"), *store.all("LocalQueue")),
        lambda queue: _report(store, queue, members[namespace_of(queue), name_of(queue)]),
    )
    queues = store.all("ClusterQueue")
    in_use = {
        "ClusterQueue": {cluster_queue_of(w) for w in store.all("Workload") if holds_quota(w)},
        "ResourceFlavor": {flavor["name"] for queue in queues for flavor in flavor_quotas(queue)},
        "AdmissionCheck": {rule["name"] for queue in queues for rule in check_rules(queue)},
        "Topology": {dig(f, "spec", "topologyName") for f in store.all("ResourceFlavor")},
    }

    def guard(obj: Obj) -> None:
        needed = not is_deleting(obj) or name_of(obj) in in_use[obj["kind"]]
        store.set_finalizer(obj, IN_USE_FINALIZER, present=needed)

    store.each((obj for kind in in_use for obj in store.all(kind)), guard)


def _report(store: Store, queue: Obj, workloads: list[Obj]) -> None:
    reserving = list(filter(holds_quota, workloads))
    admitted = [workload for workload in reserving if holds(workload, "Admitted")]
    if is_local := queue["kind"] == "LocalQueue":
        parent = store.get("ClusterQueue", dig(queue, "spec", "clusterQueue") or "")
        reason, message = _local_state(queue, parent)
    else:
        parent, (reason, message) = queue, _cluster_state(store, queue)
    flavors, extra = flavor_quotas(parent) if parent else [], {} if is_local else {"borrowed": "0"}
    with store.edit(queue) as draft:
        set_condition(draft, "Active", reason == "Ready", reason, message)
        ensure(draft, "status").update(
            pendingWorkloads=sum(is_active(w) and not holds_quota(w) for w in workloads),
            reservingWorkloads=len(reserving),
            admittedWorkloads=len(admitted),
            flavorsReservation=_usage(flavors, reserving, extra) or None,
            flavorsUsage=_usage(flavors, admitted, extra) or None,
        )


def _usage(flavors: list[Obj], workloads: list[Obj], extra: Obj) -> list[Obj]:
    used = quota_used(workloads)
    return [
        {
            "name": flavor["name"],
            "resources": [
                {"name": name, "total": quantity(name, used[flavor["name"]][name]), **extra}
                for name in (resource["name"] for resource in flavor["resources"])
            ],
        }
        for flavor in flavors
    ]


def _local_state(queue: Obj, parent: Obj | None) -> tuple[str, str]:
    if stop_policy(queue) != "None":
        return "Stopped", "LocalQueue is stopped"
    if parent and holds(parent, "Active"):
        return "Ready", "Can submit new workloads to localQueue"
    reason = "ClusterQueueIsInactive" if parent else "ClusterQueueDoesNotExist"
    return reason, "Can't submit new workloads to clusterQueue"


def _cluster_state(store: Store, queue: Obj) -> tuple[str, str]:
    if is_deleting(queue):
        return "Terminating", "Can't admit new workloads; clusterQueue is terminating"
    flavors = {f["name"]: store.get("ResourceFlavor", f["name"]) for f in flavor_quotas(queue)}
    checks = {c["name"]: store.get("AdmissionCheck", c["name"]) for c in check_rules(queue)}
    problems = [("Stopped", "is stopped")] if stop_policy(queue) != "None" else []
    for reason, text, names in (
        ("FlavorNotFound", "missing ResourceFlavor", [n for n in flavors if not flavors[n]]),
        ("AdmissionCheckNotFound", "missing AdmissionCheck", [n for n in checks if not checks[n]]),
        (
            "AdmissionCheckInactive",
            "inactive AdmissionCheck",
            [name for name, check in checks.items() if check and not holds(check, "Active")],
        ),
    ):
        if names:
            problems.append((reason, f"references {text}(s): {','.join(names)}"))
    for name, flavor in flavors.items():
        if (topology := dig(flavor, "spec", "topologyName")) and not store.get("Topology", topology):
            message = f'there is no Topology "{topology}" for TAS flavor "{name}"'
            problems.append(("TopologyNotFound", message))
    if not problems:
        return "Ready", "Can admit new workloads"
    return problems[0][0], f"Can't admit new workloads: {', '.join(t for _, t in problems)}."
