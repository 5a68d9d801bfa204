"""A cluster's time series in Cloud Monitoring."""

import math
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from tpuctl.clock import now
from tpuctl.cloud.client import MONITORING, Google
from tpuctl.cloud.records import Record
from tpuctl.settings import ClusterRef

SLICE_STATE = "kubernetes.io/accelerator/slice/state"
PARTITION_STATE = "kubernetes.io/accelerator/partition/state"
FORMATION = "kubernetes.io/accelerator/slice/formation_durations"
DEFORMATION = "kubernetes.io/accelerator/slice/deformation_durations"


class _Buckets(Record, frozen=True):
    """The fields of all three layouts."""

    num_finite_buckets: int = 0
    width: float = 0
    offset: float = 0
    growth_factor: float = 0
    scale: float = 0
    bounds: tuple[float, ...] = ()


class _BucketOptions(Record, frozen=True):
    linear_buckets: _Buckets | None = None
    exponential_buckets: _Buckets | None = None
    explicit_buckets: _Buckets = _Buckets()

    @property
    def bounds(self) -> list[float]:
        if even := self.linear_buckets:
            return [even.offset + even.width * step for step in range(even.num_finite_buckets + 1)]
        if growing := self.exponential_buckets:
            return [
                growing.scale * growing.growth_factor**step for step in range(growing.num_finite_buckets + 1)
            ]
        return list(self.explicit_buckets.bounds)


class Distribution(Record, frozen=True):
    count: int = 0
    mean: float = 0
    bucket_options: _BucketOptions = _BucketOptions()
    bucket_counts: tuple[int, ...] = ()

    @property
    def buckets(self) -> dict[float, int]:
        """Counts by upper bound. Google leaves off the empty buckets at the end."""
        bounds = [*self.bucket_options.bounds, math.inf]
        return dict.fromkeys(bounds, 0) | dict(zip(bounds, self.bucket_counts, strict=False))


class _Value(Record, frozen=True):
    int64_value: int = 0
    distribution_value: Distribution = Distribution()


class _Interval(Record, frozen=True):
    end_time: datetime


class Point(Record, frozen=True):
    interval: _Interval
    value: _Value = _Value()


class _Metric(Record, frozen=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class Series(Record, frozen=True):
    metric: _Metric = _Metric()
    points: tuple[Point, ...] = ()


class _Page(Record, frozen=True):
    time_series: tuple[Series, ...] = ()
    next_page_token: str = ""


def summed_series(
    google: Google,
    cluster: ClusterRef,
    metric: str,
    *,
    by: tuple[str, ...],
    aligner: Literal["ALIGN_NEXT_OLDER", "ALIGN_DELTA"],
    window: int,
    step: int,
) -> list[Series]:
    """The last `window` seconds, added up by Google over every label but those named."""
    end = now()
    terms = {"metric.type": metric, "resource.labels.cluster_name": cluster.name}
    terms["resource.labels.location"] = cluster.location
    query: dict[str, str | list[str]] = {
        "filter": " AND ".join(f'{key}="{value}"' for key, value in terms.items()),
        "interval.startTime": f"{end - timedelta(seconds=window):%Y-%m-%dT%H:%M:%SZ}",
        "interval.endTime": f"{end:%Y-%m-%dT%H:%M:%SZ}",
        "aggregation.alignmentPeriod": f"{step}s",
        "aggregation.perSeriesAligner": aligner,
        "aggregation.crossSeriesReducer": "REDUCE_SUM",
        "aggregation.groupByFields": [f"metric.labels.{label}" for label in by],
    }
    series: list[Series] = []
    while True:
        page = google.get(MONITORING, f"v3/projects/{cluster.project}/timeSeries", into=_Page, query=query)
        series += page.time_series
        if not page.next_page_token:
            return series
        query["pageToken"] = page.next_page_token
