"""What `submit` learns before it creates anything. A read that is forbidden skips its check."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from tpuctl.clock import now
from tpuctl.cluster.namespaces import Namespace, read_namespace
from tpuctl.cluster.nodes import TPU_NODES, Node, fleet_of
from tpuctl.cluster.occupancy import Occupancy, visible_workloads
from tpuctl.cluster.queues import Queues, read_queues
from tpuctl.cluster.slices import Slice
from tpuctl.concurrency import start
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.jobs.diagnosis.admission import blockers, requests_of
from tpuctl.jobs.diagnosis.reasons import Reason
from tpuctl.jobs.diagnosis.shortage import quota_in_use, shortage
from tpuctl.jobs.submission.request import DEFAULT_QUEUE
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import place
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.scheduling import REQUIRED_TERMS
from tpuctl.tpu.topology import CUBE, HOSTS_PER_CUBE
from tpuctl.tpu.workloads import pinned_slices, pod_groups, priority_of, slice_groups

_FILLING_FOR = timedelta(minutes=30)


@dataclass(frozen=True)
class Facts:
    """None stands for what the caller may not read."""

    namespace: str
    namespace_object: Namespace | None
    queues: Queues
    slices: list[Slice] | None
    occupancy: Occupancy | None
    filling: bool
    """Nodes are still arriving, so the size of a block is not known yet."""

    @property
    def unknown(self) -> list[str]:
        reads = {
            "LocalQueues": self.queues.local_queues,
            "ClusterQueues": self.queues.cluster_queues,
            "ResourceFlavors": self.queues.flavors,
            "priority classes": self.queues.priority_classes,
            "the namespace": self.namespace_object,
            "nodes": self.occupancy,
            "Slices": self.slices,
        }
        return [name for name, value in reads.items() if value is None]


def read_facts(kube: Kube, namespace: str) -> Facts:
    queues = start(read_queues, kube, namespace)
    own = start(read_namespace, kube, namespace)
    slices = start(kube.list_if_allowed, resources.SLICE, into=Slice)
    workloads = start(visible_workloads, kube, namespace)
    nodes = kube.list_if_allowed(resources.NODE, into=Node, labels=TPU_NODES)
    fleet, (visible, complete) = fleet_of(nodes or ()), workloads.result()
    occupancy = None if nodes is None else Occupancy(fleet, visible, slices.result() or (), complete=complete)
    filling = _filling(fleet, nodes or [])
    return Facts(namespace, own.result(), queues.result(), slices.result(), occupancy, filling)


def _filling(fleet: Fleet, nodes: list[Node]) -> bool:
    cubes = fleet.partitions(CUBE).values()
    settled = {host.name for cube in cubes if len(cube.hosts) >= HOSTS_PER_CUBE for host in cube.hosts}
    since = now() - _FILLING_FOR
    unsettled = (node.metadata for node in nodes if node.metadata.name not in settled)
    return any((node.creation_timestamp or since) > since for node in unsettled)


def choose_queue(facts: Facts) -> str:
    """The namespace's lone slicing queue, or the one that setup makes."""
    queues = facts.queues
    every = sorted(queue.name for queue in queues.local_queues or ())
    slicing = [
        name for name in every if not (queue := queues.behind(name)) or queues.is_slicing(queue) is not False
    ]
    candidates = slicing or every
    if not candidates or DEFAULT_QUEUE in candidates:
        return DEFAULT_QUEUE
    if len(candidates) > 1:
        message = f"Namespace {facts.namespace} has several queues: {listed(candidates)}."
        raise UsageError(message, fix="Choose one with --queue, or set `queue` in tpuctl.yaml.")
    return candidates[0]


def check(job: Manifest, facts: Facts) -> Iterator[Finding]:
    """An error for what can never start, and a warning for what will have to wait."""
    fleet = facts.occupancy.fleet if facts.occupancy and not facts.filling else None
    # A namespace that does not exist has no labels to judge by; the server will say so.
    own = facts.namespace_object
    marks = own.metadata.labels if own and own.name else None
    reasons = blockers(job, facts.namespace, facts.queues, fleet, marks)
    if not any(reason.permanent or reason.cause == "taint" for reason in reasons):
        reasons += filter(None, [_competition(job, facts)])
    for reason in reasons:
        yield Finding("error" if reason.permanent else "warning", reason.cause, reason.summary, reason.fix)
    if own and slice_groups(job) and (stranded := own.stranding):
        yield stranded
    if facts.slices is not None and (missing := pinned_slices(job) - {item.name for item in facts.slices}):
        message = f"The job selects the hand-made Slice {listed(sorted(missing))}, which does not exist."
        yield Finding(
            "warning", "slice-failed", message, "Its pods wait until `tpuctl slices create` makes it."
        )


def _competition(job: Manifest, facts: Facts) -> Reason | None:
    """What `jobs why` would say of cubes and quota."""
    occupancy, queue = facts.occupancy, facts.queues.behind(_queue_of(job))
    if not (occupancy and queue and slice_groups(job)):
        return None
    reason = shortage(job, occupancy, facts.queues, queue) or quota_in_use(job, occupancy, queue)
    if not reason:
        return None
    if reason.cause not in ("no-capacity", "quota"):
        return reason._replace(fix=f"The job will wait in the queue. {reason.fix}")
    unless = ", unless its priority lets it preempt" if priority_of(job) else ""
    return reason._replace(fix=f"The job will wait in the queue{unless}.")


def refusal(name: str, errors: list[Finding]) -> TpuctlError:
    headline, anyway = (
        f"{name} could never start, so it was not submitted.",
        "To queue it all the same, pass --skip-checks.",
    )
    if len(errors) == 1:
        return TpuctlError(f"{headline} {errors[0].message}", fix=f"{errors[0].fix} {anyway}")
    detail = "\n".join(f"- {finding.message} {finding.fix}" for finding in errors)
    return TpuctlError(headline, fix=anyway, detail=detail)


def avoid_hand_made_slices(job: Manifest, facts: Facts) -> list[str]:
    """Keep the job's pods off Slices that Kueue cannot see, and return their names."""
    held = [item for item in facts.slices or () if not item.made_by_kueue]
    if not held or not _queue_of(job):
        return []
    names = sorted(item.name for item in held)
    for group in pod_groups(job):
        if group.topology:
            # Exclusion by name lapses by itself once the Slice is deleted.
            exclusions = [{"key": labels.ACTIVE_SLICE, "operator": "NotIn", "values": names}]
            if facts.occupancy:
                exclusions += _unlabelled_exclusions(job, held, facts.occupancy.fleet)
            _require(group.spec, exclusions)
    return names


def _unlabelled_exclusions(job: Manifest, held: list[Slice], fleet: Fleet) -> list[Manifest]:
    """A Slice labels its nodes only once active; until then they can be named only by cube.

    That lasts as long as the job, so it is left out where the job could not run without those cubes.
    """
    key = labels.partition_id(CUBE)
    hosts = (host for item in held for host in item.hosts(fleet))
    cubes = {host.labels.get(key) for host in hosts if labels.ACTIVE_SLICE not in host.labels} - {None}
    lost = {name for name, host in fleet.hosts.items() if host.labels.get(key) in cubes}
    if lost and all(place(fleet, request, lost) for request in requests_of(job)):
        return [{"key": key, "operator": "NotIn", "values": sorted(map(str, cubes))}]
    return []


def _require(pod_spec: Manifest, expressions: list[Manifest]) -> None:
    """Terms are alternatives, so each of them needs the expressions."""
    for key in REQUIRED_TERMS[:-1]:
        pod_spec = pod_spec.setdefault(key, {})
    terms = pod_spec[REQUIRED_TERMS[-1]] = pod_spec.get(REQUIRED_TERMS[-1]) or [{}]
    for term in terms:
        term["matchExpressions"] = [*term.get("matchExpressions", ()), *expressions]


def _queue_of(job: Manifest) -> str:
    return str(dig(job, "metadata", "labels", labels.QUEUE_NAME, default=""))
