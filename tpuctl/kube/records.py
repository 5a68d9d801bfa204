"""What all Kubernetes objects share. Subclass `Record` or `Object` with only the fields you need."""

import re
from datetime import datetime
from decimal import Decimal

import msgspec

from tpuctl.errors import UsageError

_SCALES: dict[str, Decimal | int] = {
    "m": Decimal("0.001"),
    "": 1,
    "k": 10**3,
    "M": 10**6,
    "G": 10**9,
    "T": 10**12,
}
_SCALES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Record(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Give every field a default and use `str` for enums: clusters omit fields and add values."""


class Owner(Record, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class Condition(Record, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Status(Record, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    def holds(self, type_: str) -> Condition | None:
        """The condition, if it is true."""
        condition = self.condition(type_)
        return condition if condition and condition.status == "True" else None


class Object(Record, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace


def quantity(value: str | float) -> Decimal:
    """The number in `500m` or `8Gi`."""
    # The usual forms are spared the library, whose import takes longer than most whole commands.
    if usual := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,3})?)([mk]?|[KMGT]i|[MGT])", str(value)):
        return Decimal(usual[1]) * _SCALES[usual[2]]
    from kubernetes.utils import parse_quantity

    try:
        number = Decimal(parse_quantity(value))
        if not abs(number) < 10**40:  # also NaN, infinity, and an exponent that would take minutes to expand
            raise ValueError(value)
    except (ValueError, ArithmeticError, TypeError) as error:
        raise UsageError(f"{value!r} is not a quantity.", fix="Write it like 4, 500m or 8Gi.") from error
    return number
