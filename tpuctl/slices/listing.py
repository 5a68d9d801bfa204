"""Slices as rows, with the job that uses each."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple

import msgspec

from tpuctl.clock import Deadline
from tpuctl.cluster.nodes import TPU_NODES, Node, fleet_of
from tpuctl.cluster.occupancy import visible_workloads
from tpuctl.cluster.slices import Slice, SliceUse, Use, join_slices
from tpuctl.concurrency import start
from tpuctl.errors import NotFound
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.watch import Watcher
from tpuctl.session import Session
from tpuctl.slices.visibility import follow_workloads
from tpuctl.tpu.fit import Request, obstacle
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.topology import CHIPS_PER_CUBE, Topology, topology_or_none


class SliceRow(msgspec.Struct, frozen=True):
    name: str
    topology: str
    state: str
    job: str | None
    namespace: str | None
    use: Use
    cubes: float | None
    """A fraction for a sub-slice."""
    state_since: datetime | None
    idle_since: datetime | None
    created: datetime | None
    stuck: bool
    message: str
    workload: str | None
    uid: str
    partition_ids: tuple[str, ...]


class ConditionRow(msgspec.Struct, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    since: datetime | None


class PartitionRow(msgspec.Struct, frozen=True):
    id: str
    block: str | None = None
    sub_block: str | None = None
    pool: str | None = None
    state: str | None = None
    nodes: tuple[str, ...] = ()
    problem: str | None = None


class SliceDetail(SliceRow, frozen=True):
    conditions: list[ConditionRow]
    partitions: list[PartitionRow] | None
    """None if the caller may not list nodes."""
    overlaps: list[str]


class SliceFilter(NamedTuple):
    namespace: str | None = None
    job: str | None = None
    states: tuple[str, ...] = ()
    """States or uses, in any case."""
    topology: Topology | None = None

    def admits(self, row: SliceRow) -> bool:
        wanted = {state.lower() for state in self.states}
        return (
            self.namespace in (None, row.namespace)
            and self.job in (None, row.job)
            and (not wanted or bool(wanted & {row.state.lower(), row.use, "stuck" if row.stuck else None}))
            and (self.topology is None or str(self.topology) == row.topology)
        )


def row_of(found: SliceUse) -> SliceRow:
    item = found.slice
    shape = topology_or_none(item.spec.topology)
    return SliceRow(
        item.name,
        item.spec.topology,
        item.state,
        found.job,
        found.namespace,
        found.use,
        shape and (shape.chips / CHIPS_PER_CUBE if shape.is_sub_slice else shape.partitions),
        item.state_since,
        item.released_at,
        item.metadata.creation_timestamp,
        item.stuck,
        item.message,
        found.workload.name if found.workload else None,
        item.metadata.uid,
        item.spec.partition_ids,
    )


def read_uses(session: Session) -> list[SliceUse]:
    slices = start(session.kube.list, resources.SLICE, into=Slice)
    workloads, complete = visible_workloads(session.kube, session.namespace)
    return join_slices(slices.result(), workloads, complete=complete)


def _rows(uses: Iterable[SliceUse], wanted: SliceFilter) -> list[SliceRow]:
    return sorted(filter(wanted.admits, map(row_of, uses)), key=lambda row: row.name)


def list_slices(session: Session, wanted: SliceFilter) -> list[SliceRow]:
    return _rows(read_uses(session), wanted)


def watch_slices(session: Session, wanted: SliceFilter, deadline: Deadline) -> Iterator[list[SliceRow]]:
    with Watcher(session.kube) as watcher:
        slices = watcher.follow(resources.SLICE, into=Slice)
        workloads, complete = follow_workloads(session, watcher)
        for _ in watcher.changes(deadline, tick=1):
            yield _rows(join_slices(slices.items, workloads.items, complete=complete), wanted)


def find_use(kube: Kube, uses: list[SliceUse], name: str) -> SliceUse:
    by_name = {item.slice.name: item for item in uses}
    if name in by_name:
        return by_name[name]
    near = [item.slice.name for item in uses if item.job == name][:3] or get_close_matches(name, by_name)
    fix = f"Did you mean {', '.join(near)}?" if near else "`tpuctl slices list` shows the Slices."
    raise NotFound(f"There is no Slice {name} on cluster {kube.target}.", fix=fix)


def describe_slice(session: Session, name: str) -> SliceDetail:
    nodes = start(session.kube.list_if_allowed, resources.NODE, into=Node, labels=TPU_NODES)
    uses = read_uses(session)
    found = find_use(session.kube, uses, name)
    item, visible = found.slice, nodes.result()
    fleet = fleet_of(visible or ())
    own = {host.name for host in item.hosts(fleet)}
    overlaps = [
        other.slice.name
        for other in uses
        if other is not found and any(host.name in own for host in other.slice.hosts(fleet))
    ]
    conditions = [
        ConditionRow(entry.type, entry.status, entry.reason, entry.message, entry.last_transition_time)
        for entry in item.status.conditions
    ]
    partitions = [_partition_row(fleet, item, id_) for id_ in item.spec.partition_ids]
    row = msgspec.structs.astuple(row_of(found))
    return SliceDetail(*row, conditions, None if visible is None else partitions, overlaps)  # type: ignore[call-arg]


def _partition_row(fleet: Fleet, item: Slice, id_: str) -> PartitionRow:
    shape = topology_or_none(item.spec.topology)
    partition = shape and fleet.partitions(shape.partition).get(id_)
    if not shape or not partition:
        return PartitionRow(id_, problem="has no nodes")
    problem = obstacle(partition, Request(shape))
    return PartitionRow(
        id_,
        fleet.block_name(partition.block),
        partition.sub_block,
        partition.pool,
        partition.state,
        tuple(host.name for host in partition.hosts),
        problem and str(problem),
    )
