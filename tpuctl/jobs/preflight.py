"""What `submit` learns before it creates anything. A read that is forbidden skips its check."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from tpuctl.clock import now
from tpuctl.cluster.namespaces import Namespace, read_namespace
from tpuctl.cluster.nodes import TPU_NODES
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.queues import Queues, read_queues
from tpuctl.cluster.room import find_room
from tpuctl.cluster.slices import Slice
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.documents import Manifest, dig
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.jobs.admission import blockers, request_of
from tpuctl.jobs.request import DEFAULT_QUEUE
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Record
from tpuctl.reports import Finding, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import place
from tpuctl.tpu.fleet import Fleet, Host
from tpuctl.tpu.scheduling import REQUIRED_TERMS
from tpuctl.tpu.topology import CHIPS_PER_HOST, CUBE, HOSTS_PER_CUBE
from tpuctl.tpu.workloads import pod_groups, slice_groups

_FILLING_FOR = timedelta(minutes=30)


class _NodeMetadata(Record, frozen=True):
    name: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    creation_timestamp: datetime | None = None


class _Node(Record, frozen=True):
    metadata: _NodeMetadata = _NodeMetadata()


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
            "priority classes": self.queues.priority_classes,
            "the namespace": self.namespace_object,
            "nodes": self.occupancy,
            "Slices": self.slices,
        }
        return [name for name, value in reads.items() if value is None]


def read_facts(kube: Kube, namespace: str) -> Facts:
    """Labels alone show size and partition health, in a fraction of the bytes of whole nodes."""
    queues = start(read_queues, kube, namespace)
    own = start(read_namespace, kube, namespace)
    slices = start(kube.list_if_allowed, resources.SLICE, into=Slice)
    workloads = start(kube.list_if_allowed, resources.WORKLOAD, into=Workload, metadata_only=True)
    nodes = kube.list_if_allowed(resources.NODE, into=_Node, labels=TPU_NODES, metadata_only=True)
    seen = [node.metadata for node in nodes or ()]
    fleet = Fleet(Host(node.name, node.labels, True, False, (), CHIPS_PER_HOST) for node in seen)
    occupancy = None if nodes is None else Occupancy(fleet, workloads.result() or (), slices.result() or ())
    return Facts(namespace, own.result(), queues.result(), slices.result(), occupancy, _filling(fleet, seen))


def _filling(fleet: Fleet, nodes: list[_NodeMetadata]) -> bool:
    cubes = fleet.partitions(CUBE).values()
    settled = {host.name for cube in cubes if len(cube.hosts) >= HOSTS_PER_CUBE for host in cube.hosts}
    since = now() - _FILLING_FOR
    return any(node.name not in settled and (node.creation_timestamp or since) > since for node in nodes)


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
    if fleet and _sub_blocks_suffice(job, fleet):
        fleet = None
    # A namespace that does not exist has no labels to judge by; the server will say so.
    own = facts.namespace_object
    marks = own.metadata.labels if own and own.name else None
    for reason in blockers(job, facts.namespace, facts.queues, fleet, marks):
        yield Finding("error" if reason.permanent else "warning", reason.cause, reason.summary, reason.fix)
    if own and slice_groups(job) and (stranded := own.stranding):
        yield stranded
    if facts.occupancy and _is_queued(job):
        for request in (request_of(job, group) for group in slice_groups(job)):
            room = find_room(facts.occupancy, request)
            if not room.fits:
                yield Finding("warning", room.verdict, room.summary, "The job will wait in the queue.")
                break


def _sub_blocks_suffice(job: Manifest, fleet: Fleet) -> bool:
    """Sub-blocks are numbered, so a high number shows cubes whose nodes are all missing just now."""
    numbers = (
        name.rpartition("-")[2]
        for host in fleet.hosts.values()
        if (name := host.labels.get(labels.SUB_BLOCK_NAME))
    )
    chips = CUBE.chips * max((int(number) for number in numbers if number.isdecimal()), default=0)
    requests = (request_of(job, group) for group in slice_groups(job))
    return all(item.needed_per_block * item.topology.partition.chips <= chips for item in requests)


def refusal(name: str, errors: list[Finding]) -> TpuctlError:
    first, *others = errors
    message = f"{name} could never start, so it was not submitted. {first.message}"
    detail = "\n".join(f"Also: {finding.message} {finding.fix}" for finding in others)
    return TpuctlError(
        message, fix=f"{first.fix} To queue it all the same, pass --skip-checks.", detail=detail
    )


def avoid_hand_made_slices(job: Manifest, facts: Facts) -> list[str]:
    """Keep the job's pods off Slices that Kueue cannot see, and return their names."""
    held = [item for item in facts.slices or () if not item.made_by_kueue]
    if not held or not _is_queued(job):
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
    if lost and all(place(fleet, request_of(job, group), lost) for group in slice_groups(job)):
        return [{"key": key, "operator": "NotIn", "values": sorted(map(str, cubes))}]
    return []


def _require(pod_spec: Manifest, expressions: list[Manifest]) -> None:
    """Terms are alternatives, so each of them needs the expressions."""
    for key in REQUIRED_TERMS[:-1]:
        pod_spec = pod_spec.setdefault(key, {})
    terms = pod_spec[REQUIRED_TERMS[-1]] = pod_spec.get(REQUIRED_TERMS[-1]) or [{}]
    for term in terms:
        term["matchExpressions"] = [*term.get("matchExpressions", ()), *expressions]


def _is_queued(job: Manifest) -> bool:
    return bool(dig(job, "metadata", "labels", labels.QUEUE_NAME))
