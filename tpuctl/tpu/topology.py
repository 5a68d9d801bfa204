"""Slice shapes and their arithmetic."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from tpuctl.errors import UsageError

CHIPS_PER_HOST = 4
CHIPS_PER_CUBE = 64
HOSTS_PER_CUBE = CHIPS_PER_CUBE // CHIPS_PER_HOST
MAX_CUBES = 144
DOCUMENTED_MAX_CUBES = 32


class Topology(NamedTuple):
    """Chips along three axes."""

    x: int
    y: int
    z: int

    def __str__(self) -> str:
        return f"{self.x}x{self.y}x{self.z}"

    @property
    def chips(self) -> int:
        return self.x * self.y * self.z

    @property
    def hosts(self) -> int:
        return self.chips // CHIPS_PER_HOST

    @property
    def is_sub_slice(self) -> bool:
        return self in SUB_SLICES

    @property
    def partition(self) -> "Topology":
        """The shape of the partitions that a slice of this shape is made of."""
        return self if self.is_sub_slice else CUBE

    @property
    def partitions(self) -> int:
        return self.chips // self.partition.chips

    @property
    def warning(self) -> str | None:
        if self.partitions <= DOCUMENTED_MAX_CUBES:
            return None
        return (
            f"{self} takes {self.partitions} cubes. The controllers accept up to {MAX_CUBES}, "
            f"but Google documents slices only up to {DOCUMENTED_MAX_CUBES}."
        )


CUBE = Topology(4, 4, 4)
SUB_SLICES = (Topology(2, 2, 1), Topology(2, 2, 2), Topology(2, 2, 4), Topology(2, 4, 4))
PARTITION_SHAPES = (CUBE, *reversed(SUB_SLICES))
"""Largest first; each holds two of the next."""


def parse_topology(text: str) -> Topology:
    """A valid shape as a person types it, or an error with the broken rule and the nearest valid shapes."""
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*[xX×]\s*([0-9]{1,6})\s*[xX×]\s*([0-9]{1,6})\s*", text)
    if not match:
        raise UsageError(f"{text!r} is not a topology.", fix="Give three sizes, such as 2x2x2 or 4x8x8.")
    shape = Topology(*map(int, match.groups()))
    if rule := _broken_rule(shape):
        nearest = ", ".join(map(str, _nearest(shape)))
        raise UsageError(f"{shape} is not a valid topology: {rule}.", fix=f"Nearest valid shapes: {nearest}.")
    return shape


def topology_or_none(text: object) -> Topology | None:
    """A shape read from a cluster, where a bad one is not the reader's error."""
    try:
        return parse_topology(str(text))
    except UsageError:
        return None


def _broken_rule(shape: Topology) -> str | None:
    if shape.is_sub_slice:
        return None
    if 0 in shape:
        return "no size may be zero"
    if shape.chips < CHIPS_PER_CUBE:
        return f"the only shapes below {CUBE} are {', '.join(map(str, SUB_SLICES))}"
    if any(size % 4 for size in shape):
        return f"from {CUBE} up, each size must be a multiple of 4"
    if shape.partitions > MAX_CUBES:
        return f"it takes {shape.partitions:,} cubes, and the limit is {MAX_CUBES} (9,216 chips)"
    if list(shape) != sorted(shape):
        return "the sizes must be in non-decreasing order"
    return None


def super_slices(most_cubes: int = MAX_CUBES) -> Iterator[Topology]:
    for x in range(1, most_cubes + 1):
        for y in range(x, most_cubes // x + 1):
            for z in range(y, most_cubes // (x * y) + 1):
                yield Topology(4 * x, 4 * y, 4 * z)


def largest_shape(cubes: int) -> Topology:
    """The most compact super-slice made of this many cubes."""
    return max(super_slices(min(cubes, MAX_CUBES)), key=lambda shape: (shape.chips, -shape.z))


def _nearest(shape: Topology) -> list[Topology]:
    wanted = sorted(max(size, 1) for size in shape)

    def distance(candidate: Topology) -> float:
        sizes = sum(abs(math.log(a / b)) for a, b in zip(sorted(candidate), wanted, strict=True))
        return sizes + abs(math.log(candidate.chips / math.prod(wanted)))

    return sorted((*SUB_SLICES, *super_slices()), key=distance)[:3]
