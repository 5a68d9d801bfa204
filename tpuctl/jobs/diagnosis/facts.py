"""What surrounds one job, each part read only when a question needs it."""

from functools import cached_property
from typing import NamedTuple

from tpuctl.cluster.events import Event
from tpuctl.cluster.jobs import Job, JobObject
from tpuctl.cluster.namespaces import read_namespace
from tpuctl.cluster.nodes import read_fleet
from tpuctl.cluster.occupancy import Occupancy, visible_workloads
from tpuctl.cluster.pods import Pod
from tpuctl.cluster.queues import LocalQueue, Queues, read_queues
from tpuctl.cluster.slices import Slice, join_slices
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
from tpuctl.tpu.fleet import Fleet

WARNINGS = "type=Warning"


class Activity(NamedTuple):
    """What changes while a job starts and runs. None means that the caller may not see it."""

    pods: list[Pod] | None
    slices: list[Slice] | None
    warnings: list[Event] | None


class Surroundings(NamedTuple):
    """What decides whether a job is admitted."""

    queues: Queues
    occupancy: Occupancy | None
    namespace_labels: dict[str, str] | None


class Facts:
    def __init__(self, kube: Kube, job: Job, activity: Activity | None = None) -> None:
        """Give the `activity` if it is being watched already."""
        self.job = job
        self.unknown: set[str] = set() if job.workloads_known else {"workloads"}
        """What was needed, and forbidden."""
        self._kube = kube
        self._watched = activity

    @cached_property
    def activity(self) -> Activity:
        activity = self._watched or self._read_activity()
        self._note(pods=activity.pods, slices=activity.slices, events=activity.warnings)
        return activity

    def _read_activity(self) -> Activity:
        read, namespace = self._kube.list_if_allowed, self.job.namespace
        slices = start(read, resources.SLICE, into=Slice)
        warnings = start(read, resources.EVENT, namespace, into=Event, fields=WARNINGS)
        pods = read(resources.POD, namespace, into=Pod, labels=self.job.pod_selector)
        return Activity(pods, slices.result(), warnings.result())

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.activity.pods or () if self.job.owns(pod)]

    @cached_property
    def slices(self) -> list[Slice]:
        """Those that Kueue made for the job, and the hand-made ones that its pods select."""
        return slices_of(self.job, self.activity.slices or [])

    @cached_property
    def surroundings(self) -> Surroundings:
        # The fleet is by far the largest read, and has no bearing on a job without a Workload.
        occupancy = start(self._read_occupancy if self.job.workloads else lambda: None)
        namespace = start(read_namespace, self._kube, self.job.namespace)
        queues = read_queues(self._kube, self.job.namespace)
        self._note(
            local_queues=queues.local_queues,
            cluster_queues=queues.cluster_queues,
            flavors=queues.flavors,
            topologies=queues.topologies,
            admission_checks=queues.checks,
            priority_classes=queues.priority_classes,
        )
        found = namespace.result()
        return Surroundings(queues, occupancy.result(), found.metadata.labels if found else None)

    def _read_occupancy(self) -> Occupancy | None:
        """Where other namespaces' Workloads are hidden, their Slices still show which nodes are held."""
        workloads = start(visible_workloads, self._kube, self.job.namespace)
        slices = start(self._kube.list_if_allowed, resources.SLICE, into=Slice)
        fleet, found, (visible, complete) = self.fleet, slices.result(), workloads.result()
        self._note(other_namespaces=complete or None, slices=found)
        if fleet is None or (found is None and not complete):
            return None
        return Occupancy(fleet, visible, found or (), complete=complete)

    @cached_property
    def fleet(self) -> Fleet | None:
        try:
            return read_fleet(self._kube)
        except Forbidden:
            self._note(nodes=None)
            return None

    def passed_deadline(self) -> bool:
        """A JobSet names only the Job that failed first; the reason is on that Job."""
        job, endings = self.job, [self.job.conditions]
        if job.resource == resources.JOBSET:
            made = self._kube.list_if_allowed(
                resources.JOB, job.namespace, into=JobObject, labels=job.pod_selector
            )
            endings += (Job(resources.JOB, item, []).conditions for item in made or () if job.owns(item))
        return any(
            (failed := item.holds("Failed")) and failed.reason == "DeadlineExceeded" for item in endings
        )

    def all_local_queues(self) -> list[LocalQueue]:
        return self._kube.list_if_allowed(resources.LOCAL_QUEUE, into=LocalQueue) or []

    def pod_priority_classes(self) -> set[str] | None:
        found = self._kube.list_if_allowed(resources.PRIORITY_CLASS, into=Object)
        self._note(priority_classes=found)
        return None if found is None else {item.name for item in found}

    def _note(self, **facts: object) -> None:
        self.unknown.update([name for name, value in facts.items() if value is None])


def slices_of(job: Job, slices: list[Slice]) -> list[Slice]:
    mine = {(workload.namespace, workload.name) for workload in job.workloads}
    return [
        use.slice
        for use in join_slices(slices, job.workloads, complete=False)
        # Only the first claim is current: a reused Slice may still name its earlier job.
        if (use.workload and use.slice.claimants[0] in mine) or use.slice.name in job.pinned_slices
    ]
