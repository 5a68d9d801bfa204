"""Jobs as a table, one job in full, and log lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpuctl.cli.layout import fields, table
from tpuctl.cli.terminal import Line, Span
from tpuctl.clock import age
from tpuctl.reports import listed
from tpuctl.text import printable

if TYPE_CHECKING:
    from tpuctl.jobs.describe import JobDetail
    from tpuctl.jobs.diagnosis.why import Diagnosis
    from tpuctl.jobs.listing import JobRow
    from tpuctl.jobs.logs.reader import LogLine

_STATE_STYLES = {"running": "green", "succeeded": "dim", "failed": "bold red", "suspended": "magenta"}


def _state(state: str) -> Span:
    return state, _STATE_STYLES.get(state, "yellow")


def job_table(rows: Sequence[JobRow], width: int | None, *, namespaces: bool) -> list[Line]:
    if not rows:
        return []
    headers = (
        "NAMESPACE",
        "NAME",
        "STATE",
        "TOPOLOGY",
        "REPLICAS?",
        "AGE?",
        "QUEUE?",
        "KIND?",
        "RESTARTS?",
        "PRIORITY?",
    )
    cells = [
        (
            row.namespace,
            row.name,
            _state(row.state),
            row.topology,
            row.replicas,
            age(row.created_at),
            row.queue,
            row.kind,
            row.restarts,
            row.priority,
        )
        for row in rows
    ]
    first = 0 if namespaces else 1
    return table(headers[first:], [row[first:] for row in cells], width)


def _unknown(names: list[str]) -> str:
    return ", ".join(names).replace("_", " ") + " (you may not read them)" if names else ""


def diagnosis_lines(found: Diagnosis, width: int | None) -> list[Line]:
    pairs = (
        (
            "Job",
            f"{found.name} is {found.state}"
            if found.state not in ("succeeded", "failed")
            else f"{found.name} {found.state}",
        ),
        ("Cause", found.cause),
        ("Why", found.summary),
        ("Fix", found.fix),
        ("Unknown", _unknown(found.unknown)),
    )
    return fields(pairs, width)


def job_detail(job: JobDetail, width: int | None) -> list[Line]:
    pods = (
        "unknown" if job.pods is None else ", ".join(f"{count} {phase}" for phase, count in job.pods.items())
    )
    pairs = (
        ("Name", job.name),
        ("Namespace", job.namespace),
        ("Kind", job.kind),
        ("State", job.state),
        ("Cause", "" if job.cause == "none" else job.cause),
        ("Why", job.summary),
        ("Fix", job.fix),
        ("Queue", job.queue),
        ("Priority", job.priority),
        ("Chips", job.chips),
        ("Workloads", listed(job.workloads)),
        ("Pods", pods or "none"),
        ("Restarts", job.restarts or None),
        ("Evictions", job.evictions or None),
        ("Unhealthy", listed(job.unhealthy_nodes)),
        ("Unknown", _unknown(job.unknown)),
    )
    groups = [
        (item.name, item.topology, item.replicas, item.pods_per_replica, item.image) for item in job.groups
    ]
    lines = [
        *fields(pairs, width),
        "",
        *table(("GROUP", "TOPOLOGY", "REPLICAS", "PODS EACH", "IMAGE"), groups, width),
    ]
    if job.slices:
        slices = [(item.name, item.topology, item.state, item.message or None) for item in job.slices]
        lines += ["", *table(("SLICE", "TOPOLOGY", "STATE", "MESSAGE?"), slices, width)]
    moments = [
        (
            age(item.time),
            item.kind,
            item.reason + (f" (x{item.count})" if item.count > 1 else ""),
            item.message,
        )
        for item in job.timeline
    ]
    return [*lines, "", *table(("AGO", "FROM", "EVENT", "MESSAGE"), moments, width)]


def log_text(lines: Sequence[LogLine], *, prefix: bool, containers: bool, timestamps: bool) -> str:
    def text(line: LogLine) -> str:
        source = f"[{line.pod}{f'/{line.container}' if containers else ''}] " if prefix else ""
        return f"{source}{f'{line.time} ' if timestamps and line.time else ''}{line.text}\n"

    return printable("".join(map(text, lines)))
