"""Jobs of all five kinds, joined with their Workloads."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

import msgspec

from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, Forbidden, NotFound, UsageError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Status
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import PodGroup, pinned_slices, pod_groups, priority_of, slice_groups, topologies_of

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
    workloads_known: bool = True

    @property
    def kind(self) -> str:
        return self.resource.kind

    @property
    def uid(self) -> str:
        return self.object.metadata.uid

    @property
    def manifest(self) -> Manifest:
        own = self.object.metadata
        metadata = {"name": self.name, "labels": own.labels, "annotations": own.annotations}
        return {"kind": self.kind, "metadata": metadata, "spec": self.object.spec}

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def namespace(self) -> str:
        return self.object.namespace

    @property
    def queue(self) -> str | None:
        return self.object.metadata.labels.get(labels.QUEUE_NAME)

    @property
    def priority(self) -> str | None:
        return priority_of(self.manifest)

    def command(self, verb: str) -> str:
        """What to type to act on this job."""
        return f"tpuctl jobs {verb} {self.name} -n {self.namespace}"

    @cached_property
    def groups(self) -> list[PodGroup]:
        return pod_groups(self.manifest)

    @cached_property
    def slice_groups(self) -> list[PodGroup]:
        return slice_groups(self.manifest)

    @property
    def asks_for_slices(self) -> bool:
        """Whether the slice controller takes it on."""
        return any(group.asks_tpu7x for group in self.slice_groups)

    @cached_property
    def pinned_slices(self) -> set[str]:
        return pinned_slices(self.manifest)

    @property
    def pod_count(self) -> int:
        return sum(group.replicas * group.pods for group in self.groups)

    def owns(self, pod: Object) -> bool:
        """Of the pods that `pod_selector` finds, false for those of another job that had this name."""
        key = {resources.JOBSET: labels.JOBSET_UID, resources.JOB: labels.JOB_CONTROLLER_UID}.get(
            self.resource
        )
        return pod.metadata.labels.get(key or "", self.uid) == self.uid

    @property
    def topology(self) -> str | None:
        return topologies_of(self.manifest)

    @property
    def replicas(self) -> int:
        return sum(group.replicas for group in self.slice_groups or self.groups[-1:])

    @property
    def finished(self) -> bool:
        return self._outcome() is not None

    @property
    def serves(self) -> bool:
        """These kinds run until they are deleted."""
        return self.resource in (resources.LWS, resources.RAY_CLUSTER)

    @property
    def live_workloads(self) -> list[Workload]:
        return [workload for workload in self.workloads if not workload.finished]

    @property
    def rejection(self) -> str | None:
        return next(filter(None, (workload.rejection for workload in self.workloads)), None)

    @property
    def restarts(self) -> int:
        return int(dig(self.object.status, "restarts", default=0))

    @property
    def pod_selector(self) -> str:
        """The label selector of its pods."""
        match self.resource:
            case resources.JOBSET:
                return f"{labels.JOBSET_NAME}={self.name}"
            case resources.JOB:
                return f"{labels.JOB_NAME}={self.name}"
            case resources.LWS:
                return f"{labels.LWS_NAME}={self.name}"
        return f"{labels.RAY_CLUSTER}={self.object.status.get('rayClusterName') or self.name}"

    @cached_property
    def conditions(self) -> Status:
        return msgspec.convert({"conditions": self.object.status.get("conditions") or ()}, Status)

    @cached_property
    def state(self) -> State:
        if outcome := self._outcome():
            return outcome
        if self.rejection:
            return "failed"
        workloads, held = self.live_workloads, self.object.spec.get("suspend")
        if any(not workload.spec.active for workload in workloads):
            return "suspended"
        if not (workloads or self.queue):
            if held:
                return "suspended"
        elif not self.workloads_known:
            if held:
                return "queued"
        elif not (workloads and all(workload.admitted for workload in workloads)):
            reserved = workloads and all(workload.reserved for workload in workloads)
            return "forming" if reserved and self.asks_for_slices else "queued"
        return "running" if not held and self._pods_ready() else "starting"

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
                wanted = min(self.groups[0].pods, self.object.spec.get("completions") or self.groups[0].pods)
                return total(status, "ready", "succeeded") >= wanted
            case resources.LWS:
                return total(status, "readyReplicas") >= self.groups[0].replicas
            case resources.RAY_JOB:
                return status.get("jobStatus") == "RUNNING"
        return status.get("state") == "ready"


def join_jobs(
    objects: Iterable[tuple[Resource, JobObject]], workloads: Iterable[Workload] | None
) -> list[Job]:
    """Jobs that are queued or use TPUs, without those that another job made. Workloads match by UID."""
    by_job: dict[str | None, list[Workload]] = {}
    for workload in workloads or ():
        by_job.setdefault(workload.job_uid, []).append(workload)
    kinds = {resource.kind for resource in JOB_RESOURCES}
    jobs = (
        Job(resource, item, by_job.get(item.metadata.uid, []), workloads is not None)
        for resource, item in objects
        if not any(owner.kind in kinds for owner in item.metadata.owner_references)
    )
    wanted = (job for job in jobs if job.queue or any(group.uses_tpus for group in job.groups))
    return sorted(wanted, key=lambda job: (job.namespace, job.name))


def read_jobs(kube: Kube, namespace: str | None, selector: str = "") -> tuple[list[Job], list[Resource]]:
    """The jobs, and the kinds that the caller may not list. Nothing may be deleted on such an unknown."""
    workloads = start(kube.list, resources.WORKLOAD, namespace, into=Workload)
    lists = {
        resource: start(
            kube.list_if_allowed, resource, namespace, into=JobObject, labels=top_level(resource, selector)
        )
        for resource in JOB_RESOURCES
    }
    found = {resource: task.result() for resource, task in lists.items()}
    unknown = [resource for resource, items in found.items() if items is None]
    objects = [(resource, item) for resource, items in found.items() for item in items or ()]
    if len(unknown) == len(JOB_RESOURCES):
        where = f"namespace {namespace}" if namespace else "all namespaces"
        message = f"Not allowed to list jobs in {where} on cluster {kube.target}."
        raise Forbidden(message, fix="Name your namespace with -n, or see docs/permissions.md.")
    try:
        return join_jobs(objects, workloads.result()), unknown
    except ApiMissing:
        # Jobs on hand-made Slices need no Kueue.
        if jobs := join_jobs(objects, []):
            return jobs, unknown
        raise


def find_job(kube: Kube, reference: str, namespace: str) -> Job:
    """The job called `NAME` or `KIND/NAME`. Names match exactly."""
    kind, _, name = reference.rpartition("/")
    kinds = [resource_named(kind)] if kind else JOB_RESOURCES
    reads = {resource: start(kube.find, resource, name, namespace, into=JobObject) for resource in kinds}
    workloads = start(kube.list_if_allowed, resources.WORKLOAD, namespace, into=Workload)
    objects, hidden = [], []
    for resource, read in reads.items():
        try:
            objects += [(resource, item) for item in [read.result()] if item]
        except Forbidden:
            hidden.append(resource.kind)
    jobs = join_jobs(objects, workloads.result())
    if len(jobs) > 1:
        choices = " or ".join(f"{job.kind.lower()}/{name}" for job in jobs)
        raise UsageError(f"Several kinds of job are called {name}.", fix=f"Say which: {choices}.")
    if jobs:
        return jobs[0]
    where = f"in namespace {namespace} on cluster {kube.target}"
    if kinds[0].kind in hidden:
        raise Forbidden(f"Not allowed to read {kinds[0].kind}s {where}.", fix="See docs/permissions.md.")
    detail = f"You may not read these kinds, so they were not searched: {', '.join(hidden)}."
    if objects:
        raise NotFound(
            f"{objects[0][0].kind} {name} {where} has no queue, uses no TPUs or is part of another job."
        )
    fix = "`tpuctl jobs list -A` shows the jobs there are. A finished job is removed once its TTL is over."
    if near := get_close_matches(name, {item.owner.name for item in workloads.result() or () if item.owner}):
        fix = f"Did you mean {' or '.join(near)}? {fix}"
    raise NotFound(f"There is no job {name} {where}.", fix=fix, detail=detail if hidden else "")


def resource_named(kind: str) -> Resource:
    known = {resource.kind.lower(): resource for resource in JOB_RESOURCES} | {"lws": resources.LWS}
    if resource := known.get(kind.lower().removesuffix("s")) or known.get(kind.lower()):
        return resource
    raise UsageError(f"{kind!r} is not a kind of job.", fix=f"Use one of: {', '.join(known)}.")


def top_level(resource: Resource, selector: str = "") -> str:
    """A label selector that leaves out the Jobs made by JobSets, which can far outnumber the rest."""
    return ",".join(filter(None, (selector, f"!{labels.JOBSET_NAME}" if resource == resources.JOB else "")))
