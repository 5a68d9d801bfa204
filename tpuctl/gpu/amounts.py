"""Percentages and bytes, as Kubernetes and people write them."""

import math
from functools import cache

from tpuctl.kube.records import quantity

Amount = str | int | float

MIB, GIB = 2**20, 2**30
_UNITS = {"": 1, "Ki": 2**10, "Mi": MIB, "Gi": GIB}


@cache
def whole(amount: Amount) -> int:
    """Rounded up, as Kubernetes does."""
    return math.ceil(quantity(amount))


def size(count: int) -> str:
    """For people: `6Gi`, `11.2Gi`, `512Mi`."""
    if not count:
        return "0"
    return f"{round(count / GIB, 1):g}Gi" if count >= GIB else f"{round(count / MIB, 1):g}Mi"


def exact_size(count: int) -> str:
    """For manifests."""
    unit = next(unit for unit in reversed(_UNITS) if count % _UNITS[unit] == 0)
    return f"{count // _UNITS[unit]}{unit}"
