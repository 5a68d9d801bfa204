"""Reading the fleet, once or live, and answering questions about it."""

from collections.abc import Iterator
from typing import NamedTuple

from tpuctl.cluster.nodes import TPU_NODES, Node, fleet_of, read_fleet
from tpuctl.cluster.occupancy import Occupancy, visible_workloads
from tpuctl.cluster.queues import Flavor, KueueTopology
from tpuctl.cluster.room import Room, find_room
from tpuctl.cluster.slices import Slice
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden, NotFound
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.watch import Watcher
from tpuctl.reports import listed
from tpuctl.session import Session
from tpuctl.slices.overview import Overview, overview_of
from tpuctl.slices.visibility import follow_workloads
from tpuctl.tpu import labels
from tpuctl.tpu.fit import PLAIN_RULES, Request
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.topology import CUBE


class Reading(NamedTuple):
    """The fleet at one moment."""

    occupancy: Occupancy
    flavors: list[tuple[Flavor, frozenset[str]]]
    """Kueue's flavors that place by cube, each with the levels of its Topology."""

    def as_queued(self, request: Request) -> Request:
        """The request with what Kueue adds. A node counts if any flavor can see it."""
        if not self.flavors:
            return request
        tolerations = [item for flavor, _ in self.flavors for item in flavor.spec.tolerations]
        return request._replace(
            rules=PLAIN_RULES._replace(tolerations=(*PLAIN_RULES.tolerations, *tolerations)),
            levels=frozenset.intersection(*(levels for _, levels in self.flavors)),
        )

    def overview(self, block: str | None) -> Overview:
        fleet = self.occupancy.fleet
        blocks = [find_block(fleet, block)] if block else fleet.blocks
        return overview_of(self.occupancy, self.as_queued(Request(CUBE)), blocks)

    def room(self, request: Request) -> Room:
        return find_room(self.occupancy, self.as_queued(request))

    def caveats(self, request: Request | None) -> Iterator[str]:
        """Why a job may not start although there seems to be room."""
        if self.occupancy.fleet.hosts and not self.occupancy.complete:
            yield "Not every Workload can be read, so a job without a Slice may hold nodes shown as free."
        if not request:
            return
        level = labels.partition_id(request.topology.partition)
        if self.flavors and not any(level in levels for _, levels in self.flavors):
            yield f"No Kueue Topology has the level {level}, so no queue can admit a {request.topology}."
        made = listed((use.slice.name for use in self.occupancy.slices if use.use == "hand-made"), 3)
        if self.flavors and made:
            yield f"Kueue does not see hand-made Slices ({made}) and may place a job on their nodes."


def find_block(fleet: Fleet, name: str) -> str:
    """A block's id, from that id, its name, or the end of its name (`block-0001`)."""
    found = [id_ for id_ in fleet.blocks if name == id_ or f"-{fleet.block_name(id_)}".endswith(f"-{name}")]
    if len(found) != 1:
        known = listed(map(fleet.block_name, fleet.blocks), 10) or "none"
        raise NotFound(f"{name!r} names no single block of this cluster.", fix=f"Its blocks: {known}.")
    return found[0]


def _slicing_flavors(kube: Kube) -> list[tuple[Flavor, frozenset[str]]]:
    flavors = start(kube.list_if_allowed, resources.RESOURCE_FLAVOR, into=Flavor)
    levels = {
        topology.name: frozenset(level.node_label for level in topology.spec.levels)
        for topology in kube.list_if_allowed(resources.TOPOLOGY, into=KueueTopology) or ()
    }
    pairs = (
        (flavor, levels.get(flavor.spec.topology_name, frozenset())) for flavor in flavors.result() or ()
    )
    return [(flavor, its_levels) for flavor, its_levels in pairs if labels.partition_id(CUBE) in its_levels]


def read(session: Session) -> Reading:
    """Where other namespaces' Workloads are hidden, their Slices still show which nodes they hold."""
    kube = session.kube
    flavors, workloads = start(_slicing_flavors, kube), start(visible_workloads, kube, session.namespace)
    slices = start(kube.list_if_installed, resources.SLICE, into=Slice)
    fleet, (visible, complete) = read_fleet(kube), workloads.result()
    return Reading(Occupancy(fleet, visible, slices.result(), complete=complete), flavors.result())


def follow(session: Session) -> Iterator[Reading]:
    """A reading after each change."""
    kube = session.kube
    with Watcher(kube) as watcher:
        nodes = watcher.follow(resources.NODE, into=Node, labels=TPU_NODES)
        slices = watcher.follow(resources.SLICE, into=Slice, optional=True)
        workloads, complete = follow_workloads(session, watcher)
        flavors = _slicing_flavors(kube)
        for step, events in enumerate(watcher.changes(session.deadline)):
            if not slices.known:
                message = f"Not allowed to list Slices on cluster {kube.target}."
                raise Forbidden(message, fix="docs/capacity.md lists the rights this needs.")
            # Most events are heartbeats, which change nothing that is decoded.
            if step == 0 or any(event.before != event.after for event in events):
                occupancy = Occupancy(fleet_of(nodes.items), workloads.items, slices.items, complete=complete)
                yield Reading(occupancy, flavors)
