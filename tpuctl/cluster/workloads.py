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
    retry_count: int = 0
    last_transition_time: datetime | None = None


class _Named(Record, frozen=True):
    name: str = ""


class WorkloadStatus(Status, frozen=True):
    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] = ()
    unhealthy_nodes: tuple[_Named, ...] = ()


class WorkloadSpec(Record, frozen=True):
    active: bool = True
    queue_name: str = ""
    priority: int = 0
    priority_class_ref: _Named = _Named()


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
    def nodes(self) -> list[str]:
        """The nodes that Kueue counts as this Workload's now."""
        admission = None if self.finished else self.status.admission
        return [node for item in admission.pod_set_assignments for node in item.nodes] if admission else []
