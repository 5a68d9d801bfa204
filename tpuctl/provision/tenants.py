"""Everything that stands on TPU pools: jobs, bare pods and Slices, each with the pools under it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from tpuctl.cluster.jobs import Job, read_jobs
from tpuctl.cluster.occupancy import Occupancy, read_occupancy
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record
from tpuctl.kube.resources import Resource
from tpuctl.reports import Action, Change, listed
from tpuctl.tpu import labels

_JOB_LABELS = (
    (resources.JOBSET.kind, labels.JOBSET_NAME),
    (resources.LWS.kind, labels.LWS_NAME),
    (resources.JOB.kind, labels.JOB_NAME),
)


@dataclass(frozen=True)
class Tenant:
    resource: Resource
    object: Object
    state: str
    pools: frozenset[str]
    ours: bool
    """Whether tpuctl made it. A released Slice is nobody's, and counts as ours."""
    waiting: bool = False
    """Whether it may yet be given nodes."""
    workloads: tuple[str, ...] = ()
    """A job's Workloads, or the one that uses a Slice, by UID."""

    @property
    def uid(self) -> str:
        return self.object.metadata.uid

    def change(self, action: Action, detail: str) -> Change:
        return Change(self.resource.kind, self.object.name, action, detail, self.object.namespace or None)

    def __str__(self) -> str:
        return f"{self.resource.kind} {'/'.join(filter(None, (self.object.namespace, self.object.name)))}"


class _Limits(Record, frozen=True):
    chips: str | int = msgspec.field(default=0, name=labels.TPU_RESOURCE)


class _Resources(Record, frozen=True):
    limits: _Limits = _Limits()


class _Container(Record, frozen=True):
    resources: _Resources = _Resources()


class _PodSpec(Record, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _PodStatus(Record, frozen=True):
    phase: str = ""


class _Pod(Object, frozen=True):
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    @property
    def holds_chips(self) -> bool:
        asks = any(item.resources.limits.chips not in (0, "0") for item in self.spec.containers)
        return asks and bool(self.spec.node_name) and self.status.phase not in ("Succeeded", "Failed")


def read_tenants(kube: Kube) -> tuple[list[Tenant], Occupancy]:
    """Raises if any part cannot be read: unknown is not idle."""
    jobs, pods = start(_read_all_jobs, kube), start(kube.list, resources.POD, into=_Pod)
    occupancy = read_occupancy(kube)
    busy_pods = [pod for pod in pods.result() if pod.holds_chips]
    return [*_job_tenants(jobs.result(), busy_pods, occupancy), *slice_tenants(occupancy)], occupancy


def _read_all_jobs(kube: Kube) -> list[Job]:
    try:
        jobs, unknown = read_jobs(kube, None)
    except ApiMissing:
        return []
    if unknown:
        message = (
            f"Not allowed to list {listed(item.plural for item in unknown)}, so nothing is known to be idle."
        )
        raise Forbidden(message, fix="See docs/permissions.md.")
    return [job for job in jobs if any(group.uses_tpus for group in job.groups)]


def _pools_of(nodes: Iterable[str], occupancy: Occupancy) -> frozenset[str]:
    hosts = occupancy.fleet.hosts
    return frozenset(hosts[name].labels.get(labels.NODE_POOL, "") for name in nodes if name in hosts)


def _job_tenants(jobs: list[Job], pods: list[_Pod], occupancy: Occupancy) -> Iterator[Tenant]:
    """Jobs on hand-made Slices have no Workload, so their pods say where they are."""
    by_name = {(job.resource.kind, job.namespace, job.name): job.object.metadata.uid for job in jobs}
    nodes: dict[str | None, set[str]] = defaultdict(set)
    for workload in occupancy.workloads:
        nodes[workload.job_uid].update(workload.nodes)
        if workload.job_uid not in by_name.values() and (pools := _pools_of(workload.nodes, occupancy)):
            yield Tenant(
                resources.WORKLOAD, workload, "admitted", pools, False, workloads=(workload.metadata.uid,)
            )
    assigned = set().union(*nodes.values())
    for pod in pods:
        keys = ((kind, pod.namespace, pod.metadata.labels.get(label, "")) for kind, label in _JOB_LABELS)
        if uid := next((by_name[key] for key in keys if key in by_name), None):
            nodes[uid].add(pod.spec.node_name)
        elif pod.spec.node_name not in assigned and not pod.metadata.deletion_timestamp:
            yield Tenant(resources.POD, pod, "running", _pools_of([pod.spec.node_name], occupancy), False)
    for job in jobs:
        metadata = job.object.metadata
        pools = _pools_of(nodes[metadata.uid], occupancy)
        workloads = tuple(item.metadata.uid for item in job.workloads)
        ours = labels.MANAGED in metadata.labels
        yield Tenant(job.resource, job.object, job.state, pools, ours, not (job.finished or pools), workloads)


def slice_tenants(occupancy: Occupancy) -> Iterator[Tenant]:
    for item in occupancy.slices:
        pools = _pools_of((host.name for host in item.slice.hosts(occupancy.fleet)), occupancy)
        metadata = item.slice.metadata
        # A Slice reads as in use for a moment after its Workload has ended.
        released = item.use == "idle" or (item.use == "in-use" and not item.workload)
        ours = released or bool(metadata.deletion_timestamp) or labels.MANAGED in metadata.labels
        workloads = (item.workload.metadata.uid,) if item.workload else ()
        yield Tenant(resources.SLICE, item.slice, item.use, pools, ours, workloads=workloads)
