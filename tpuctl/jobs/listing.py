"""Jobs as rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from tpuctl.cluster.jobs import JOB_RESOURCES, Job, JobObject, State, join_jobs, read_jobs, top_level
from tpuctl.cluster.workloads import Workload
from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.reports import listed
from tpuctl.session import Session
from tpuctl.tpu.topology import Topology


class JobRow(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    kind: str
    topology: str | None
    replicas: int
    state: State
    chips: int | None
    queue: str | None
    priority: str | None
    restarts: int
    created_at: datetime | None


@dataclass(frozen=True)
class JobFilter:
    namespace: str | None
    states: tuple[str, ...] = ()
    queue: str | None = None
    topology: Topology | None = None
    kind: Resource | None = None
    selector: str = ""

    def rows(self, jobs: Iterable[Job]) -> list[JobRow]:
        return [
            row_of(job)
            for job in jobs
            if (not self.states or job.state in self.states)
            and self.queue in (None, job.queue)
            and self.kind in (None, job.resource)
            and self.topology in (None, *(group.topology for group in job.slice_groups))
        ]


def row_of(job: Job) -> JobRow:
    chips = sum(group.topology.chips * group.replicas for group in job.slice_groups if group.topology)
    return JobRow(
        job.name,
        job.namespace,
        job.kind,
        job.topology,
        job.replicas,
        job.state,
        chips or None,
        job.queue,
        job.priority,
        job.restarts,
        job.object.metadata.creation_timestamp,
    )


def list_jobs(session: Session, wanted: JobFilter) -> list[JobRow]:
    jobs, unknown = read_jobs(session.kube, wanted.namespace, wanted.selector)
    if unknown := [resource for resource in unknown if wanted.kind in (None, resource)]:
        session.reporter.warn(f"You may not list these kinds: {listed(item.kind for item in unknown)}.")
    return wanted.rows(jobs)


def watch_jobs(session: Session, wanted: JobFilter) -> Iterator[list[JobRow]]:
    """The rows now and after each change, until the deadline."""
    yield list_jobs(session, wanted)
    namespace = wanted.namespace
    with Watcher(session.kube) as watcher:
        workloads = watcher.follow(resources.WORKLOAD, namespace, into=Workload, optional=True)
        mirrors = [
            watcher.follow(
                kind, namespace, into=JobObject, labels=top_level(kind, wanted.selector), optional=True
            )
            for kind in JOB_RESOURCES
        ]
        # The tick keeps ages current, and makes no request.
        for _ in watcher.changes(session.deadline, tick=5):
            if not mirrors[0].known and not mirrors[1].known:  # neither JobSets nor Jobs
                raise Forbidden("Not allowed to watch jobs.", fix="See docs/permissions.md.")
            objects = ((mirror.resource, item) for mirror in mirrors for item in mirror.items)
            yield wanted.rows(join_jobs(objects, workloads.items if workloads.known else None))
