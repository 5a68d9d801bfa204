"""The map of the fleet. Every state has a glyph of its own, so colour only repeats what the shape says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tpuctl.cli.layout import hanging, table
from tpuctl.cli.terminal import Line, Span
from tpuctl.reports import counted, listed

if TYPE_CHECKING:
    from tpuctl.cluster.room import Room
    from tpuctl.slices.overview import Block, Chips, Cube, CubeState, Holding, Overview

_LOOKS: dict[CubeState, tuple[str, str, str]] = {
    "in-use": ("■", "blue", "in use"),
    "partly-used": ("◧", "cyan", "partly used"),
    "idle-slice": ("□", "green", "idle slice"),
    "free": ("·", "bold green", "free"),
    "degraded": ("~", "yellow", "degraded"),
    "unhealthy": ("x", "bold red", "unhealthy"),
    "incomplete": ("?", "red", "incomplete"),
    "maintenance": ("m", "magenta", "maintenance"),
}
_GROUP = 8
_ROW = 3 * _GROUP
_LEGEND_COLUMNS = 4
_LEGEND_WIDTH = 17
_BAR = 24
_MOST_ROWS = 8
_VERDICTS = {
    "fits-now": ("Fits now. ", "bold green"),
    "fits-once-others-end": ("Not now. ", "bold yellow"),
    "never-fits": ("Does not fit. ", "bold red"),
}


def fleet_map(overview: Overview, width: int | None) -> list[Line]:
    if not overview.blocks:
        return ["No TPU7x cubes. `tpuctl setup` creates the node pools.", *_footnotes(overview, width)]
    sections = [
        *(_block_lines(block, width) for block in overview.blocks),
        _legend(overview),
        _totals(overview.chips),
        _attention(overview, width),
        _holders(overview.holders, width),
        _footnotes(overview, width),
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def _glyph(cube: Cube) -> Span:
    glyph, style, _ = _LOOKS[cube.state]
    return glyph, style


def _block_lines(block: Block, width: int | None) -> list[Line]:
    fit = f"largest fit now {block.largest_fit}" if block.largest_fit else "nothing fits now"
    lines = hanging((f"{block.name}  ", "bold"), f"{counted(len(block.cubes), 'cube')}, {fit}", width)
    numbered = _numbered(block.cubes)
    first = min(1, *numbered)
    for start in range(first, max(numbered) + 1, _ROW):
        present = [number for number in range(start, start + _ROW) if number in numbered]
        if not present:
            continue
        row: list[Span] = [(f"{start:5}", "dim")]
        for number in range(start, present[-1] + 1):
            gap = " " if (number - start) % _GROUP else "   "
            row += [(gap, ""), _glyph(numbered[number]) if number in numbered else (" ", "")]
        lines.append(row)
    return lines


def _numbered(cubes: Sequence[Cube]) -> dict[int, Cube]:
    """By the number in their sub-blocks' names, so that one without nodes leaves a gap; else in order."""
    matches = ((re.search(r"subblock-0*(\d{1,3})$", cube.sub_block), cube) for cube in cubes)
    numbered = {int(match[1]): cube for match, cube in matches if match}
    return numbered if len(numbered) == len(cubes) else dict(enumerate(cubes, 1))


def _legend(overview: Overview) -> list[Line]:
    counts = overview.cubes
    entries = [
        [(glyph, style), (f" {counts[state]:,} {word}".ljust(_LEGEND_WIDTH), "" if counts[state] else "dim")]
        for state, (glyph, style, word) in _LOOKS.items()
    ]
    lines: list[Line] = []
    for start in range(0, len(entries), _LEGEND_COLUMNS):
        *spans, (text, style) = (span for entry in entries[start : start + _LEGEND_COLUMNS] for span in entry)
        lines.append([("  ", ""), *spans, (text.rstrip(), style)])
    return lines


def _totals(chips: Chips) -> list[Line]:
    rows = (
        ("in use", chips.in_use, "blue", ""),
        ("free", chips.free, "green", "in whole cubes"),
        ("stranded", chips.stranded, "cyan", "only sub-slices can use them"),
        ("unusable", chips.unusable, "red", ""),
    )
    digits = len(f"{chips.total:,}")
    lines: list[Line] = [[(counted(chips.total, "chip"), "bold")]]
    for word, count, style, note in rows:
        share = count / chips.total
        bar = "━" * max(bool(count), round(share * _BAR))
        row = [(f"  {word:9}{count:{digits},} {share:4.0%}", "" if count else "dim")]
        row += [(f"  {bar}", style)] if count else []
        lines.append([*row, (f" {note}", "dim")] if count and note else row)
    return lines


def _trouble(cube: Cube) -> str:
    at = None if cube.state == "maintenance" else cube.maintenance_at
    due = f"maintenance due {at:%Y-%m-%d %H:%M} UTC" if at else None
    return "; ".join(filter(None, (cube.problem, due)))


def _attention(overview: Overview, width: int | None) -> list[Line]:
    troubled = [cube for block in overview.blocks for cube in block.cubes if _trouble(cube)]
    troubled.sort(key=lambda cube: (not cube.chips.unusable, not cube.problem))
    lines: list[Line] = [[("Needs attention", "bold")]] if troubled else []
    for cube in troubled[:_MOST_ROWS]:
        name = cube.sub_block if len(overview.blocks) > 1 else cube.name
        users = f"; held by {listed(map(str, cube.holders), 2)}" if cube.holders else ""
        glyph, style = _glyph(cube)
        lines += hanging((f"  {glyph} ", style), f"{name}  {_trouble(cube)}{users}", width)
    if len(troubled) > _MOST_ROWS:
        lines.append([(f"  and {len(troubled) - _MOST_ROWS} more: see --cubes", "dim")])
    return lines


def _shapes(holding: Holding) -> str | None:
    counts = Counter(holding.topologies).items()
    return ", ".join(shape if count == 1 else f"{count} x {shape}" for shape, count in counts) or None


def _holders(holdings: Sequence[Holding], width: int | None) -> list[Line]:
    if not holdings:
        return []
    rows = [
        (
            item.name if item.namespace else f"{item.kind} {item.name}",
            item.namespace,
            f"{item.chips:,}",
            _shapes(item),
            listed(item.blocks, 2),
        )
        for item in holdings[:_MOST_ROWS]
    ]
    lines = table(("HELD BY", "NAMESPACE", "CHIPS", "SLICES", "BLOCK?"), rows, width)
    if rest := holdings[_MOST_ROWS:]:
        chips = counted(sum(item.chips for item in rest), "chip")
        lines.append([(f"and {len(rest)} more with {chips}: see --cubes", "dim")])
    return lines


def _footnotes(overview: Overview, width: int | None) -> list[Line]:
    if not overview.other_nodes:
        return []
    nodes = f"{counted(len(overview.other_nodes), 'TPU7x node')} without a block or cube label"
    return hanging(("Not drawn: ", "yellow"), f"{nodes} ({listed(overview.other_nodes, 3)}).", width)


def cube_table(overview: Overview, width: int | None) -> list[Line]:
    def rows(block: Block) -> Iterator[tuple[str | Span | None, ...]]:
        for cube in block.cubes:
            glyph, style, word = _LOOKS[cube.state]
            users = listed(map(str, cube.holders), 3)
            yield cube.name, (f"{glyph} {word}", style), users or None, _trouble(cube), cube.pool, cube.id

    lines: list[Line] = []
    for block in overview.blocks:
        headers = ("CUBE", "STATE", "HELD BY", "PROBLEM", "POOL?", "ID?")
        lines += ["", [(block.name, "bold")], *table(headers, rows(block), width)]
    return lines[1:] or fleet_map(overview, width)


def room_lines(room: Room, width: int | None) -> list[Line]:
    lines = hanging(_VERDICTS[room.verdict], room.summary, width)
    if not room.fits and room.verdict_across_blocks != room.verdict:
        when = "now" if room.verdict_across_blocks == "fits-now" else "once others end"
        lines += hanging(("", ""), f"With --across-blocks it fits {when}.", width)
    if room.placement:
        places = [
            (index, item.block, listed((name.removeprefix(f"{item.block}-") for name in item.sub_blocks), 4))
            for index, item in enumerate(room.placement[: 2 * _MOST_ROWS])
        ]
        lines += ["", *table(("REPLICA", "BLOCK", "COULD GO ON"), places, width)]
        if len(room.placement) > len(places):
            lines.append([(f"and {len(room.placement) - len(places)} more", "dim")])
    elif room.blocks:
        counts = [(block.name, block.free, block.busy, len(block.unusable)) for block in room.blocks]
        lines += ["", *table(("BLOCK", "FREE", "BUSY", "UNUSABLE"), counts, width)]
    return lines
