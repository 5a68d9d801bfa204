"""The JobSet controller: child Jobs, their counts, restarts and the end."""

import re
from collections import Counter

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.jobs import ending, expire
from tpuctl.sandbox.cluster.objects import (
    Obj,
    child_metadata,
    clone,
    condition,
    ensure,
    holds,
    labels_of,
    name_of,
    set_condition,
    uid_of,
)
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

_PREFIX = "jobset.sigs.k8s.io/"
_COUNTS = ("active", "failed", "ready", "succeeded", "suspended")


def run_jobsets(store: Store) -> None:
    store.each(store.live("JobSet"), lambda jobset: _reconcile(store, jobset))


def _reconcile(store: Store, jobset: Obj) -> None:
    jobs = store.owned("Job", jobset)
    if ending(jobset):
        store.delete(*(job for job in jobs if not ending(job)))
        expire(store, jobset)
        return
    attempt = str(dig(jobset, "status", "restarts") or 0)
    if outdated := [job for job in jobs if labels_of(job).get(labels.JOBSET_RESTART_ATTEMPT) != attempt]:
        store.delete(*outdated)
        return
    failed = [job for job in jobs if holds(job, "Failed")]
    with store.edit(jobset) as draft:
        ensure(draft, "status").setdefault("restarts", 0)
        if failed:
            _fail_or_restart(store, draft, min(failed, key=_failed_at))
        elif _has_succeeded(jobset, jobs):
            _end(store, draft, "Completed", "AllJobsCompleted", "jobset completed successfully")
        else:
            _sync_jobs(store, jobset, jobs, attempt)
            _report_suspension(store, draft)
        draft["status"]["replicatedJobsStatus"] = _counts(jobset, store.owned("Job", jobset))


def _failed_at(job: Obj) -> tuple[str, str]:
    return ending(job)["lastTransitionTime"], name_of(job)


def _has_succeeded(jobset: Obj, jobs: list[Obj]) -> bool:
    policy = jobset["spec"].get("successPolicy") or {}
    replicas = {each["name"]: each.get("replicas", 1) for each in jobset["spec"]["replicatedJobs"]}
    targets = policy.get("targetReplicatedJobs") or replicas
    done = sum(
        holds(job, "Complete") for job in jobs if labels_of(job)[labels.JOBSET_REPLICATED_JOB] in targets
    )
    needed = 1 if policy.get("operator") == "Any" else sum(replicas[name] for name in targets)
    return done >= needed


def _end(store: Store, draft: Obj, state: str, reason: str, message: str) -> None:
    set_condition(draft, state, True, reason, message)
    draft["status"]["terminalState"] = state
    store.event(draft, reason, message, warning=state == "Failed")


def _rule_matches(rule: Obj, job: Obj) -> bool:
    failure, group = ending(job), labels_of(job)[labels.JOBSET_REPLICATED_JOB]
    patterns = rule.get("onJobFailureMessagePatterns") or [""]
    return (
        failure["reason"] in (rule.get("onJobFailureReasons") or [failure["reason"]])
        and group in (rule.get("targetReplicatedJobs") or [group])
        and any(re.search(pattern, failure["message"]) for pattern in patterns)
    )


def _fail_or_restart(store: Store, draft: Obj, job: Obj) -> None:
    policy, status = draft["spec"].get("failurePolicy"), draft["status"]
    culprit = f"(first failed job: {name_of(job)})"
    if policy is None:
        message = f"jobset failed due to one or more job failures {culprit}"
        _end(store, draft, "Failed", "FailedJobs", message)
        return
    rules = (rule["action"] for rule in policy.get("rules") or () if _rule_matches(rule, job))
    action = next(rules, "RestartJobSet")
    reason = f"{action}FailurePolicyAction"
    message = f"applying {action} failure policy action {culprit}"
    counts = not action.endswith("IgnoreMaxRestarts")
    counted = status.get("restartsCountTowardsMax", 0)
    if action == "FailJobSet":
        _end(store, draft, "Failed", reason, message)
    elif counts and counted >= policy.get("maxRestarts", 0):
        message = f"jobset failed due to reaching max number of restarts {culprit}"
        _end(store, draft, "Failed", "ReachedMaxRestarts", message)
    else:
        status.update(restarts=status["restarts"] + 1, restartsCountTowardsMax=counted + counts)
        store.event(draft, reason, message, warning=True)


def _report_suspension(store: Store, draft: Obj) -> None:
    suspended = bool(draft["spec"].get("suspend"))
    if suspended != holds(draft, "Suspended"):
        reason, verb = ("SuspendedJobs", "suspended") if suspended else ("ResumeJobs", "resumed")
        set_condition(draft, "Suspended", suspended, reason, f"jobset is {verb}")
        store.event(draft, reason, condition(draft, "Suspended")["message"])


def _sync_jobs(store: Store, jobset: Obj, jobs: list[Obj], attempt: str) -> None:
    existing = {name_of(job): job for job in jobs}
    suspended = bool(jobset["spec"].get("suspend"))
    slots = [(r, i) for r in jobset["spec"]["replicatedJobs"] for i in range(r.get("replicas", 1))]
    missing = []
    for position, (replicated, index) in enumerate(slots):
        job = existing.get(f"{name_of(jobset)}-{replicated['name']}-{index}")
        if job and (ending(job) or bool(job["spec"].get("suspend")) == suspended):
            continue
        marks = _marks(jobset, replicated, index, attempt) | {
            labels.JOBSET_GLOBAL_INDEX: str(position),
            f"{_PREFIX}global-replicas": str(len(slots)),
        }
        wanted = _job(jobset, replicated, index, marks)
        if job is None:
            missing.append(wanted)
        elif suspended or not dig(job, "status", "startTime"):  # else its template is still frozen
            with store.edit(job) as draft:
                draft["spec"]["suspend"] = suspended
                if not suspended:
                    _copy_placement(wanted["spec"]["template"], draft["spec"]["template"])
    store.create_for(jobset, missing)


def _copy_placement(source: Obj, target: Obj) -> None:
    """Copies the fields of a pod template that may change while its Job is suspended."""
    for key in ("labels", "annotations"):
        ensure(target, "metadata", key).update(dig(source, "metadata", key) or {})
    for key in ("nodeSelector", "tolerations", "schedulingGates"):
        target["spec"][key] = source["spec"].get(key)


def _subdomain(jobset: Obj) -> str:
    return dig(jobset, "spec", "network", "subdomain") or name_of(jobset)


def _marks(jobset: Obj, replicated: Obj, index: int, attempt: str) -> dict[str, str]:
    marks = {
        labels.JOBSET_NAME: name_of(jobset),
        f"{_PREFIX}jobset-uid": uid_of(jobset),
        f"{_PREFIX}replicatedjob-replicas": str(replicated.get("replicas", 1)),
        labels.JOBSET_REPLICATED_JOB: replicated["name"],
        labels.JOBSET_JOB_INDEX: str(index),
        labels.JOBSET_RESTART_ATTEMPT: attempt,
    }
    if lead := jobset["spec"].get("coordinator"):
        pod = f"{lead['replicatedJob']}-{lead.get('jobIndex', 0)}-{lead.get('podIndex', 0)}"
        marks[labels.JOBSET_COORDINATOR] = f"{name_of(jobset)}-{pod}.{_subdomain(jobset)}"
    return marks


def _job(jobset: Obj, replicated: Obj, index: int, marks: dict[str, str]) -> Obj:
    job: Obj = {**clone(replicated["template"]), "apiVersion": "batch/v1", "kind": "Job"}
    name = f"{name_of(jobset)}-{replicated['name']}-{index}"
    ensure(job, "metadata").update(child_metadata(jobset, name=name))
    job["spec"]["suspend"] = bool(jobset["spec"].get("suspend"))
    job["spec"]["template"]["spec"]["subdomain"] = _subdomain(jobset)
    for holder in (job, job["spec"]["template"]):
        for key in ("labels", "annotations"):
            ensure(holder, "metadata", key).update(marks)
    return job


def _counts(jobset: Obj, jobs: list[Obj]) -> list[Obj]:
    counts: Counter[tuple[str, str]] = Counter()
    for job in jobs:
        status = job.get("status") or {}
        up = (status.get("ready") or 0) + (status.get("succeeded") or 0)
        facts = {
            "active": status.get("active"),
            "failed": holds(job, "Failed"),
            "ready": not ending(job) and up >= job["spec"].get("parallelism", 1),
            "succeeded": holds(job, "Complete"),
            "suspended": job["spec"].get("suspend") and not ending(job),
        }
        counts.update((labels_of(job)[labels.JOBSET_REPLICATED_JOB], key) for key in facts if facts[key])
    return [
        {"name": each["name"], **{key: counts[each["name"], key] for key in _COUNTS}}
        for each in jobset["spec"]["replicatedJobs"]
    ]
