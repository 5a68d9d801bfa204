"""Why Kueue has not given a job its place."""

import re

from tpuctl.cluster.jobs import Job
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.queues import ClusterQueue
from tpuctl.cluster.workloads import Workload
from tpuctl.jobs.diagnosis import kueue_text
from tpuctl.jobs.diagnosis.admission import blockers
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.reasons import Cause, Reason, sentence
from tpuctl.jobs.diagnosis.shortage import shortage
from tpuctl.jobs.linting.lint_slices import demands
from tpuctl.reports import listed
from tpuctl.tpu import labels

_EVICTION_CAUSES: dict[str, Cause] = {
    "Preempted": "no-capacity",
    "AdmissionCheck": "slice-failed",
    "NodeFailures": "slice-failed",
    "PodsReadyTimeout": "pods",
}


def why_queued(facts: Facts) -> Reason:
    job = facts.job
    # The groups of a LeaderWorkerSet are admitted one by one.
    waiting = [item for item in job.live_workloads if not item.admitted]
    workload = next((item for item in waiting if not item.reserved), waiting[0] if waiting else None)
    if workload and workload.reserved:
        return _held_by_check(facts, workload)
    reason = _blocker(facts, workload)
    if not workload:
        return reason or _no_workload(facts)
    eviction = _eviction(workload, facts.surroundings.occupancy)
    if not reason and eviction and workload.status.holds("QuotaReserved"):
        return eviction
    if not (reason := reason or _competition(facts, workload)):
        return eviction or _selects_a_slice(job, workload) or _unexplained(workload)
    return reason._replace(summary=f"{eviction.summary} {reason.summary}") if eviction else reason


def not_a_slice_job(job: Job) -> Reason:
    if not job.slice_groups:
        misplaced = labels.SLICE_TOPOLOGY in job.object.metadata.annotations
        lack = f"the annotation {labels.SLICE_TOPOLOGY}" + (
            f" (it is on the {job.kind})" if misplaced else ""
        )
    else:
        lack = f"the node selector {labels.ACCELERATOR}: {labels.TPU7X}"
    return Reason(
        "not-a-slice-job",
        f"The job's pod template lacks {lack}, so the slice controller ignores it.",
        "Delete the job, and submit it again with `tpuctl submit -f FILE --topology T`.",
        permanent=True,
    )


def _held_by_check(facts: Facts, workload: Workload) -> Reason:
    known = facts.surroundings.queues.checks
    pending = [check for check in workload.status.admission_checks if check.state != "Ready"]
    for check in pending:
        if known is None or check.name not in known:
            ignored = not check.message
        else:
            ignored = known[check.name].spec.controller_name == labels.SLICE_CONTROLLER
        if ignored and not facts.job.asks_for_slices:
            return not_a_slice_job(facts.job)
    said = listed(f"{check.name} ({check.message or check.state})" for check in pending)
    summary = f"The job has quota, and waits for {f'admission check {said}' if said else 'admission'}."
    return Reason("unknown", summary, "Look at the controller behind that check.")


def _blocker(facts: Facts, workload: Workload | None) -> Reason | None:
    job, (queues, occupancy, namespace_labels) = facts.job, facts.surroundings
    queue = queues.behind(job.queue)
    ruled_out: set[Cause] = set()  # by what Kueue did already
    if workload:
        ruled_out.add("priority-class-missing")
        counted = {name for request in workload.status.resource_requests for name in request.resources}
        if queue and counted and counted <= queue.covered:  # Kueue can be told to overlook resources
            ruled_out.add("resource-not-in-queue")
    fleet = occupancy.fleet if occupancy else None
    every = blockers(job.manifest, job.namespace, queues, fleet, namespace_labels)
    found = [item for item in every if item.cause not in ruled_out]
    # `shortage` words a lack of cubes better.
    if reason := next((item for item in found if item.cause != "never-fits"), None):
        # A stopped queue starts again, and its jobs' owners would otherwise wait for that in vain.
        lasting = next((item for item in found if item.permanent), None)
        if lasting and not reason.permanent:
            summary = f"{reason.summary} Even without that it could not start. {lasting.summary}"
            return reason._replace(summary=summary, fix=lasting.fix)
        return reason
    wants_tpu7x = job.slice_groups or any(group.asks_tpu7x for group in job.groups)
    if queue and queues.is_slicing(queue) and wants_tpu7x and not job.asks_for_slices:
        return not_a_slice_job(job)
    return None


def _no_workload(facts: Facts) -> Reason:
    job = facts.job
    if not job.workloads_known:
        summary = "The job is not admitted, and you may not read its Workload, which says why."
        return Reason("unknown", summary, "Ask for the role in docs/permissions.md.")
    named = {name for group in job.groups if (name := group.spec.get("priorityClassName"))}
    if named and (known := facts.pod_priority_classes()) is not None and named - known:
        summary = f"The PriorityClass {listed(named - known)} does not exist, so Kueue makes no Workload."
        return Reason("priority-class-missing", summary, "Create it, or remove priorityClassName.", True)
    if job.priority and "priority_classes" in facts.unknown:
        summary = f"Kueue has made no Workload, as happens if priority class {job.priority} is missing."
        return Reason("unknown", summary, "You may not list priority classes: ask an administrator.")
    fix = f"If that lasts, run `tpuctl doctor`: Kueue may be down, or not set up for {job.kind}s."
    return Reason("unknown", "Kueue has made no Workload for the job yet.", fix, routine=True)


def _competition(facts: Facts, workload: Workload) -> Reason | None:
    """Quota, cubes and the order of the queue. What can never pass comes before what may."""
    job, (queues, occupancy, _) = facts.job, facts.surroundings
    queue = queues.behind(job.queue)
    said = kueue_text.interpret(workload.pending_text, job)
    if not (occupancy and queue and job.asks_for_slices):
        return said
    short = shortage(job.manifest, occupancy, queues, queue, workload)
    if short and short.cause != "no-capacity":
        return short
    if said and (said.permanent or said.cause not in ("no-capacity", "never-fits", "taint")):
        return said
    partly_hidden = facts.unknown & {"other_namespaces", "flavors"}
    return short or (said if partly_hidden else _behind_another(facts, workload, occupancy, queue))


def _behind_another(
    facts: Facts, workload: Workload, occupancy: Occupancy, queue: ClusterQueue
) -> Reason | None:
    if queue.spec.queueing_strategy != "StrictFIFO":
        return None
    feeders = {
        (item.namespace, item.name)
        for item in facts.all_local_queues()
        if item.spec.cluster_queue == queue.name and item.spec.stop_policy == "None"
    }
    line = [
        other
        for other in occupancy.workloads
        if (other.namespace, other.spec.queue_name) in feeders
        and other.spec.active
        and not (other.finished or other.status.holds("QuotaReserved"))
    ]

    def place(other: Workload) -> tuple[int, float, bool]:
        created = other.metadata.creation_timestamp
        # Kueue tries only the head, so of two made in the same second it is the one with a verdict.
        return -other.spec.priority, created.timestamp() if created else 0, not other.pending_text

    head = min(line, key=place, default=workload)
    if place(head) >= place(workload):
        return None
    name = head.owner.name if head.owner else head.name
    return Reason(
        "no-capacity",
        f"The job would fit, but ClusterQueue {queue.name} is StrictFIFO and {name} waits ahead of it.",
        f"See `tpuctl jobs why {name} -n {head.namespace}`, or submit with a higher priority.",
    )


def _eviction(workload: Workload, occupancy: Occupancy | None) -> Reason | None:
    """Kueue keeps `Evicted` true until the Workload has quota again."""
    evicted = workload.status.holds("Evicted")
    if not evicted or evicted.reason not in _EVICTION_CAUSES:
        return None
    cause, fix = _EVICTION_CAUSES[evicted.reason], "Wait: Kueue requeues it by itself."
    if evicted.reason == "Preempted":
        uids = re.findall(r"UID: ([\w-]+)", evicted.message)
        others = occupancy.workloads if occupancy else []
        winner = next((item.owner.name for item in others if item.metadata.uid in uids and item.owner), None)
        return Reason(cause, f"The job was preempted by {winner or 'another job'}.", fix)
    if failure := workload.status.holds("TPUSliceFailure"):
        return Reason(cause, sentence(f"The job was evicted ({failure.reason}): {failure.message}"), fix)
    return Reason(cause, sentence(f"The job was evicted ({evicted.reason}): {evicted.message}"), fix)


def _selects_a_slice(job: Job, workload: Workload) -> Reason | None:
    """The fit rule overlooks these selectors, which an idle Slice can satisfy by chance."""
    keys = (labels.ACTIVE_TOPOLOGY, labels.ACTIVE_SLICE)
    key = next((key for key in keys for group in job.slice_groups if any(demands(group, key))), None)
    if not (key and workload.pending_text):
        return None
    return Reason(
        "never-fits",
        f"The job's pods select the node label {key}, which a node has only while it is in a Slice.",
        f"Delete the job, and submit it again with `tpuctl submit -f FILE --topology {job.topology}`.",
    )


def _unexplained(workload: Workload) -> Reason:
    if said := workload.pending_text:
        fix = "See `tpuctl capacity`; pods outside Kueue, or large cpu and memory requests, can do this."
        return Reason("unknown", sentence(f"Kueue says: {said}"), fix)
    fix = "If that lasts, run `tpuctl doctor`: Kueue may be down."
    return Reason("unknown", "Kueue has not judged the job yet.", fix, routine=True)
