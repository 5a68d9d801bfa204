"""One job in full, with its history."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

import msgspec

from tpuctl.cluster.events import Event, read_events
from tpuctl.cluster.jobs import Job
from tpuctl.concurrency import start
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.reasons import Cause
from tpuctl.jobs.diagnosis.why import diagnose
from tpuctl.jobs.listing import JobRow, row_of
from tpuctl.kube.client import Kube
from tpuctl.manifests import dig


class GroupDetail(msgspec.Struct, frozen=True):
    name: str
    topology: str | None
    replicas: int
    pods_per_replica: int
    image: str | None


class SliceSummary(msgspec.Struct, frozen=True):
    name: str
    topology: str
    state: str
    message: str


class Moment(msgspec.Struct, frozen=True):
    time: datetime | None
    kind: str
    reason: str
    message: str
    count: int = 1


class JobDetail(JobRow, frozen=True):
    cause: Cause
    summary: str
    fix: str
    groups: list[GroupDetail]
    workloads: list[str]
    evictions: int
    unhealthy_nodes: list[str]
    slices: list[SliceSummary] | None
    pods: dict[str, int] | None
    """Counted by phase."""
    timeline: list[Moment]
    unknown: list[str]


def describe_job(kube: Kube, job: Job) -> JobDetail:
    facts = Facts(kube, job)
    reads = [
        start(read_events, kube, job.namespace, **subject)
        for subject in ({"name": job.name}, {"kind": "Workload"})
    ]
    activity = facts.activity
    diagnosis = diagnose(facts)
    statuses = [workload.status for workload in job.workloads]
    slices = [SliceSummary(item.name, item.spec.topology, item.state, item.message) for item in facts.slices]
    return JobDetail(
        **msgspec.structs.asdict(row_of(job)),
        cause=diagnosis.cause,
        summary=diagnosis.summary,
        fix=diagnosis.fix,
        groups=[
            GroupDetail(
                item.name,
                item.topology_text,
                item.replicas,
                item.pods,
                dig(item.spec, "containers", 0, "image"),
            )
            for item in job.groups
        ],
        workloads=[workload.name for workload in job.workloads],
        evictions=sum(item.count for status in statuses for item in status.scheduling_stats.evictions),
        unhealthy_nodes=[node.name for status in statuses for node in status.unhealthy_nodes],
        slices=None if activity.slices is None else slices,
        pods=None if activity.pods is None else Counter(pod.status.phase or "Pending" for pod in facts.pods),
        timeline=_timeline(facts, [event for read in reversed(reads) for event in read.result() or ()]),
        unknown=diagnosis.unknown,
    )


def _timeline(facts: Facts, events: list[Event]) -> list[Moment]:
    """Events tell the most, but expire. Conditions last, but keep only their latest change."""
    job = facts.job
    uids = {job.uid, *(workload.metadata.uid for workload in job.workloads)}
    moments = [
        Moment(event.time, event.subject.kind, event.reason, event.message, event.times)
        for event in events
        if event.subject.uid in uids
    ]
    told = {(moment.kind, text) for moment in moments for text in (moment.reason, moment.message)}
    lasting = [
        item
        for item in _conditions(facts)
        if not told & {(item.kind, item.reason), (item.kind, item.message)}
    ]
    born = job.object.metadata.creation_timestamp
    alike: Counter[Moment] = Counter()  # each group of a LeaderWorkerSet says the same
    for moment in (*moments, *lasting):
        if not (born and moment.time and moment.time < born):  # as a reused Slice's time is
            alike[msgspec.structs.replace(moment, count=1)] += moment.count
    merged = (msgspec.structs.replace(moment, count=count) for moment, count in alike.items())
    # The sort is stable, so what happened within one second keeps this order.
    ordered = sorted(merged, key=lambda item: item.time.timestamp() if item.time else float("inf"))
    return [Moment(born, job.kind, "Created", ""), *_without_recounts(ordered)]


def _without_recounts(moments: list[Moment]) -> Iterator[Moment]:
    """While a job waits, Kueue says so anew whenever its count of nodes moves. The last count stays."""

    def gist(moment: Moment) -> object:
        return re.sub(r"[0-9]+", "", moment.message) if moment.reason == "Pending" else object()

    for _, alike in groupby(moments, gist):
        run = list(alike)
        yield msgspec.structs.replace(run[-1], count=sum(moment.count for moment in run))


def _conditions(facts: Facts) -> Iterator[Moment]:
    job = facts.job
    for workload in job.workloads:
        for item in workload.status.conditions:
            past = item.message.startswith("Previously: ")
            if item.status == "True" or past:
                reason = f"{item.type} ({item.reason})" if item.type == "TPUSliceFailure" else item.type
                yield Moment(item.last_transition_time, "Workload", reason, item.message)
            elif item.type == "QuotaReserved":
                yield Moment(item.last_transition_time, "Workload", item.reason, item.message)
    for each in facts.slices:
        yield Moment(each.state_since, "Slice", each.state, f"{each.name} {each.message}".strip())
    for item in job.conditions.conditions:
        yield Moment(item.last_transition_time, job.kind, item.reason or item.type, item.message)
