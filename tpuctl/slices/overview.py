"""The state of every cube, and what the fleet's chips are doing."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec

from tpuctl.cluster.occupancy import Holder, Occupancy
from tpuctl.reports import listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, host_obstacle, obstacle
from tpuctl.tpu.fleet import Fleet, Host, Partition
from tpuctl.tpu.topology import CHIPS_PER_HOST, CUBE, SUB_SLICES, Topology, largest_shape

CubeState = Literal[
    "free", "in-use", "partly-used", "idle-slice", "degraded", "unhealthy", "incomplete", "maintenance"
]
_AVAILABLE = ("free", "idle-slice", "degraded")
_ONE_HOST = SUB_SLICES[0]


class Chips(msgspec.Struct, frozen=True):
    total: int = 0
    in_use: int = 0
    free: int = 0
    """In whole cubes."""
    stranded: int = 0
    """Working and unused, but only a sub-slice can reach them."""
    unusable: int = 0

    @classmethod
    def sum(cls, parts: "list[Chips]") -> "Chips":
        return cls(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))


class NodeFault(msgspec.Struct, frozen=True):
    node: str
    reason: str


class Cube(msgspec.Struct, frozen=True):
    name: str
    sub_block: str
    id: str
    pool: str
    state: CubeState
    health: str
    chips: Chips
    holders: list[Holder]
    slices: list[str]
    problem: str | None
    faults: list[NodeFault]
    maintenance_at: datetime | None


class Block(msgspec.Struct, frozen=True):
    name: str
    id: str
    largest_fit: str | None
    chips: Chips
    cubes: list[Cube]


class Holding(msgspec.Struct, frozen=True):
    kind: str
    name: str
    namespace: str | None
    chips: int
    topologies: list[str]
    """One for each of its Slices."""
    blocks: list[str]


class Overview(msgspec.Struct, frozen=True):
    chips: Chips
    cubes: dict[CubeState, int]
    blocks: list[Block]
    holders: list[Holding]
    hand_made_slices: list[str]
    other_nodes: list[str]
    """TPU7x nodes in no cube of any block."""


def overview_of(occupancy: Occupancy, queue: Request, block_ids: list[str]) -> Overview:
    """`queue` carries the tolerations and levels that Kueue applies to every job."""
    fleet = occupancy.fleet
    members: dict[str, list[Partition]] = {}
    for cube in fleet.partitions(CUBE).values():
        members.setdefault(cube.block, []).append(cube)
    blocks = [_block(occupancy, queue, block, members[block]) for block in block_ids if block in members]
    states = Counter(cube.state for block in blocks for cube in block.cubes)
    placing = (labels.BLOCK, labels.partition_id(CUBE))
    return Overview(
        Chips.sum([block.chips for block in blocks]),
        {state: states[state] for state in get_args(CubeState)},
        blocks,
        _holdings(occupancy, set(block_ids)),
        [item.slice.name for item in occupancy.slices if item.use == "hand-made"],
        [name for name, host in fleet.hosts.items() if not all(map(host.labels.get, placing))],
    )


def _block(occupancy: Occupancy, queue: Request, block: str, partitions: list[Partition]) -> Block:
    cubes = [_cube(occupancy, queue, partition) for partition in partitions]
    whole = sum(cube.state in _AVAILABLE for cube in cubes)
    if whole:
        largest: Topology | None = largest_shape(whole)
    else:
        hosts = [host for partition in partitions for host in partition.hosts]
        shapes = reversed(SUB_SLICES)
        largest = next((shape for shape in shapes if _free_within(occupancy, queue, hosts, shape)), None)
    chips = Chips.sum([cube.chips for cube in cubes])
    return Block(occupancy.fleet.block_name(block), block, largest and str(largest), chips, cubes)


def _free_within(occupancy: Occupancy, queue: Request, hosts: list[Host], shape: Topology) -> int:
    """How many sub-slices of this shape would fit on these hosts."""
    unheld = Fleet(host for host in hosts if host.name not in occupancy.holders)
    request = queue._replace(topology=shape)
    return sum(not obstacle(partition, request) for partition in unheld.partitions(shape).values())


def _cube(occupancy: Occupancy, queue: Request, cube: Partition) -> Cube:
    held = [occupancy.holders[host.name] for host in cube.hosts if host.name in occupancy.holders]
    slices = [occupancy.wired[host.name].slice.name for host in cube.hosts if host.name in occupancy.wired]
    blocked = obstacle(cube, queue)
    state = _state(cube, bool(blocked), len(held), bool(slices))
    faults = [fault for host in cube.hosts if (fault := _fault(host, queue))] if blocked else []
    if len(faults) == CUBE.hosts and not any(host_obstacle(host, queue) for host in cube.hosts):
        faults = []  # a state that every node carries singles out none
    if state in _AVAILABLE:
        chips = Chips(CUBE.chips, free=CUBE.chips)
    else:
        in_use = len(held) * CHIPS_PER_HOST
        stranded = _free_within(occupancy, queue, cube.hosts, _ONE_HOST) * CHIPS_PER_HOST
        chips = Chips(CUBE.chips, in_use, 0, stranded, max(0, CUBE.chips - in_use - stranded))
    due = [host.labels.get(labels.MAINTENANCE_TIME, "") for host in cube.hosts]
    soonest = min((int(text) for text in due if text.isdecimal() and len(text) <= 10), default=None)
    return Cube(
        cube.cube_name,
        cube.sub_block,
        cube.id,
        cube.pool,
        state,
        cube.state,
        chips,
        list(dict.fromkeys(held)),
        list(dict.fromkeys(slices)),
        _problem(cube, faults),
        faults,
        None if soonest is None else datetime.fromtimestamp(soonest, UTC),
    )


def _state(cube: Partition, blocked: bool, held: int, wired: bool) -> CubeState:
    if blocked:
        if any(map(_in_maintenance, cube.hosts)):
            return "maintenance"
        short = len(cube.hosts) < CUBE.hosts or cube.state == labels.INCOMPLETE
        return "incomplete" if short else "unhealthy"
    if held:
        return "in-use" if held == len(cube.hosts) else "partly-used"
    if cube.state == labels.DEGRADED:
        return "degraded"
    return "idle-slice" if wired else "free"


def _in_maintenance(host: Host) -> bool:
    return labels.MAINTENANCE_ACTIVE in host.labels or any(
        taint.key == labels.TERMINATION_TAINT for taint in host.taints
    )


def _fault(host: Host, queue: Request) -> NodeFault | None:
    if _in_maintenance(host):
        return NodeFault(host.name, "is in maintenance")
    if found := host_obstacle(host, queue):
        return NodeFault(host.name, found.detail)
    # The cube's state is on all of its nodes; the smallest partition's is on one alone.
    own_state = host.labels.get(labels.partition_state(_ONE_HOST))
    return NodeFault(host.name, f"is {own_state}") if own_state == labels.UNHEALTHY else None


def _problem(cube: Partition, faults: list[NodeFault]) -> str | None:
    parts = [f"has {len(cube.hosts)} of {CUBE.hosts} nodes"] if len(cube.hosts) < CUBE.hosts else []
    for reason, count in Counter(fault.reason for fault in faults).items():
        nodes = listed((fault.node for fault in faults if fault.reason == reason), 2)
        subject = f"node {nodes}" if count == 1 else f"each of {nodes}"
        parts.append(f"{'every node' if count == CUBE.hosts else subject} {reason}")
    if parts or cube.state == labels.HEALTHY:
        return "; ".join(parts) or None
    if cube.state == labels.UNHEALTHY:
        return "is UNHEALTHY though every node is Ready: suspect the interconnect"
    return "is DEGRADED: usable, maybe slower" if cube.state == labels.DEGRADED else f"is {cube.state}"


def _holdings(occupancy: Occupancy, block_ids: set[str]) -> list[Holding]:
    fleet = occupancy.fleet
    held: dict[Holder, list[Host]] = {}
    for name, holder in occupancy.holders.items():
        if name in fleet.hosts and fleet.hosts[name].labels.get(labels.BLOCK) in block_ids:
            held.setdefault(holder, []).append(fleet.hosts[name])
    holdings = []
    for holder, hosts in held.items():
        uses = (occupancy.wired.get(host.name) for host in hosts)
        shapes = {use.slice.name: use.slice.spec.topology for use in uses if use and use.use != "idle"}
        blocks = sorted({fleet.block_name(host.labels[labels.BLOCK]) for host in hosts})
        chips = len(hosts) * CHIPS_PER_HOST
        holdings.append(
            Holding(holder.kind, holder.name, holder.namespace, chips, [*shapes.values()], blocks)
        )
    return sorted(holdings, key=lambda item: (-item.chips, item.name))
