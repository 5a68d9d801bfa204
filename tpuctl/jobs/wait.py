"""Waiting for a job. The verdict rests on state, never on having seen a transition, and follows one UID."""

import re
import threading
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import msgspec

from tpuctl.cluster.events import Event, read_events
from tpuctl.cluster.jobs import Job, JobObject, State
from tpuctl.cluster.pods import Pod
from tpuctl.cluster.slices import Slice
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.errors import TimedOut, TpuctlError, UsageError
from tpuctl.jobs.diagnosis.facts import WARNINGS, Activity, Facts, slices_of
from tpuctl.jobs.diagnosis.reasons import Reason
from tpuctl.jobs.diagnosis.why import explain
from tpuctl.jobs.logs.reader import last_lines
from tpuctl.jobs.pods import first_failure, pod_progress
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.watch import Event as Change
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.session import Session

Goal = Literal["running", "finished"]
Outcome = Literal["running", "succeeded", "failed", "rejected", "deleted"]

# Explanations are a courtesy, and must not hold the verdict up for long.
_COURTESY_SECONDS = 3
_FINAL_EVENTS: dict[str, Outcome] = {
    **dict.fromkeys(("AllJobsCompleted", "Completed"), "succeeded"),
    **dict.fromkeys(("FailedJobs", "ReachedMaxRestarts", "FailJobSetFailurePolicyAction"), "failed"),
    **dict.fromkeys(("BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy"), "failed"),
}


class WaitResult(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    state: State
    outcome: Outcome
    summary: str
    fix: str = ""
    failed_pod: str | None = None
    last_lines: list[str] = []

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome in ("running", "succeeded") else 1


def job_created(kube: Kube, created: Manifest) -> Job:
    """The job in the server's reply to its creation."""
    return Job(kube.resource_of(created), msgspec.convert(created, JobObject), [])


def wait_for(session: Session, job: Job, goal: Goal | None = None) -> WaitResult:
    if job.serves and goal == "finished":
        raise UsageError(f"A {job.kind} runs until it is deleted.", fix="Wait with --for running.")
    goal = goal or ("running" if job.serves else "finished")
    if outcome := _verdict(job, goal):
        return _result(session.kube, Facts(session.kube, job), outcome)
    with Watcher(session.kube) as watcher:
        tracker, narrator = Tracker(watcher, job), _Narrator(session, watcher)
        for changes in watcher.changes(session.deadline):
            job = tracker.update(changes)
            facts = Facts(session.kube, job, tracker.activity)
            outcome = _verdict(job, goal)
            if tracker.gone and outcome in (None, "running"):
                outcome = _outcome_left_behind(session.kube, job)
            if outcome:
                return _result(session.kube, facts, outcome)
            narrator.tell(facts)
        reason = narrator.last_word()
    raise TimedOut(
        f"Timed out: {job.name} is still {job.state}.",
        detail=f"{reason.with_cause}\n{reason.fix}" if reason else "",
        fix=how_to_resume(job),
    )


def how_to_resume(job: Job) -> str:
    return (
        f"The job goes on. Pick it up with `{job.command('wait')}`, or end it with `{job.command('delete')}`."
    )


class Tracker:
    """One job and its surroundings, kept current. What was last seen of a deleted job is kept."""

    def __init__(self, watcher: Watcher, job: Job) -> None:
        self.job, self.gone = job, False
        self._watcher = watcher
        self._workloads_seen = {workload.metadata.uid: workload for workload in job.workloads}
        follow, namespace = watcher.follow, job.namespace
        self._jobs = follow(
            job.resource, namespace, into=JobObject, fields=f"metadata.name={job.name}", since=job.object
        )
        self._workloads = follow(resources.WORKLOAD, namespace, into=Workload, optional=True)
        self._slices = follow(resources.SLICE, into=Slice, optional=True)
        self._warnings = follow(resources.EVENT, namespace, into=Event, fields=WARNINGS, optional=True)
        self._follow_pods()

    def _follow_pods(self) -> None:
        self._selector = selector = self.job.pod_selector
        self._pods = self._watcher.follow(
            resources.POD, self.job.namespace, into=Pod, labels=selector, optional=True
        )

    def update(self, changes: list[Change]) -> Job:
        latest, uid = self.job.object, self.job.uid
        for change in changes:
            item = change.after or change.before
            if change.mirror is self._jobs and item.metadata.uid == uid:
                latest = item
            elif change.mirror is self._workloads and item.job_uid == uid:
                self._workloads_seen[item.metadata.uid] = item
        current = self._jobs.get(self.job.name, self.job.namespace)
        self.gone = not current or current.metadata.uid != uid or bool(current.metadata.deletion_timestamp)
        workloads = self._workloads_seen.values() if self.gone else self._workloads.items
        mine = [workload for workload in workloads if workload.job_uid == uid]
        self.job = replace(self.job, object=latest, workloads=mine, workloads_known=self._workloads.known)
        if self.job.pod_selector != self._selector:  # a RayJob names its cluster once it starts
            self._follow_pods()
        return self.job

    @property
    def activity(self) -> Activity:
        pods, slices, warnings = self._pods, self._slices, self._warnings
        return Activity(
            pods.items if pods.known else None,
            slices.items if slices.known else None,
            warnings.items if warnings.known else None,
        )


def _verdict(job: Job, goal: Goal) -> Outcome | None:
    if job.state == "succeeded":
        return "succeeded"
    if job.state == "failed":
        return "failed" if job.finished else "rejected"
    return "running" if job.state == goal and not job.object.metadata.deletion_timestamp else None


def _outcome_left_behind(kube: Kube, job: Job) -> Outcome:
    """A job can end and be removed while the watch is down. Its Workload or its events may still tell."""
    for workload in job.workloads:
        finished = workload.status.holds("Finished")
        if finished and finished.reason in ("Succeeded", "Failed") and not job.serves:
            return "succeeded" if finished.reason == "Succeeded" else "failed"
    events = read_events(kube, job.namespace, uid=job.uid) or []
    return next((_FINAL_EVENTS[item.reason] for item in events if item.reason in _FINAL_EVENTS), "deleted")


def _result(kube: Kube, facts: Facts, outcome: Outcome) -> WaitResult:
    job = facts.job
    if outcome in ("running", "succeeded"):
        summary = f"{job.name} {'is running' if outcome == 'running' else 'succeeded'}."
        return WaitResult(
            job.name, job.namespace, "running" if outcome == "running" else "succeeded", outcome, summary
        )
    if outcome == "deleted":
        summary = f"{job.name} was deleted before it was seen to finish; it was last {job.state}."
        return WaitResult(job.name, job.namespace, job.state, outcome, summary)
    results = [WaitResult(job.name, job.namespace, "failed", outcome, f"{job.name} failed.")]

    def elaborate() -> None:
        with suppress(TpuctlError):
            reason = explain(facts)
            pod = first_failure(facts.pods) if outcome == "failed" else None
            words = {"summary": reason.summary, "fix": reason.fix, "failed_pod": pod and pod.name}
            results.append(msgspec.structs.replace(results[-1], **words))
            if pod:
                results.append(msgspec.structs.replace(results[-1], last_lines=last_lines(kube, pod)))

    if job.state == "failed":
        _within_courtesy(threading.Thread(target=elaborate, daemon=True))
    return results[-1]


def _within_courtesy(thread: threading.Thread) -> None:
    thread.start()
    thread.join(_COURTESY_SECONDS)


class _Narrator:
    """Reports each stage, and looks for the cause, off the waiting thread, whenever the symptoms change."""

    def __init__(self, session: Session, watcher: Watcher) -> None:
        self._reporter, self._watcher = session.reporter, watcher
        self._stage = ""
        self._symptoms: Hashable = None
        self._found: tuple[Hashable, Reason | None] = (None, None)
        self._told: set[tuple[str, str]] = set()
        self._idle = threading.Event()
        self._idle.set()

    def tell(self, facts: Facts) -> None:
        job = facts.job
        stage = job.state + (f" (restart {job.restarts})" if job.restarts else "")
        if stage != self._stage:
            self._reporter.info(f"{job.name}: {stage}")
            self._stage, self._told = stage, set()
        self._reporter.spin(f"{job.name}: {pod_progress(facts) if job.state == 'starting' else stage}")
        idle, self._symptoms = self._idle.is_set(), _symptoms(facts)
        symptoms, reason = self._found
        if symptoms != self._symptoms:
            if idle:
                self._idle.clear()
                start(self._examine, facts, self._symptoms)
        elif reason and not reason.routine and (reason.cause, reason.fix) not in self._told:
            self._reporter.warn(f"{reason.with_cause}\n  {reason.fix}")
            self._told.add((reason.cause, reason.fix))

    def last_word(self) -> Reason | None:
        self._idle.wait(_COURTESY_SECONDS)
        symptoms, reason = self._found
        return reason if symptoms == self._symptoms else None

    def _examine(self, facts: Facts, symptoms: Hashable) -> None:
        reason = None
        try:
            with suppress(TpuctlError):
                reason = explain(facts)
        finally:
            self._found = (symptoms, reason)
            self._idle.set()
            self._watcher.wake()


def _admission_of(workload: Workload) -> object:
    status = workload.status
    conditions = [(item.type, item.status, item.message) for item in status.conditions]
    return (
        conditions,
        [(item.state, item.message) for item in status.admission_checks],
        status.unhealthy_nodes,
    )


def _symptoms(facts: Facts) -> Hashable:
    """Changes when the cause may have, and not when another job does."""
    job = facts.job
    pods = {pod.metadata.uid for pod in facts.pods}
    return (
        job.state,
        # Kueue's counts move whenever any job does, and each look at the fleet is a large read.
        re.sub(r"[0-9]+", "", repr([_admission_of(workload) for workload in job.workloads])),
        tuple((item.name, item.state) for item in slices_of(job, facts.activity.slices or [])),
        frozenset((pod.status.phase, pod.problem and pod.problem.reason) for pod in facts.pods),
        frozenset(
            event.reason
            for event in facts.activity.warnings or ()
            if event.subject.uid in pods or event.subject.name.startswith(job.name)
        ),
    )
