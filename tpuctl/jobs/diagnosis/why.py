"""Why a job is not running: job, Workload, admission check, Slices, cubes, pods."""

import msgspec

from tpuctl.cluster.jobs import Job, State
from tpuctl.cluster.slices import Slice
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.queued import not_a_slice_job, why_queued
from tpuctl.jobs.diagnosis.reasons import Cause, Reason, sentence
from tpuctl.jobs.linting.lint_slices import is_hand_made
from tpuctl.jobs.pods import failure_text, first_failure, pod_progress, pod_trouble
from tpuctl.reports import counted, listed
from tpuctl.tpu import labels


class Diagnosis(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    state: State
    cause: Cause
    summary: str
    fix: str
    kueue_message: str | None
    unknown: list[str]
    """What the caller may not read, and the answer therefore leaves out."""


def diagnose(facts: Facts) -> Diagnosis:
    job, reason = facts.job, explain(facts)
    texts = (workload.pending_text for workload in job.live_workloads)
    said = next(filter(None, texts), None)
    unknown = sorted(facts.unknown)
    return Diagnosis(
        job.name, job.namespace, job.state, reason.cause, reason.summary, reason.fix, said, unknown
    )


def explain(facts: Facts) -> Reason:
    job = facts.job
    if job.object.metadata.deletion_timestamp and not job.finished:
        return Reason("none", "The job is being deleted.", "", routine=True)
    match job.state:
        case "succeeded":
            return Reason("none", "The job has succeeded.", "")
        case "failed":
            return _failed(facts) if job.finished else _rejected(job)
        case "suspended":
            return Reason("suspended", "The job is suspended.", f"Run `{job.command('resume')}`.")
        case "queued":
            return why_queued(facts)
        case "forming":
            return _slice_trouble(facts) or _after_eviction(job, _forming(facts))
    if trouble := _slice_trouble(facts) or _lost_slice(facts) or _lost_nodes(job):
        return trouble
    if job.state == "running":
        degraded = [item.name for item in facts.slices if item.state == "ACTIVE_DEGRADED"]
        note = f", maybe slowly: GKE reports {listed(degraded, 3)} as degraded" if degraded else ""
        return Reason("none", f"The job is running{note}.", "", routine=not degraded)
    return _outside_kueue(facts) or pod_trouble(facts) or _starting(facts)


def _failed(facts: Facts) -> Reason:
    job = facts.job
    after = f" after {counted(job.restarts, 'restart')}" if job.restarts else ""
    condition = job.conditions.holds("Failed")
    said = (condition.message or condition.reason) if condition else job.object.status.get("message")
    if facts.passed_deadline():  # the pods were then ended by the controller, and are no cause
        return Reason(
            "none", f"The job failed{after}: it ran past its deadline.", "Submit it with a longer --deadline."
        )
    if pod := first_failure(facts.pods):
        summary = sentence(f"The job failed{after}; first, {failure_text(pod)}")
        return Reason("pods", summary, f"Read its output with `{job.command('logs')} --failed`.")
    summary = sentence(f"The job failed{after}: {said or 'no reason was recorded'}")
    return Reason("none", summary, f"`{job.command('describe')}` shows what led up to it.")


def _rejected(job: Job) -> Reason:
    said = job.rejection or ""
    by_check = "admissioncheck" in said.lower().replace(" ", "")
    return Reason(
        "slice-failed" if by_check and job.slice_groups else "suspended",
        sentence(f"Kueue gave up on the job and will not retry it: {said}"),
        f"Remove the cause, then run `{job.command('resume')}` or submit it again.",
    )


def _slice_trouble(facts: Facts) -> Reason | None:
    job, slices = facts.job, facts.slices
    for item in slices:
        if not item.active and item.made_by_kueue and (rival := _hand_made_rival(facts, item)):
            summary = f"Slice {item.name} overlaps the hand-made Slice {rival}, which Kueue cannot see."
            fix = f"Run `tpuctl slices delete {rival}`, or submit again: `tpuctl submit` avoids such nodes."
            return Reason("slice-failed", summary, fix)
    for item in slices:
        if item.state == "SliceCreationFailed" and (leaving := _predecessor(facts, item)):
            return _behind_predecessor(item, leaving)
        if item.failed:
            summary = sentence(f"Slice {item.name} is {item.state}: {item.message or 'no reason given'}")
            return Reason("slice-failed", summary, _slice_fix(job, item))
    for check in (check for workload in job.live_workloads for check in workload.status.admission_checks):
        if check.state == "Retry" or "Error" in check.message:
            fix = "Kueue retries by itself; if this repeats, run `tpuctl doctor`."
            return Reason(
                "slice-failed", sentence(f"Admission check {check.name} reports: {check.message}"), fix
            )
    return None


def _slice_fix(job: Job, item: Slice) -> str:
    look = f"`tpuctl slices describe {item.name}` shows its cubes."
    if not item.made_by_kueue:
        return f"A hand-made Slice does not heal: delete it and create it again. {look}"
    if item.state == "FAILED":
        return f"Kueue requeues the job and makes new Slices. {look}"
    return f"{look} Cordon a faulty node, then `{job.command('suspend')}` and resume to be placed anew."


def _hand_made_rival(facts: Facts, mine: Slice) -> str | None:
    rival = _overlap(facts, mine, [item for item in facts.activity.slices or () if not item.made_by_kueue])
    return rival.name if rival else None


def _predecessor(facts: Facts, mine: Slice) -> Slice | None:
    """Kueue hands nodes on once a job's pods are gone, without waiting for its Slices to go."""
    leaving = [item for item in facts.activity.slices or () if item.metadata.deletion_timestamp]
    return _overlap(facts, mine, [item for item in leaving if item.name != mine.name])


def _overlap(facts: Facts, mine: Slice, others: list[Slice]) -> Slice | None:
    if not others or not (fleet := facts.fleet):
        return None
    nodes = {host.name for host in mine.hosts(fleet)}
    return next((item for item in others if any(host.name in nodes for host in item.hosts(fleet))), None)


def _behind_predecessor(mine: Slice, leaving: Slice) -> Reason:
    summary = f"Slice {mine.name} waits for the nodes of Slice {leaving.name}, which is being deleted"
    if leaving.stuck:
        return Reason(
            "slice-failed", f"{summary} but is stuck.", f"Run `tpuctl slices describe {leaving.name}`."
        )
    return Reason("forming", f"{summary}.", "Wait: this usually takes about a minute.", routine=True)


def _forming(facts: Facts) -> Reason:
    job, slices = facts.job, facts.slices
    checks = [check for workload in job.live_workloads for check in workload.status.admission_checks]
    pending = next((check for check in checks if check.state != "Ready"), None)
    if stuck := next((item for item in slices if item.stuck), None):
        summary = f"Slice {stuck.name} is still {stuck.state}, far beyond the usual minute."
        return Reason("forming", summary, f"Run `tpuctl slices describe {stuck.name}`.")
    active = sum(item.active for item in slices)
    if slices and (active < job.replicas or not pending):
        summary = f"The job has its cubes, and GKE is forming its Slices: {active} of {job.replicas} active."
        return Reason("forming", summary, "Wait: this usually takes about a minute.", routine=True)
    said = f"admission check {pending.name}" if pending else "its admission checks"
    said += f": {pending.message}" if pending and pending.message else ""
    fix = "Wait; after a few minutes, `tpuctl doctor` shows whether the slice controller is at work."
    return Reason("forming", sentence(f"The job has its cubes, and waits for {said}"), fix, routine=True)


def _after_eviction(job: Job, reason: Reason) -> Reason:
    """A job that loops through evictions looks, at any one moment, as if it were merely forming."""
    for workload in job.live_workloads:
        past = workload.status.condition("TPUSliceFailure") or workload.status.condition("Evicted")
        if past and past.message:
            history = sentence(f"It was evicted before: {past.message.removeprefix('Previously: ')}")
            return reason._replace(summary=f"{reason.summary} {history}", routine=False)
    return reason


def _lost_slice(facts: Facts) -> Reason | None:
    """For an admitted job. Before that, a Slice that is going is left over from an eviction."""
    going = (item for item in facts.slices if item.made_by_kueue and item.metadata.deletion_timestamp)
    if not (item := next(going, None)):
        return None
    summary = f"Slice {item.name} is being deleted under the job."
    return Reason("slice-failed", summary, "Wait: Kueue requeues the job and makes new Slices.")


def _lost_nodes(job: Job) -> Reason | None:
    nodes = [node.name for workload in job.live_workloads for node in workload.status.unhealthy_nodes]
    if not nodes:
        return None
    return Reason(
        "pods",
        f"The job is admitted, but Kueue reports unhealthy nodes under it: {listed(nodes)}.",
        f"If Kueue does not move it, run `{job.command('suspend')}` and resume to be placed anew.",
    )


def _outside_kueue(facts: Facts) -> Reason | None:
    """For a job that Kueue does not manage, and that so has no Slices made for it."""
    job = facts.job
    if job.queue or job.workloads or any(pod.spec.node_name for pod in facts.pods):
        return None
    if job.pinned_slices:
        missing = job.pinned_slices - {item.name for item in facts.slices}
        if missing and facts.activity.slices is not None:
            summary = f"The job selects the hand-made Slice {listed(sorted(missing))}, which does not exist."
            return Reason("slice-failed", summary, "Make it with `tpuctl slices create`.")
        if forming := next((item for item in facts.slices if not item.active), None):
            summary = f"The job waits for the hand-made Slice {forming.name}, which is {forming.state}."
            return Reason("forming", summary, "Wait: this usually takes about a minute.")
        return None
    if is_hand_made(job.manifest):
        return _too_few_slices(facts)
    if job.slice_groups:
        return Reason(
            "queue-missing",
            f"The job has no {labels.QUEUE_NAME} label, so Kueue never makes its Slices.",
            "Add the label to the job's own metadata and submit it again.",
        )
    dynamic = any(group.asks_tpu7x and labels.ACTIVE_TOPOLOGY not in group.rules.keys for group in job.groups)
    return not_a_slice_job(job) if dynamic else None


def _too_few_slices(facts: Facts) -> Reason | None:
    """For a job whose replicas each take any hand-made Slice of their shape."""
    job, slices = facts.job, facts.activity.slices
    ready = sum(
        item.active and not item.made_by_kueue and item.spec.topology == job.topology for item in slices or ()
    )
    if slices is None or not job.topology or ready >= job.replicas:
        return None
    summary = (
        f"The job bypasses Kueue, and needs {counted(job.replicas, 'hand-made Slice')} of {job.topology}"
    )
    summary += f"; the cluster has {ready or 'none'} active."
    return Reason(
        "slice-failed", summary, f"Make each with `tpuctl slices create NAME --topology {job.topology}`."
    )


def _starting(facts: Facts) -> Reason:
    job = facts.job
    stage = (
        f"restarting (restart {job.restarts})" if job.restarts else "admitted" if job.queue else "starting"
    )
    fix = "Wait: large images take minutes." if facts.pods else "Wait; if that lasts, run `tpuctl doctor`."
    return Reason("pods", f"The job is {stage}, and {pod_progress(facts)}.", fix, routine=True)
