"""Kueue's Workloads: the admission state of a job, and the nodes it was given."""

from datetime import datetime

import msgspec

from tpuctl.kube.records import Object, Owner, Record, Status
from tpuctl.tpu import labels


class _Roots(Record, frozen=True):
    prefix: str = ""
    suffix: str = ""
    roots: tuple[str, ...] = ()


class _LevelValues(Record, frozen=True):
    universal: str | None = None
    individual: _Roots = _Roots()


class _Chunk(Record, frozen=True):
    values_per_level: tuple[_LevelValues, ...] = ()


class _TopologyAssignment(Record, frozen=True):
    levels: tuple[str, ...] = ()
    chunks: tuple[_Chunk, ...] = msgspec.field(default=(), name="slices")  # compression units, not Slices


class PodSetAssignment(Record, frozen=True):
    name: str = ""
    resource_usage: dict[str, str | int] = msgspec.field(default_factory=dict)
    topology_assignment: _TopologyAssignment = _TopologyAssignment()

    @property
    def nodes(self) -> list[str]:
        assignment = self.topology_assignment
        if assignment.levels[-1:] != (labels.HOSTNAME,):
            return []
        names = []
        for values in (level for chunk in assignment.chunks for level in chunk.values_per_level[-1:]):
            each = values.individual
            names += (
                [values.universal]
                if values.universal
                else [each.prefix + root + each.suffix for root in each.roots]
            )
        return names


class Admission(Record, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class CheckState(Record, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Named(Record, frozen=True):
    name: str = ""


class _Evictions(Record, frozen=True):
    reason: str = ""
    count: int = 0


class _SchedulingStats(Record, frozen=True):
    evictions: tuple[_Evictions, ...] = ()


class _PodSetRequest(Record, frozen=True):
    resources: dict[str, str | int] = msgspec.field(default_factory=dict)


class WorkloadStatus(Status, frozen=True):
    resource_requests: tuple[_PodSetRequest, ...] = ()
    scheduling_stats: _SchedulingStats = _SchedulingStats()
    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] = ()
    unhealthy_nodes: tuple[_Named, ...] = ()


class WorkloadSpec(Record, frozen=True):
    active: bool = True
    queue_name: str = ""
    priority: int = 0


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def owner(self) -> Owner | None:
        """The job. The Workload of a LeaderWorkerSet group lists its pods as owners too."""
        return next((owner for owner in self.metadata.owner_references if owner.kind != "Pod"), None)

    @property
    def job_uid(self) -> str | None:
        return self.owner.uid if self.owner else self.metadata.labels.get(labels.JOB_UID)

    @property
    def finished(self) -> bool:
        return bool(self.status.holds("Finished"))

    @property
    def reserved(self) -> bool:
        """An evicted Workload keeps its quota until its pods are gone, but has lost its place."""
        return bool(self.status.holds("QuotaReserved")) and not self.status.holds("Evicted")

    @property
    def admitted(self) -> bool:
        return bool(self.status.holds("Admitted")) and not self.status.holds("Evicted")

    @property
    def pending_text(self) -> str:
        """Kueue's own words for why it has no quota."""
        condition = self.status.condition("QuotaReserved")
        return condition.message if condition and condition.status != "True" else ""

    @property
    def rejection(self) -> str | None:
        """Why Kueue gave up on it, such as a check that said Rejected. Retry and a pause are not that."""
        status = self.status
        for check in status.admission_checks:
            if check.state == "Rejected":
                return f"admission check {check.name} rejected it: {check.message or 'no reason given'}"
        evicted, finished = status.holds("Evicted"), status.holds("Finished")
        if evicted and evicted.reason.startswith("DeactivatedDueTo") and not self.spec.active:
            return evicted.message or evicted.reason
        if finished and finished.reason == "FailedToStart":
            return finished.message or finished.reason
        target = status.holds("DeactivationTarget")
        return (target.message or target.reason) if target else None

    @property
    def nodes(self) -> list[str]:
        """The nodes that Kueue counts as this Workload's now."""
        admission = None if self.finished else self.status.admission
        return [node for item in admission.pod_set_assignments for node in item.nodes] if admission else []
