"""Percentiles from histogram buckets."""

import math
from collections.abc import Mapping

import msgspec


class Timing(msgspec.Struct, frozen=True):
    """Seconds. The percentiles are estimates, as good as the buckets are fine."""

    count: int
    mean: float | None
    p50: float | None
    p90: float | None
    p99: float | None


def timing_of(buckets: Mapping[float, float], total_seconds: float) -> Timing:
    """`buckets` gives, by upper bound, the observations above the bound before it."""
    count = int(sum(buckets.values()))
    if not count:
        return Timing(0, None, None, None, None)
    p50, p90, p99 = (_percentile(buckets, share * count) for share in (0.5, 0.9, 0.99))
    return Timing(count, round(total_seconds / count, 3), p50, p90, p99)


def _percentile(buckets: Mapping[float, float], rank: float) -> float | None:
    """Interpolated as Prometheus does. None past the last bound, where nothing more is known."""
    lower = 0.0
    for upper, inside in sorted(buckets.items()):
        if rank <= inside:
            return None if math.isinf(upper) else round(lower + (upper - lower) * rank / inside, 3)
        lower, rank = upper, rank - inside
    return None
