"""Maintenance events, whom each would hit, and starting one early."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import msgspec

from tpuctl.cloud import reservations as api
from tpuctl.cloud.reservations import Block, GroupMaintenance, UpcomingMaintenance
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden, NotFound, TpuctlError, Unreachable, UsageError
from tpuctl.provision.hardware.reservations import Cube, Layout, read_layout, resolve
from tpuctl.provision.teardown.tenants import read_all_use
from tpuctl.reports import Action
from tpuctl.session import Session
from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Host

Level = Literal["block", "sub-block", "node"]

_SCOPES = {"all": "ALL", "running": "RUNNING_VMS", "unused": "UNUSED_CAPACITY"}


class Event(msgspec.Struct):
    level: Level
    name: str
    reservation: str | None
    status: str
    type: str | None
    reasons: tuple[str, ...]
    window_start: str | None
    window_end: str | None
    can_start: bool | None
    """None when only a node's label tells of the event."""
    hosts: int
    jobs: list[str] | None = None
    slices: list[str] | None = None
    """Both are None when the cluster could not be read."""


class Start(msgspec.Struct):
    action: Action
    event: Event
    nodes: int
    hosts_elsewhere: int
    """In use, but not as nodes of this cluster: what runs there cannot be shown."""


@dataclass(frozen=True)
class StartRequest:
    block: str | None = None
    sub_block: str | None = None
    node: str | None = None
    scope: str = "all"

    def __post_init__(self) -> None:
        if bool(self.node) == bool(self.block or self.sub_block):
            raise UsageError("Say where to start maintenance.", fix="Pass --block, --sub-block or --node.")
        if self.scope != "all" and (self.node or self.sub_block):
            raise UsageError("Only a whole block has a --scope.", fix="Leave it out.")


def _event(level: Level, name: str, reservation: str | None, due: UpcomingMaintenance, hosts: int) -> Event:
    return Event(
        level,
        name,
        reservation,
        due.maintenance_status,
        due.type or None,
        due.maintenance_reasons,
        due.window_start_time or None,
        due.window_end_time or None,
        due.can_reschedule and due.maintenance_status == "PENDING",
        hosts,
    )


def _group_event(level: Level, name: str, layout: Layout, group: GroupMaintenance) -> Event:
    due = group.upcoming_group_maintenance or UpcomingMaintenance()
    due = msgspec.structs.replace(due, maintenance_status=group.status or "")
    return _event(level, name, layout.reservation.name, due, group.hosts)


def _due_in(layout: Layout, block: Block) -> list[Cube]:
    """The sub-blocks that a block's event is about: all of them, unless some account for all its hosts."""
    cubes = layout.select([block.name])
    due = [cube for cube in cubes if cube.sub_block.maintenance.status]
    accounted = sum(cube.sub_block.maintenance.hosts for cube in due)
    return due if 0 < block.maintenance.hosts <= accounted else cubes


def _labelled_event(host: Host) -> Event:
    seconds = host.labels.get(labels.MAINTENANCE_TIME, "")
    known = seconds.isdecimal() and len(seconds) <= 10
    due = UpcomingMaintenance(
        maintenance_status="ONGOING" if labels.MAINTENANCE_ACTIVE in host.labels else "PENDING",
        window_start_time=f"{datetime.fromtimestamp(int(seconds), UTC):%FT%T}Z" if known else "",
    )
    event = _event("node", host.name, host.labels.get(labels.RESERVATION_NAME), due, 1)
    return msgspec.structs.replace(event, can_start=None)


def _hosts_on(occupancy: Occupancy | None, cubes: Iterable[Cube]) -> list[Host]:
    places = {(cube.block.name, cube.sub_block.name) for cube in cubes}
    hashes = {cube.sub_block.physical_topology.sub_block for cube in cubes}
    return [
        host
        for host in (occupancy.fleet.hosts.values() if occupancy else ())
        if host.labels.get(labels.SUB_BLOCK) in hashes
        or (host.labels.get(labels.BLOCK_NAME), host.labels.get(labels.SUB_BLOCK_NAME)) in places
    ]


def _with_victims(event: Event, occupancy: Occupancy | None, hosts: Iterable[Host]) -> Event:
    if occupancy:
        names = [host.name for host in hosts]
        holders = filter(None, map(occupancy.holders.get, names))
        event.jobs = sorted({f"{holder.namespace}/{holder.name}" for holder in holders if holder.namespace})
        event.slices = sorted({use.slice.name for use in map(occupancy.wired.get, names) if use})
    return event


def _read_cluster(session: Session) -> Occupancy:
    session.connect_gke()
    return read_all_use(session.kube)


def list_events(session: Session, block: str | None, sub_block: str | None, node: str | None) -> list[Event]:
    """A node has a line of its own only when its sub-block has none."""
    reading = start(_read_cluster, session) if session.is_gke else None
    layout = read_layout(session)
    try:
        occupancy = reading.result() if reading else None
    except (Forbidden, NotFound, Unreachable) as error:
        session.reporter.warn(f"Jobs, Slices and nodes are unknown. {error.message}")
        occupancy = None
    if node:
        host = _node(occupancy or _read_cluster(session), node)
        event = _node_event(session, layout, host)
        return [_with_victims(event, occupancy, [host])] if event.status else []
    cubes = layout.select([block] if block else [], [sub_block] if sub_block else [])
    events = []
    for group in dict.fromkeys(
        cube.block for cube in cubes if cube.block.maintenance.status and not sub_block
    ):
        event = _group_event("block", group.name, layout, group.maintenance)
        events.append(_with_victims(event, occupancy, _hosts_on(occupancy, _due_in(layout, group))))
    for cube in cubes:
        if cube.sub_block.maintenance.status:
            event = _group_event("sub-block", cube.sub_block.name, layout, cube.sub_block.maintenance)
            events.append(_with_victims(event, occupancy, _hosts_on(occupancy, [cube])))
    for host in _hosts_on(occupancy, [cube for cube in cubes if not cube.sub_block.maintenance.status]):
        if host.labels.keys() & {labels.MAINTENANCE_TIME, labels.MAINTENANCE_ACTIVE}:
            events.append(_with_victims(_labelled_event(host), occupancy, [host]))
    return events


def _node(occupancy: Occupancy, name: str) -> Host:
    if name not in occupancy.fleet.hosts:
        raise NotFound(
            f"The cluster has no TPU7x node {name!r}.", fix="See `tpuctl reservations maintenance`."
        )
    return occupancy.fleet.hosts[name]


def _zone_of(host: Host, layout: Layout) -> str:
    return host.labels.get(labels.ZONE) or layout.reservation.zone


def _node_event(session: Session, layout: Layout, host: Host) -> Event:
    due = api.node_maintenance(session.google, session.project, _zone_of(host, layout), host.name)
    return _event(
        "node", host.name, host.labels.get(labels.RESERVATION_NAME), due or UpcomingMaintenance(), 1
    )


def plan_start(session: Session, request: StartRequest) -> tuple[Start, Callable[[], None]]:
    """What starting would hit, and the call that starts it. A cluster that cannot be read stops it."""
    reading = start(_read_cluster, session)
    layout, occupancy = read_layout(session), reading.result()
    google, reservation = session.google, layout.reservation
    if request.node:
        hosts, in_use = [_node(occupancy, request.node)], 1
        event = _node_event(session, layout, hosts[0])
        zone = _zone_of(hosts[0], layout)
        begin = partial(api.start_node_maintenance, google, session.project, zone, request.node)
    elif request.sub_block:
        [cube] = layout.select([request.block] if request.block else [], [request.sub_block])
        hosts, in_use = _hosts_on(occupancy, [cube]), cube.sub_block.hosts_in_use
        event = _group_event("sub-block", cube.sub_block.name, layout, cube.sub_block.maintenance)
        begin = partial(api.start_sub_block_maintenance, google, reservation, cube.block.name, event.name)
    else:
        blocks = {block.name: block for block in layout.blocks}
        block = blocks[resolve("block", request.block or "", blocks)]
        cubes = [] if request.scope == "unused" else _due_in(layout, block)
        hosts, in_use = _hosts_on(occupancy, cubes), sum(cube.sub_block.hosts_in_use for cube in cubes)
        event = _group_event("block", block.name, layout, block.maintenance)
        begin = partial(api.start_block_maintenance, google, reservation, block.name, _SCOPES[request.scope])
    event = _with_victims(event, occupancy, hosts)
    return Start(_action_for(event), event, len(hosts), max(0, in_use - len(hosts))), begin


def _action_for(event: Event) -> Action:
    if not event.status:
        message = f"No maintenance is pending on {event.level} {event.name}."
        raise NotFound(message, fix="See `tpuctl reservations maintenance`.")
    if event.status == "ONGOING":
        return "unchanged"
    if not event.can_start:
        message = f"Google does not allow the maintenance of {event.level} {event.name} to start early."
        raise TpuctlError(message, fix=f"It is due at {event.window_start}." if event.window_start else "")
    return "configured"
