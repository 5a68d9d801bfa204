"""Reading a Workload, and the steps of its status that more than one controller takes."""

from os.path import commonprefix

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.objects import Obj, age, condition, ensure, holds, set_condition
from tpuctl.sandbox.cluster.store import Store

PREFIX = "kueue.x-k8s.io/"
IN_USE_FINALIZER = f"{PREFIX}resource-in-use"
WORKLOAD_ANNOTATION = f"{PREFIX}workload"
POD_SET_LABEL = f"{PREFIX}podset"
TOPOLOGY_GATE = {"name": f"{PREFIX}topology"}


def holds_quota(workload: Obj) -> bool:
    return holds(workload, "QuotaReserved") and not holds(workload, "Finished")


def may_run(workload: Obj) -> bool:
    return holds_quota(workload) and holds(workload, "Admitted") and not holds(workload, "Evicted")


def is_active(workload: Obj) -> bool:
    return workload["spec"].get("active") is not False


def checks_of(workload: Obj) -> list[Obj]:
    return dig(workload, "status", "admissionChecks") or []


def assignments_of(workload: Obj) -> list[Obj]:
    return dig(workload, "status", "admission", "podSetAssignments") or []


def cluster_queue_of(workload: Obj) -> str:
    return dig(workload, "status", "admission", "clusterQueue") or ""


def seconds_since(workload: Obj, kind: str) -> int:
    created = workload["metadata"]["creationTimestamp"]
    return int(age(condition(workload, kind).get("lastTransitionTime", created)))


def assigned_hosts(workload: Obj) -> dict[str, list[str]]:
    """For each pod set, a node name for every pod, in rank order."""
    return {
        assignment["name"]: [
            host for chunk in dig(assignment, "topologyAssignment", "slices") or () for host in _expand(chunk)
        ]
        for assignment in assignments_of(workload)
    }


def _expand(chunk: Obj) -> list[str]:
    values, counts = chunk["valuesPerLevel"][-1], chunk["podCounts"]
    names = values.get("individual") or {"roots": [values["universal"]]}
    pods = counts.get("individual") or [counts["universal"]] * chunk["domainCount"]
    return [
        f"{names.get('prefix', '')}{root}{names.get('suffix', '')}"
        for root, count in zip(names["roots"], pods, strict=True)
        for _ in range(count)
    ]


def compress(pods_by_host: dict[str, int]) -> Obj:
    hosts, counts = list(pods_by_host), list(pods_by_host.values())
    prefix = commonprefix(hosts)  # noqa: RUF071  (these are names, not paths)
    roots = [host.removeprefix(prefix) for host in hosts]
    names = {"individual": {"prefix": prefix, "roots": roots}}
    return {
        "domainCount": len(hosts),
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
        "valuesPerLevel": [names if len(hosts) > 1 else {"universal": hosts[0]}],
    }


def evict(store: Store, draft: Obj, reason: str, message: str) -> None:
    set_condition(draft, "Evicted", True, reason, message)
    for check in checks_of(draft):
        if check["state"] != "Pending":
            if check["state"] == "Retry":
                check["retryCount"] = check.get("retryCount", 0) + 1
            check["message"] = f"Reset to Pending after eviction. Previously: {check['state']}"
            check["state"] = "Pending"
            check.pop("podSetUpdates", None)
    kind, _, cause = reason.partition("DueTo")
    evictions = ensure(draft, "status", "schedulingStats").setdefault("evictions", [])
    tally: Obj = next((e for e in evictions if (e["reason"], e["underlyingCause"]) == (kind, cause)), {})
    if not tally:
        evictions.append(tally)
    tally.update(reason=kind, underlyingCause=cause, count=tally.get("count", 0) + 1)
    store.event(draft, f"EvictedDueTo{reason}", message)
