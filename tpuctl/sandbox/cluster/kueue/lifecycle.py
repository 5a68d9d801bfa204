"""A Workload after it has quota: admission, eviction, giving quota back and queueing again."""

from tpuctl.sandbox.cluster.kueue.queues import queues_of, stop_policy
from tpuctl.sandbox.cluster.kueue.workload import (
    IN_USE_FINALIZER,
    WORKLOAD_ANNOTATION,
    checks_of,
    cluster_queue_of,
    evict,
    holds_quota,
    is_active,
    may_run,
    seconds_since,
)
from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    condition,
    holds,
    is_deleting,
    name_of,
    namespace_of,
    set_condition,
    set_finalizer,
)
from tpuctl.sandbox.cluster.pods import has_ended
from tpuctl.sandbox.cluster.store import Store

_BACKOFF_SECONDS = 1  # the check asks for ten, but a rehearsal should not have to wait for them
_RESUMPTIONS = {
    "AdmissionCheck": ("BackoffFinished", "The workload backoff was finished"),
    "Deactivated": ("Reactivated", "The workload was reactivated"),
    **{
        f"{kind}Stopped": (f"{kind}Restarted", f"The {kind} was restarted after being stopped")
        for kind in ("ClusterQueue", "LocalQueue")
    },
}


def with_pods(store: Store) -> set[tuple[str, str | None]]:
    """Namespace and name of each Workload that still has a pod running."""
    pods = (pod for pod in store.all("Pod") if not has_ended(pod))
    return {(namespace_of(pod), annotations_of(pod).get(WORKLOAD_ANNOTATION)) for pod in pods}


def advance_workloads(store: Store) -> None:
    store.each(store.all("Workload"), lambda workload: _advance(store, workload))


def _advance(store: Store, workload: Obj) -> None:
    with store.edit(workload) as draft:
        if is_deleting(draft) or holds(draft, "Finished"):
            set_finalizer(draft, IN_USE_FINALIZER, present=False)
        elif holds(draft, "Evicted") and holds_quota(draft):
            if (namespace_of(draft), name_of(draft)) not in with_pods(store):
                _release(draft)
        elif eviction := _eviction(store, draft):
            if eviction[0].startswith("Deactivated"):
                draft["spec"]["active"] = False
            evict(store, draft, *eviction)
            if not holds_quota(draft):
                set_condition(draft, "Requeued", False, *eviction)
        elif holds_quota(draft):
            _admit(store, draft)
        elif condition(draft, "Requeued").get("status") == "False":
            _requeue(store, draft)


def _checks_in(workload: Obj, state: str) -> str:
    found = (f'"{c["name"]}" ({c["message"]})' for c in checks_of(workload) if c["state"] == state)
    names = "; ".join(found)
    return names and f"AdmissionCheck in {state} state: {names}"


def _eviction(store: Store, workload: Obj) -> tuple[str, str] | None:
    deactivated = "The workload is deactivated"
    if not is_active(workload):
        known = condition(workload, "Evicted").get("reason", "").startswith("Deactivated")
        return None if known else ("Deactivated", deactivated)
    if rejected := _checks_in(workload, "Rejected"):
        return "DeactivatedDueToAdmissionCheck", f"{deactivated} due to {rejected}"
    if not holds_quota(workload):
        return None
    if retry := _checks_in(workload, "Retry"):
        return "AdmissionCheck", f"Evicted due to {retry}"
    for queue in filter(None, queues_of(store, workload)):
        policy = stop_policy(queue)
        if policy == "HoldAndDrain" or (policy == "Hold" and not holds(workload, "Admitted")):
            return f"{queue['kind']}Stopped", f"The {queue['kind']} is stopped"
    if _is_out_of_time(store, workload):
        message = f"{deactivated} due to exceeding the maximum execution time"
        return "DeactivatedDueToMaximumExecutionTimeExceeded", message
    return None


def _is_out_of_time(store: Store, workload: Obj) -> bool:
    if not (limit := workload["spec"].get("maximumExecutionTimeSeconds")) or not may_run(workload):
        return False
    left = limit - workload["status"].get("accumulatedPastExecutionTimeSeconds", 0)
    return store.has_passed(condition(workload, "Admitted")["lastTransitionTime"], left)


def _admit(store: Store, draft: Obj) -> None:
    if not holds(draft, "Admitted") and all(c["state"] == "Ready" for c in checks_of(draft)):
        set_condition(draft, "Admitted", True, "Admitted", "The workload is admitted")
        waited = f"wait time since reservation was {seconds_since(draft, 'QuotaReserved')}s"
        store.event(draft, "Admitted", f"Admitted by ClusterQueue {cluster_queue_of(draft)}, {waited}")


def _release(draft: Obj) -> None:
    eviction, status = condition(draft, "Evicted"), draft["status"]
    reason, message = eviction["reason"], eviction["message"]
    del status["admission"]
    set_condition(draft, "QuotaReserved", False, "Pending", message)
    if holds(draft, "Admitted"):
        past = status.get("accumulatedPastExecutionTimeSeconds", 0)
        status["accumulatedPastExecutionTimeSeconds"] = past + seconds_since(draft, "Admitted")
        cause, text = "NoReservation", "The workload has no reservation"
        if checks_of(draft):
            cause, text = f"{cause}UnsatisfiedChecks", f"{text} and not all checks ready"
        set_condition(draft, "Admitted", False, cause, text)
    set_condition(draft, "Requeued", reason == "Preempted", reason, message)


def _requeue(store: Store, draft: Obj) -> None:
    held = condition(draft, "Requeued")
    cause = held["reason"].partition("DueTo")[0]
    if not is_active(draft) or any(stop_policy(q) != "None" for q in queues_of(store, draft)):
        return
    if cause != "AdmissionCheck" or store.has_passed(held["lastTransitionTime"], _BACKOFF_SECONDS):
        set_condition(draft, "Requeued", True, *_RESUMPTIONS[cause])
