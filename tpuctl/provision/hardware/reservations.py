"""Finding the reservation to work on, and reading its blocks and sub-blocks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from tpuctl.cloud import reservations as api
from tpuctl.cloud.pools import Target
from tpuctl.cloud.records import region_of
from tpuctl.cloud.reservations import Block, Reservation, SubBlock
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import NotFound, UsageError
from tpuctl.reports import listed
from tpuctl.session import Session

_REFERENCE = re.compile(r"(projects/[a-z0-9][-a-z0-9.:]*/reservations/)?[a-z0-9][-a-z0-9]*")


class Cube(NamedTuple):
    """A sub-block, and the block that it is in."""

    block: Block
    sub_block: SubBlock


@dataclass(frozen=True)
class Layout:
    reservation: Reservation
    blocks: list[Block]
    cubes: list[Cube]

    def select(self, blocks: Sequence[str] = (), sub_blocks: Sequence[str] = ()) -> list[Cube]:
        """The named sub-blocks of the named blocks. Naming none means all."""
        block_names = {resolve("block", text, (block.name for block in self.blocks)) for text in blocks}
        cubes = [cube for cube in self.cubes if not blocks or cube.block.name in block_names]
        names = {resolve("sub-block", text, (cube.sub_block.name for cube in cubes)) for text in sub_blocks}
        return [cube for cube in cubes if not sub_blocks or cube.sub_block.name in names]


def number_of(name: str) -> int | None:
    """7 for `...-subblock-0007`."""
    digits = re.search(r"-(\d{1,9})$", name)
    return int(digits[1]) if digits else None


def resolve(noun: str, text: str, names: Iterable[str]) -> str:
    """The name that is `text`, or else ends in it: `subblock-0007`, `0007` or `7`."""
    known = list(names)
    found = [name for name in known if name == text] or [
        name for name in known if name.endswith(f"-{text}") or text == str(number_of(name))
    ]
    if not found:
        choices = listed(get_close_matches(text, known) or known, 3)
        raise NotFound(f"There is no {noun} {text!r}.", fix=f"Use one such as: {choices}." if known else "")
    if len(found) > 1:
        fix = "Give its whole name, or pass --block too."
        raise UsageError(f"{text!r} could be the {noun} {listed(found, 3)}.", fix=fix)
    return found[0]


def _wanted(session: Session) -> Target:
    settings = session.settings
    if settings.reservation and not _REFERENCE.fullmatch(settings.reservation):
        fix = "Write it as NAME, or projects/OWNER/reservations/NAME for a shared one."
        raise UsageError(f"{settings.reservation!r} is not a reservation.", fix=fix)
    named = Target.parse(settings.reservation or "")
    return Target(named.project or settings.reservation_project or session.project, named.reservation)


def visible_reservations(session: Session, place: str = "") -> list[Reservation]:
    found = api.list_reservations(session.google, _wanted(session).project, session.settings.zone or place)
    return sorted(found, key=lambda item: (item.zone, item.name))


def find_reservation(session: Session) -> Reservation:
    """The one that the settings name, or else the only TPU7x reservation in the cluster's region."""
    wanted = _wanted(session)
    region = region_of(session.cluster_ref.location) if session.is_gke else ""
    where = " in ".join(filter(None, (f"project {wanted.project}", session.settings.zone or region)))
    visible = visible_reservations(session, region)
    tpus = [item for item in visible if item.is_tpu7x]
    if wanted.reservation:
        found = [item for item in visible if item.name == wanted.reservation]
    else:
        found = [item for item in tpus if item.all_capacity] or tpus
    if len(found) > 1:
        names = listed(f"{item.name} ({item.zone})" for item in found)
        option = "--zone" if wanted.reservation else "--reservation"
        raise UsageError(f"Several reservations of {where} match: {names}.", fix=f"Choose with {option}.")
    if not found:
        what = f"reservation {wanted.reservation}" if wanted.reservation else "TPU7x reservation"
        fix = f"Use one of: {listed(item.name for item in tpus)}. " if tpus else ""
        fix += "For a shared reservation, name its owner with --reservation-project."
        raise NotFound(f"There is no {what} in {where}.", fix=fix)
    return found[0]


def read_layout(session: Session, reservation: Reservation | None = None) -> Layout:
    google, chosen = session.google, reservation or find_reservation(session)
    blocks = sorted(api.list_blocks(google, chosen), key=lambda block: block.name)
    each = map_concurrently(lambda block: api.list_sub_blocks(google, chosen, block.name), blocks)
    cubes = [Cube(block, item) for block, items in zip(blocks, each, strict=True) for item in items]
    return Layout(chosen, blocks, sorted(cubes, key=lambda cube: (cube.block.name, cube.sub_block.name)))
