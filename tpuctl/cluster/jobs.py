"""Jobs of all five kinds, joined with their Workloads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.documents import Manifest, dig
from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Status
from tpuctl.kube.resources import Resource
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import PodGroup, pod_groups, slice_groups

State = Literal["queued", "forming", "starting", "running", "suspended", "succeeded", "failed"]

JOB_RESOURCES = (resources.JOBSET, resources.JOB, resources.LWS, resources.RAY_JOB, resources.RAY_CLUSTER)


class JobObject(Object, frozen=True):
    spec: Manifest = msgspec.field(default_factory=dict)
    status: Manifest = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    resource: Resource
    object: JobObject
    workloads: list[Workload]
    """One, except that a LeaderWorkerSet has one for each group."""

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def namespace(self) -> str:
        return self.object.namespace

    @property
    def queue(self) -> str | None:
        return self.object.metadata.labels.get(labels.QUEUE_NAME)

    @cached_property
    def groups(self) -> list[PodGroup]:
        return pod_groups({"kind": self.resource.kind, "spec": self.object.spec})

    @cached_property
    def slice_groups(self) -> list[PodGroup]:
        return slice_groups({"kind": self.resource.kind, "spec": self.object.spec})

    @property
    def topology(self) -> str | None:
        return ",".join(dict.fromkeys(str(group.topology_text) for group in self.slice_groups)) or None

    @property
    def replicas(self) -> int:
        return sum(group.replicas for group in self.slice_groups or self.groups[-1:])

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed")

    @cached_property
    def conditions(self) -> Status:
        return msgspec.convert({"conditions": self.object.status.get("conditions") or ()}, Status)

    @cached_property
    def state(self) -> State:
        if outcome := self._outcome():
            return outcome
        workloads = [workload for workload in self.workloads if not workload.finished]
        if any(not workload.spec.active for workload in workloads):
            return "suspended"
        if not self.queue and self.object.spec.get("suspend"):
            return "suspended"
        if self.queue and not (workloads and all(item.status.holds("Admitted") for item in workloads)):
            reserved = workloads and all(item.status.holds("QuotaReserved") for item in workloads)
            return "forming" if reserved and self.slice_groups else "queued"
        return "running" if self._pods_ready() else "starting"

    def _outcome(self) -> State | None:
        status, holds = self.object.status, self.conditions.holds
        ray_state = status.get("jobDeploymentStatus")
        if holds("Failed") or ray_state in ("Failed", "ValidationFailed"):
            return "failed"
        if ray_state == "Complete":
            return "succeeded" if status.get("jobStatus") == "SUCCEEDED" else "failed"
        if holds("Completed") or holds("Complete"):
            return "succeeded"
        return None

    def _pods_ready(self) -> bool:
        status = self.object.status

        def total(source: object, *keys: str) -> int:
            return sum(dig(source, key, default=0) for key in keys)

        match self.resource:
            case resources.JOBSET:
                entries = dig(status, "replicatedJobsStatus", default=[])
                ready = sum(total(entry, "ready", "succeeded") for entry in entries)
                return ready >= sum(group.replicas for group in self.groups)
            case resources.JOB:
                return total(status, "ready", "succeeded") >= self.groups[0].pods
            case resources.LWS:
                return total(status, "readyReplicas") >= self.groups[0].replicas
            case resources.RAY_JOB:
                return status.get("jobStatus") == "RUNNING"
        return status.get("state") == "ready"


def join_jobs(objects: Iterable[tuple[Resource, JobObject]], workloads: Iterable[Workload]) -> list[Job]:
    """Jobs that are queued or use TPUs, without those that another job made. Workloads match by UID."""
    by_job: dict[str | None, list[Workload]] = {}
    for workload in workloads:
        by_job.setdefault(workload.job_uid, []).append(workload)
    kinds = {resource.kind for resource in JOB_RESOURCES}
    jobs = (
        Job(resource, item, by_job.get(item.metadata.uid, []))
        for resource, item in objects
        if not any(owner.kind in kinds for owner in item.metadata.owner_references)
    )
    wanted = (job for job in jobs if job.queue or any(group.uses_tpus for group in job.groups))
    return sorted(wanted, key=lambda job: (job.namespace, job.name))


def read_jobs(kube: Kube, namespace: str | None) -> tuple[list[Job], list[Resource]]:
    """The jobs, and the kinds that the caller may not list. Nothing may be deleted on such an unknown."""
    workloads = start(kube.list, resources.WORKLOAD, namespace, into=Workload)
    lists = {
        resource: start(kube.list_if_allowed, resource, namespace, into=JobObject, labels=top_level(resource))
        for resource in JOB_RESOURCES
    }
    found = {resource: task.result() for resource, task in lists.items()}
    unknown = [resource for resource, items in found.items() if items is None]
    objects = [(resource, item) for resource, items in found.items() for item in items or ()]
    if len(unknown) == len(JOB_RESOURCES):
        raise Forbidden(f"Not allowed to list jobs on cluster {kube.target}.", fix="See docs/permissions.md.")
    return join_jobs(objects, workloads.result()), unknown


def top_level(resource: Resource) -> str:
    """A label selector that leaves out the Jobs made by JobSets, which can far outnumber the rest."""
    return f"!{labels.JOBSET_NAME}" if resource == resources.JOB else ""
