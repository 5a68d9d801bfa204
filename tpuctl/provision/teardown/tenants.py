"""Everything that stands on TPU pools: jobs, bare pods and Slices, each with the pools under it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tpuctl.cluster.jobs import Job, read_jobs
from tpuctl.cluster.occupancy import Holder, Occupancy, read_occupancy
from tpuctl.cluster.tpu_pods import TpuPod, read_tpu_pods
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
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


def read_all_use(kube: Kube) -> Occupancy:
    """With the jobs that have neither Workload nor Slice, as on a static pool: their pods hold the nodes."""
    pods = start(read_tpu_pods, kube)
    occupancy = read_occupancy(kube)
    for pod in pods.result():
        if not pod.metadata.deletion_timestamp:
            kind, name = next(iter(_jobs_of(pod)), (resources.POD.kind, pod.name))
            occupancy.holders.setdefault(pod.spec.node_name, Holder(kind, name, pod.namespace))
    return occupancy


def _jobs_of(pod: TpuPod) -> list[tuple[str, str]]:
    """Kinds and names, outermost first."""
    return [(kind, name) for kind, label in _JOB_LABELS if (name := pod.metadata.labels.get(label))]


def read_tenants(kube: Kube) -> tuple[list[Tenant], Occupancy]:
    """Raises if any part cannot be read: unknown is not idle."""
    jobs, pods = start(_read_all_jobs, kube), start(read_tpu_pods, kube)
    occupancy = read_occupancy(kube)
    return [*_job_tenants(jobs.result(), pods.result(), occupancy), *slice_tenants(occupancy)], occupancy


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


def _job_tenants(jobs: list[Job], pods: list[TpuPod], occupancy: Occupancy) -> Iterator[Tenant]:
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
        keys = ((kind, pod.namespace, name) for kind, name in _jobs_of(pod))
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
