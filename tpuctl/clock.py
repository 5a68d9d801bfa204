"""Durations, ages and deadlines."""

import math
import re
import time
from datetime import UTC, datetime

from tpuctl.errors import UsageError

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[dhms]|$)")


def parse_duration(text: str) -> float:
    """Seconds in `90`, `40s`, `1h30m` or `7d`."""
    compact = text.strip().lower()
    if not re.fullmatch(f"(?:{_TERM.pattern})+", compact):
        raise UsageError(f"{text!r} is not a duration.", fix="Write it like 40s, 15m, 1h30m or 7d.")
    return sum(float(number) * _UNIT_SECONDS[unit or "s"] for number, unit in _TERM.findall(compact))


def format_duration(seconds: float) -> str:
    """The two largest units: `37s`, `4m10s`, `3d2h`."""
    whole = max(0, int(seconds))
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(whole, int(_UNIT_SECONDS[large]))
        if count:
            rest //= int(_UNIT_SECONDS[small])
            return f"{count}{large}{rest}{small}" if rest else f"{count}{large}"
    return f"{whole}s"


def now() -> datetime:
    return datetime.now(UTC)


def age(moment: datetime | None) -> str:
    return format_duration((now() - moment).total_seconds()) if moment else "-"


class Deadline:
    """The moment at which waiting stops. Without `seconds` it never comes."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    def or_default(self, seconds: float) -> "Deadline":
        """The user's deadline if there is one, else `seconds` from now."""
        return Deadline(seconds) if self.seconds is None else self
