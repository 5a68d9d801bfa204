"""The four slice metrics that GKE writes to Cloud Monitoring."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import msgspec

from tpuctl.cloud import monitoring
from tpuctl.cloud.client import Google
from tpuctl.cloud.monitoring import Series, summed_series
from tpuctl.concurrency import start
from tpuctl.errors import NotFound
from tpuctl.settings import ClusterRef
from tpuctl.slices.metrics.timings import Timing, timing_of

_SAMPLE_SECONDS = 60
_FRESH_SECONDS = 5 * _SAMPLE_SECONDS


class StateCount(msgspec.Struct, frozen=True):
    topology: str
    state: str
    count: int


class CloudMetrics(msgspec.Struct, frozen=True):
    window_seconds: int
    sampled_at: datetime | None
    slices: list[StateCount]
    partitions: list[StateCount]
    formation: dict[str, Timing]
    """By the state in which it ended."""
    deformation: Timing
    without_data: list[str]


def read_cloud_metrics(google: Google, cluster: ClusterRef, window: int) -> CloudMetrics:
    def read(metric: str, *by: str) -> list[Series]:
        try:
            if metric in (monitoring.FORMATION, monitoring.DEFORMATION):
                return summed_series(
                    google, cluster, metric, by=by, aligner="ALIGN_DELTA", window=window, step=window
                )
            return summed_series(
                google,
                cluster,
                metric,
                by=by,
                aligner="ALIGN_NEXT_OLDER",
                window=_FRESH_SECONDS,
                step=_SAMPLE_SECONDS,
            )
        except NotFound:  # a metric that this project does not know
            return []

    groupings = {
        monitoring.SLICE_STATE: ("state", "slice_topology"),
        monitoring.PARTITION_STATE: ("state", "partition_topology"),
        monitoring.FORMATION: ("end_state",),
        monitoring.DEFORMATION: (),
    }
    tasks = {metric: start(read, metric, *by) for metric, by in groupings.items()}
    found = {metric: task.result() for metric, task in tasks.items()}
    if not any(found.values()):
        message = f"Cloud Monitoring has no slice metrics for cluster {cluster}."
        raise NotFound(message, fix="They appear some minutes after the GKE slice controller is enabled.")
    slices, partitions, formation, deformation = found.values()
    return CloudMetrics(
        window,
        _newest([*slices, *partitions]),
        _state_counts(slices, "slice_topology"),
        _state_counts(partitions, "partition_topology"),
        {series.metric.labels.get("end_state", ""): _timing([series]) for series in formation},
        _timing(deformation),
        [metric for metric, series in found.items() if not series],
    )


def _newest(series: Iterable[Series]) -> datetime | None:
    return max((point.interval.end_time for item in series for point in item.points), default=None)


def _state_counts(series: list[Series], topology_label: str) -> list[StateCount]:
    """As of the newest sample: a series that stops before it belongs to Slices that are gone."""
    newest = _newest(series)
    counts = (
        StateCount(item.metric.labels.get(topology_label, ""), item.metric.labels.get("state", ""), count)
        for item in series
        for point in item.points
        if point.interval.end_time == newest and (count := point.value.int64_value)
    )
    return sorted(counts, key=lambda item: (item.topology, item.state))


def _timing(series: Iterable[Series]) -> Timing:
    buckets: Counter[float] = Counter()
    total = 0.0
    for distribution in (point.value.distribution_value for item in series for point in item.points):
        buckets.update(distribution.buckets)
        total += distribution.mean * distribution.count
    return timing_of(buckets, total)
