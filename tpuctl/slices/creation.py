"""Making a Slice by hand, for people with a scheduler of their own."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.room import find_room
from tpuctl.cluster.slices import Slice, SliceUse
from tpuctl.errors import AlreadyExists, NotFound, TimedOut, TpuctlError, UsageError
from tpuctl.kube import resources
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.reports import counted
from tpuctl.session import Session
from tpuctl.slices.capacity import find_block, read
from tpuctl.slices.listing import SliceRow, row_of
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, obstacle, place
from tpuctl.tpu.fleet import Fleet, Partition
from tpuctl.tpu.topology import Topology

_LONGEST_NAME = 49
_FORMATION_SECONDS = 10 * 60


@dataclass(frozen=True)
class NewSlice:
    name: str
    topology: Topology
    partitions: tuple[str, ...] = ()
    """Partition ids; for a super-slice also names of sub-blocks or pools."""
    block: str | None = None
    allow_degraded: bool = False

    def __post_init__(self) -> None:
        if len(self.name) > _LONGEST_NAME or not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", self.name):
            fix = f"Use up to {_LONGEST_NAME} lower-case letters, digits and hyphens, starting with a letter."
            raise UsageError(f"{self.name!r} cannot name a Slice.", fix=fix)
        if self.partitions and len(self.partitions) != self.topology.partitions:
            needed = counted(self.topology.partitions, "partition")
            message = f"{self.topology} takes {needed}, not {len(self.partitions)}."
            raise UsageError(message, fix="Leave out --partition to have them picked.")

    @property
    def request(self) -> Request:
        return Request(self.topology, healthy_only=not self.allow_degraded)


@dataclass(frozen=True)
class SlicePlan:
    manifest: Manifest
    partitions: list[Partition]
    fleet: Fleet
    exists: bool
    beside_kueue: bool


def plan_slice(session: Session, wanted: NewSlice) -> SlicePlan:
    reading = read(session)
    occupancy, whole = reading.occupancy, reading.occupancy.fleet
    if wanted.block:
        block = find_block(whole, wanted.block)
        fleet = Fleet(host for host in whole.hosts.values() if host.labels.get(labels.BLOCK) == block)
        occupancy = occupancy.narrowed(fleet)
    given = [_named(occupancy.fleet, wanted.topology, text) for text in wanted.partitions]
    existing = next((use.slice for use in occupancy.slices if use.slice.name == wanted.name), None)
    if existing:
        _require_same(existing, wanted, [partition.id for partition in given])
    elif given:
        _require_free(occupancy, wanted, given)
    partitions = [] if existing else given or _pick(occupancy, wanted)
    ids = existing.spec.partition_ids if existing else [partition.id for partition in partitions]
    spec = {"type": labels.TPU7X, "topology": str(wanted.topology), "partitionIds": list(ids)}
    manifest = resources.SLICE.manifest(wanted.name, labels=labels.MANAGED_LABELS, spec=spec)
    return SlicePlan(manifest, partitions, whole, bool(existing), bool(reading.flavors))


def _named(fleet: Fleet, topology: Topology, text: str) -> Partition:
    found = [
        item
        for item in fleet.partitions(topology.partition).values()
        if text == item.id
        or (not topology.is_sub_slice and text in (item.sub_block, item.cube_name, item.pool))
    ]
    if not found:
        fix = f"Its id is the value of the node label {labels.partition_id(topology.partition)}."
        raise NotFound(f"There is no {topology.partition} partition {text!r}.", fix=fix)
    if len(found) > 1:
        raise UsageError(f"{text!r} names a cube in several blocks.", fix="Pass --block too.")
    return found[0]


def _require_same(existing: Slice, wanted: NewSlice, ids: list[str]) -> None:
    """A rerun finds its own Slice; any other of that name is left alone."""
    ours = labels.MANAGED in existing.metadata.labels and not existing.metadata.deletion_timestamp
    same_place = not ids or set(ids) == set(existing.spec.partition_ids)
    if not (ours and same_place and existing.spec.topology == str(wanted.topology)):
        message = f"Another Slice {existing.name} exists ({existing.spec.topology}, {existing.state})."
        raise AlreadyExists(message, fix="Choose another name, or delete that one first.")


def _require_free(occupancy: Occupancy, wanted: NewSlice, given: list[Partition]) -> None:
    if len(set(given)) < len(given):
        raise UsageError("A partition is given twice.", fix="Give each once.")
    if len({partition.block for partition in given}) > 1:
        raise UsageError("The partitions lie in several blocks.", fix="A Slice takes them from one block.")
    fix = "`tpuctl capacity --cubes` shows what is free. Leave out --partition to have them picked."
    for text, partition in zip(wanted.partitions, given, strict=True):
        if found := obstacle(partition, wanted.request):
            raise TpuctlError(f"Partition {text} {found}.", fix=fix)
        for host in partition.hosts:
            if use := occupancy.wired.get(host.name):
                raise TpuctlError(f"Partition {text} overlaps Slice {use.slice.name} ({use.use}).", fix=fix)
            if holder := occupancy.holders.get(host.name):
                raise TpuctlError(f"Partition {text} overlaps the nodes of job {holder}.", fix=fix)


def _pick(occupancy: Occupancy, wanted: NewSlice) -> list[Partition]:
    """Kueue's controller clears idle Slices out of its own way, but nothing does that for this one."""
    if placed := place(occupancy.fleet, wanted.request, occupancy.holders.keys() | occupancy.wired):
        return placed[0]
    room = find_room(occupancy, wanted.request)
    if room.fits:
        message = f"The only room for {wanted.topology} is under idle Slices."
        raise TpuctlError(message, fix="Delete them with `tpuctl slices prune`, then try again.")
    raise TpuctlError(room.summary, fix="`tpuctl capacity` shows the fleet.")


def create_slice(session: Session, plan: SlicePlan, *, wait: bool) -> SliceRow:
    kube, name = session.kube, plan.manifest["metadata"]["name"]
    if not plan.exists:
        with suppress(AlreadyExists):  # judged below: it may be a retry's own
            kube.create(plan.manifest)
    with Watcher(kube) as watcher:
        slices = watcher.follow(resources.SLICE, into=Slice)
        for step, _ in enumerate(watcher.changes(session.deadline.or_default(_FORMATION_SECONDS))):
            own = slices.get(name)
            if not own or own.metadata.deletion_timestamp:
                raise TpuctlError(f"Slice {name} was deleted while it formed.", fix="Create it again.")
            if step == 0 and not plan.exists:
                _yield_to_rivals(session, plan, own, slices.items)
            if own.failed:
                fix = f"It does not heal: run `tpuctl slices delete {name}`, then create it again."
                raise TpuctlError(f"Slice {name} is {own.state}.", detail=own.message, fix=fix)
            if own.active or not wait:
                return row_of(SliceUse(own, "hand-made"))
            state = own.state
            session.reporter.status(f"Slice {name} is {state}")
    fix = f"It goes on forming: follow it with `tpuctl slices trace {name}`."
    raise TimedOut(f"Timed out: Slice {name} is still {state}.", fix=fix)


def _yield_to_rivals(session: Session, plan: SlicePlan, own: Slice, slices: Iterable[Slice]) -> None:
    """No server checks for overlaps, so look again now that ours is visible to others."""
    spec = plan.manifest["spec"]
    if labels.MANAGED not in own.metadata.labels or list(own.spec.partition_ids) != spec["partitionIds"]:
        raise AlreadyExists(f"Someone else has just made a Slice {own.name}.", fix="Choose another name.")
    nodes = {host.name for host in own.hosts(plan.fleet)}
    for other in slices:
        if other is not own and any(host.name in nodes for host in other.hosts(plan.fleet)):
            session.kube.delete(resources.SLICE, own.name, uid=own.metadata.uid)
            message = f"Slice {other.name} took the same nodes meanwhile, so {own.name} was withdrawn."
            raise TpuctlError(message, fix="Run the command again once it is gone.")
