"""What a job's pods say about it."""

from collections.abc import Iterable
from math import inf

from tpuctl.cluster.pods import Pod
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.reasons import Reason, sentence
from tpuctl.reports import counted
from tpuctl.tpu import labels

_KILLED = (137, 143)  # by SIGKILL or SIGTERM, as when the rest of a gang is torn down
_IMAGE_PROBLEMS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# GKE Warden complains of the missing topology selector until admission adds it.
_HARMLESS_WARNING = "tpu-accelerator-topology-constraints"


def attempt_of(pod: Pod) -> int:
    attempt = pod.metadata.labels.get(labels.JOBSET_RESTART_ATTEMPT, "")
    return int(attempt) if attempt.isdecimal() else 0


def first_failure(pods: Iterable[Pod]) -> Pod | None:
    """In the latest attempt that had one. The other pods of a gang fail because this one did."""

    def order(pod: Pod) -> tuple[int, float, bool, str]:
        ended = pod.failed_container.failure if pod.failed_container else None
        disrupted = pod.status.holds("DisruptionTarget")
        moment = (disrupted and disrupted.last_transition_time) or (ended and ended.finished_at)
        killed = bool(ended and ended.exit_code in _KILLED and ended.reason != "OOMKilled" and not disrupted)
        return -attempt_of(pod), moment.timestamp() if moment else inf, killed, pod.name

    return min(
        (pod for pod in pods if pod.failed_container or pod.status.phase == "Failed"), key=order, default=None
    )


def failure_text(pod: Pod) -> str:
    """`pod train-0 on node-7 exited with code 1`."""
    subject = f"pod {pod.name}" + (f" on {pod.spec.node_name}" if pod.spec.node_name else "")
    if disrupted := pod.status.holds("DisruptionTarget"):
        return f"{subject} was disrupted ({disrupted.message or disrupted.reason})"
    container = pod.failed_container
    if not container or not (ended := container.failure):
        return f"{subject} failed ({pod.status.message or pod.status.reason or 'no reason given'})"
    if ended.reason == "OOMKilled":
        return f"{subject} ran out of memory (OOMKilled, exit code {ended.exit_code})"
    detail = f" ({ended.message or ended.reason})" if ended.reason not in ("", "Error") else ""
    return f"{subject} exited with code {ended.exit_code}{detail}"


def pod_trouble(facts: Facts) -> Reason | None:
    """Why pods are not running, unless they merely need time."""
    job = facts.job
    pods = [pod for pod in facts.pods if not pod.metadata.deletion_timestamp]
    if failed := first_failure(pod for pod in pods if attempt_of(pod) >= job.restarts):
        fix = f"Read its output with `{job.command('logs')} --failed`."
        return Reason("pods", sentence(f"The first to fail, {failure_text(failed)}"), fix)
    for pod in sorted(pods, key=lambda pod: pod.name):
        if problem := pod.problem:
            return _cannot_start(pod, sum(other.problem is not None for other in pods), problem.reason)
    return _warned(facts, pods)


def _cannot_start(pod: Pod, count: int, reason: str) -> Reason:
    others = f" and {count - 1:,} more" if count > 1 else ""
    words = f"{reason}: {pod.problem.message}" if pod.problem and pod.problem.message else reason
    if reason in _IMAGE_PROBLEMS:
        stuck = {item.name for item in pod.containers if item.state.waiting == pod.problem}
        specs = (*pod.spec.init_containers, *pod.spec.containers)
        image = next((item.image for item in specs if item.name in stuck), "")
        summary = f"Pod {pod.name}{others} cannot pull the image {image} ({words})."
        return Reason(
            "pods", summary, "Check the image's name and tag, and the pull secret or the nodes' access."
        )
    fix = "Create what it names, or correct the job and submit it again."
    if reason == "Unschedulable":
        fix = "Check its nodes with `tpuctl capacity`, and its cpu and memory requests."
    return Reason("pods", sentence(f"Pod {pod.name}{others} cannot start ({words})"), fix)


def _warned(facts: Facts, pods: list[Pod]) -> Reason | None:
    """A volume that will not mount, or a pod that may not be created, shows only in events."""
    job = facts.job
    pending = {pod.metadata.uid for pod in pods if pod.status.phase == "Pending"}
    makers = {
        job.name,
        *(f"{job.name}-{group.name}-{n}" for group in job.groups for n in range(group.replicas)),
    }
    born = job.object.metadata.creation_timestamp
    for event in reversed(facts.activity.warnings or []):
        subject = event.subject
        unmade = event.reason in ("FailedCreate", "JobCreationFailed") and subject.name in makers
        earlier_job = born and event.time and event.time < born
        relevant = subject.uid in pending or (unmade and len(pods) < job.pod_count and not earlier_job)
        if relevant and _HARMLESS_WARNING not in event.message:
            summary = sentence(f"{subject.kind} {subject.name} reports {event.reason}: {event.message}")
            return Reason("pods", summary, "Create what it names, or correct the job and submit it again.")
    return None


def pod_progress(facts: Facts) -> str:
    if facts.activity.pods is None:
        return "its pods are not all ready"
    live = [pod for pod in facts.pods if not pod.metadata.deletion_timestamp]
    if not live:
        return "it has no pods yet"
    gated = sum(bool(pod.spec.scheduling_gates) for pod in live)
    text = f"{sum(pod.ready for pod in live):,} of {counted(facts.job.pod_count, 'pod')} are ready"
    return text + (f", and Kueue has yet to release {gated:,}" if gated else "")
