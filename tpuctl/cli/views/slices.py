"""Slices as a table, and one Slice in full."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from tpuctl.cli.layout import fields, hanging, table
from tpuctl.cli.terminal import Line, Span, plain
from tpuctl.clock import age, format_duration, now

if TYPE_CHECKING:
    from tpuctl.slices.listing import SliceDetail, SliceRow
    from tpuctl.slices.timeline import Entry

_STATE_STYLES = {"ACTIVE": "green", "FAILED": "bold red", "SliceCreationFailed": "bold red"}
_USE_STYLES = {"idle": "cyan", "hand-made": "magenta"}
_MOST_PROBLEMS = 5
_DETAIL_INDENT = 21


def _state(row: SliceRow) -> Span:
    return (
        (f"{row.state} (stuck)", "bold red")
        if row.stuck
        else (row.state, _STATE_STYLES.get(row.state, "yellow"))
    )


def _cubes(row: SliceRow) -> str | None:
    return None if row.cubes is None else str(Fraction(row.cubes))


def slice_table(rows: Sequence[SliceRow], width: int | None) -> list[Line]:
    if not rows:
        return []
    headers = ("NAME", "TOPOLOGY", "STATE", "FOR?", "USE?", "JOB", "NAMESPACE?", "CUBES?")
    cells = [
        (
            row.name,
            row.topology,
            _state(row),
            age(row.state_since),
            (row.use, _USE_STYLES.get(row.use, "")),
            row.job,
            row.namespace,
            _cubes(row),
        )
        for row in rows
    ]
    return table(headers, cells, width)


def problem_lines(rows: Sequence[SliceRow], width: int | None) -> list[Line]:
    """The errors behind failed and stuck Slices, which a table has no room for."""
    troubled = [row for row in rows if row.message and (row.stuck or "fail" in row.state.lower())]
    return [
        line
        for row in troubled[:_MOST_PROBLEMS]
        for line in hanging(("! ", "bold red"), f"{row.name}: {row.message}", width)
    ]


def slice_detail(detail: SliceDetail, width: int | None) -> list[Line]:
    partitions = detail.partitions
    lines = fields(
        [
            ("Name", detail.name),
            ("Topology", detail.topology),
            ("Cubes", _cubes(detail)),
            ("State", f"{_state(detail)[0]} for {age(detail.state_since)}"),
            ("Message", detail.message),
            ("Use", f"idle for {age(detail.idle_since)}" if detail.idle_since else detail.use),
            ("Job", detail.job),
            ("Namespace", detail.namespace),
            ("Workload", detail.workload),
            ("Block", ", ".join(dict.fromkeys(item.block for item in partitions or () if item.block))),
            ("Overlaps", ", ".join(detail.overlaps)),
            ("Age", age(detail.created)),
            ("UID", detail.uid),
            ("Partitions", "\n".join(detail.partition_ids) if partitions is None else None),
        ],
        width,
    )
    if partitions:
        cells = [(item.sub_block, item.state, len(item.nodes), item.id, item.pool) for item in partitions]
        lines += ["", *table(("SUB-BLOCK", "STATE", "NODES", "PARTITION?", "POOL?"), cells, width)]
        for item in partitions:
            if item.problem:
                lines += hanging(("! ", "bold red"), f"{item.sub_block or item.id} {item.problem}", width)
    if detail.conditions:
        rows = [(item.type, item.status, item.reason, age(item.since)) for item in detail.conditions]
        lines += ["", *table(("CONDITION", "STATUS", "REASON", "FOR"), rows, width)]
    return lines


def _which(entry: Entry) -> str:
    """A job has one Workload, except that a LeaderWorkerSet has one for each group."""
    if entry.kind == "Workload" and (group := re.fullmatch(r"leaderworkerset-.*-(\d+)-\w{5}", entry.name)):
        return f" of group {group[1]}"
    return f" {entry.name}" if entry.kind == "Node" else ""


def timeline(entries: Sequence[Entry], width: int | None) -> list[Line]:
    """Fixed columns, since the lines of a live trace are printed one at a time."""
    lines: list[Line] = []
    for entry in entries:
        took = "" if entry.took_seconds is None else f"+{format_duration(entry.took_seconds)}"
        style = "bold red" if entry.problem else _STATE_STYLES.get(entry.event, "")
        time = entry.time.astimezone()
        day = "" if time.date() == now().astimezone().date() else f"{time:%b %d} "
        head: list[Span] = [
            (f"{day}{time:%H:%M:%S} {took:>7} ", "dim"),
            ("! " if entry.problem else "  ", style),
            (f"{entry.event.partition('DueTo')[0]:21} ", style),  # the detail gives the cause
            (entry.name if entry.kind == "Slice" else entry.kind.lower(), "bold"),
            (_which(entry), ""),
        ]
        if not entry.detail:
            lines.append(head)
        elif width is None or len(plain(head)) + 2 + len(entry.detail) <= width:
            lines.append([*head, (f": {' '.join(entry.detail.split())}", "")])
        else:
            lines += [head, *hanging((" " * _DETAIL_INDENT, ""), entry.detail, width)]
    return lines
