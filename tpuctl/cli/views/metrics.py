"""Both sources of slice metrics, one under the other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tpuctl.cli.layout import fields, hanging, table
from tpuctl.cli.terminal import Line
from tpuctl.clock import format_duration
from tpuctl.tpu.topology import CUBE

if TYPE_CHECKING:
    from tpuctl.slices.metrics.cloud import CloudMetrics, StateCount
    from tpuctl.slices.metrics.controller import ControllerMetrics
    from tpuctl.slices.metrics.report import Metrics, Missing
    from tpuctl.slices.metrics.timings import Timing


def metric_lines(report: Metrics, width: int | None) -> list[Line]:
    cloud, controller = report.cloud_monitoring, report.controller
    return [
        *(
            _cloud(cloud, width)
            if cloud
            else _missing("Cloud Monitoring", report.missing["cloud_monitoring"], width)
        ),
        "",
        *(
            _controller(controller, width)
            if controller
            else _missing("Kueue slice controller", report.missing["controller"], width)
        ),
    ]


def _missing(title: str, missing: Missing, width: int | None) -> list[Line]:
    heading = [(title, "bold"), (": missing", "yellow")]
    return [heading, *hanging(("", ""), f"{missing.reason} {missing.fix}".strip(), width)]


def _cloud(metrics: CloudMetrics, width: int | None) -> list[Line]:
    cubes = [item for item in metrics.partitions if item.topology == str(CUBE)]
    parts = [item for item in metrics.partitions if item not in cubes]
    timings = {f"formation, {state}": timing for state, timing in metrics.formation.items()}
    window = format_duration(metrics.window_seconds)
    counts = [
        ("Slices", _states(metrics.slices)),
        ("Cubes", _states(cubes)),
        ("Smaller partitions", _states(parts)),
        ("No data", ", ".join(name.partition("accelerator/")[2] for name in metrics.without_data)),
    ]
    return [
        [("Cloud Monitoring", "bold"), (f"  states now, durations of the last {window}", "dim")],
        *fields(counts, width),
        *_timings(timings | {"deformation": metrics.deformation}, width),
    ]


def _states(counts: Iterable[StateCount]) -> str:
    totals: dict[str, int] = {}
    for item in counts:
        totals[item.state] = totals.get(item.state, 0) + item.count
    return _tally(totals)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _controller(metrics: ControllerMetrics, width: int | None) -> list[Line]:
    rate = "" if metrics.reuse_rate is None else f" ({metrics.reuse_rate:.0%} of those needed)"
    gauges = (
        f"{item.count:,} " + " ".join(f"{key}={value}" for key, value in item.labels.items())
        for item in metrics.slices
    )
    counts = [
        ("Slices", "\n".join(gauges)),
        ("Created", f"{metrics.created:,}"),
        ("Reused", f"{metrics.reused:,}{rate}"),
        ("Deleted", f"{metrics.deleted:,}"),
        ("Cleaned up", f"{metrics.collected:,}"),
        ("Conflicts", f"{metrics.conflicts:,}"),
        ("Decisions", _tally(metrics.decisions)),
        ("Problems", _tally(metrics.problems) or "none"),
    ]
    timings = {
        "formation": metrics.formation,
        "deletion": metrics.deletion,
        "admission check": metrics.admission,
    }
    heading = [("Kueue slice controller", "bold"), ("  since it last started", "dim")]
    return [heading, *fields(counts, width), *_timings(timings, width)]


def _timings(timings: Mapping[str, Timing], width: int | None) -> list[Line]:
    rows = [
        (name, f"{item.count:,}", *map(_seconds, (item.mean, item.p50, item.p90, item.p99)))
        for name, item in timings.items()
    ]
    return ["", *table(("DURATION", "COUNT", "MEAN", "P50", "P90", "P99"), rows, width)]


def _seconds(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:.1f}s" if value < 60 else format_duration(value)
