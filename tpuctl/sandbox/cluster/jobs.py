"""The batch Job controller."""

from itertools import count, islice

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.objects import (
    Obj,
    condition,
    ensure,
    holds,
    is_deleting,
    labels_of,
    name_of,
    namespace_of,
    set_condition,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.pods import create_pods, has_ended, phase_of, pod_from, random_name
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

Failure = tuple[str, str]


def ending(obj: Obj) -> Obj:
    """The condition that ended a Job or JobSet, or an empty mapping."""
    kinds = (kind for kind in ("Complete", "Completed", "Failed") if holds(obj, kind))
    return condition(obj, next(kinds, ""))


def expire(store: Store, obj: Obj) -> None:
    if (ttl := obj["spec"].get("ttlSecondsAfterFinished")) is not None and store.has_passed(
        ending(obj)["lastTransitionTime"], ttl
    ):
        store.delete(obj)


class Jobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ended_pods: dict[str, dict[str, Obj]] = {}  # a deleted pod still counts

    def reconcile(self) -> None:
        jobs = self._store.live("Job")
        self._ended_pods = {
            uid_of(job): self._ended_pods.get(uid_of(job), {}) for job in jobs if not ending(job)
        }
        self._store.each(jobs, self._reconcile)

    def _reconcile(self, job: Obj) -> None:
        if ending(job):
            expire(self._store, job)
            return
        pods = self._store.owned("Pod", job)
        ended = self._ended_pods[uid_of(job)]
        ended.update((uid_of(pod), pod) for pod in pods if has_ended(pod))
        succeeded = [pod for pod in ended.values() if phase_of(pod) == "Succeeded"]
        failed = [pod for pod in ended.values() if phase_of(pod) == "Failed"]
        active = [pod for pod in pods if not has_ended(pod)]
        failure = self._failure(job, failed, active)
        complete = not failure and len(succeeded) >= _completions(job)
        if failure or complete or job["spec"].get("suspend"):
            self._store.delete(*active)
            active = []
        else:
            self._fill(job, active, succeeded)
            active = [pod for pod in self._store.owned("Pod", job) if not has_ended(pod)]
        with self._store.edit(job) as draft:
            _report(draft, active, len(succeeded), len(failed))
            if failure or complete:
                _finish(draft, failure)

    def _failure(self, job: Obj, failed: list[Obj], active: list[Obj]) -> Failure | None:
        verdicts = [_judge(job, pod) for pod in failed]
        for action, message in verdicts:
            if action == "FailJob":
                return "PodFailurePolicy", message
        restarts = sum(s["restartCount"] for pod in active for s in _container_statuses(pod))
        limit = job["spec"].get("backoffLimit", 6)
        if sum(action != "Ignore" for action, _ in verdicts) > limit or restarts >= max(limit, 1):
            return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
        deadline, started = job["spec"].get("activeDeadlineSeconds"), dig(job, "status", "startTime")
        if deadline and started and self._store.has_passed(started, deadline):
            return "DeadlineExceeded", "Job was active longer than specified deadline"
        return None

    def _fill(self, job: Obj, active: list[Obj], succeeded: list[Obj]) -> None:
        wanted = min(job["spec"].get("parallelism", 1), _completions(job) - len(succeeded))
        taken = {labels_of(pod).get(labels.COMPLETION_INDEX) for pod in (*active, *succeeded)}
        free = count(0 if _is_indexed(job) else len(active))
        indexes = islice((i for i in free if str(i) not in taken), max(wanted - len(active), 0))
        first_rank = int(labels_of(job).get(labels.JOBSET_JOB_INDEX, 0)) * job["spec"].get("parallelism", 1)
        create_pods(self._store, job, [(first_rank + i, _pod(job, i)) for i in indexes])


def _completions(job: Obj) -> int:
    return int(job["spec"].get("completions") or job["spec"].get("parallelism") or 1)


def _is_indexed(job: Obj) -> bool:
    return bool(job["spec"].get("completionMode") == "Indexed")


def _container_statuses(pod: Obj) -> list[Obj]:
    return dig(pod, "status", "containerStatuses") or []


def _pod(job: Obj, index: int) -> Obj:
    identity = {"job-name": name_of(job), "controller-uid": uid_of(job)}
    identity |= {f"batch.kubernetes.io/{key}": value for key, value in identity.items()}
    if not _is_indexed(job):
        return pod_from(job["spec"]["template"], job, random_name(name_of(job)), identity)
    hostname, position = f"{name_of(job)}-{index}", {labels.COMPLETION_INDEX: str(index)}
    pod = pod_from(job["spec"]["template"], job, random_name(hostname), identity | position)
    pod["metadata"]["annotations"] |= position
    pod["spec"]["hostname"] = hostname
    return pod


def _judge(job: Obj, pod: Obj) -> tuple[str, str]:
    """The action of the first pod failure rule that matches, and the Job's message for it."""
    subject = f"{namespace_of(pod)}/{name_of(pod)}"
    for index, rule in enumerate(dig(job, "spec", "podFailurePolicy", "rules") or ()):
        matched = f"matching {rule['action']} rule at index {index}"
        for pattern in rule.get("onPodConditions") or ():
            if condition(pod, pattern["type"]).get("status") == pattern.get("status", "True"):
                return rule["action"], f"Pod {subject} has condition {pattern['type']} {matched}"
        codes = rule.get("onExitCodes")
        for status in _container_statuses(pod) if codes else ():
            code, name = dig(status, "state", "terminated", "exitCode"), status["name"]
            listed = (code in codes["values"]) == (codes["operator"] == "In")
            if code and listed and codes.get("containerName", name) == name:
                cause = f"Container {name} for pod {subject} failed with exit code {code}"
                return rule["action"], f"{cause} {matched}"
    return "Count", ""


def _report(draft: Obj, active: list[Obj], succeeded: int, failed: int) -> None:
    status = ensure(draft, "status")
    status.update(
        active=len(active) or None,
        ready=sum(holds(pod, "Ready") and not is_deleting(pod) for pod in active),
        succeeded=succeeded or None,
        failed=failed or None,
    )
    if draft["spec"].get("suspend"):
        set_condition(draft, "Suspended", True, "JobSuspended", "Job suspended")
        status.pop("startTime", None)
        return
    if holds(draft, "Suspended"):
        set_condition(draft, "Suspended", False, "JobResumed", "Job resumed")
    status.setdefault("startTime", stamp())


def _finish(draft: Obj, failure: Failure | None) -> None:
    draft["status"].setdefault("startTime", stamp())
    if failure:
        set_condition(draft, "FailureTarget", True, *failure)
        set_condition(draft, "Failed", True, *failure)
        return
    success = ("CompletionsReached", "Reached expected number of succeeded pods")
    set_condition(draft, "SuccessCriteriaMet", True, *success)
    set_condition(draft, "Complete", True, *success)
    draft["status"]["completionTime"] = stamp()
