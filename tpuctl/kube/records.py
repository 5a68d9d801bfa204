"""What all Kubernetes objects share. Subclass `Record` or `Object` with only the fields you need."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import cast

import msgspec

from tpuctl.errors import UsageError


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


@cache
def _quantity_parser() -> Callable[[str | float], Decimal]:
    """The library's module by itself: its package would import every client, which outlasts most commands."""
    package = find_spec("kubernetes")
    assert package and package.origin
    spec = spec_from_file_location("quantity", Path(package.origin).parent / "utils" / "quantity.py")
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return cast(Callable[[str | float], Decimal], module.parse_quantity)


def quantity(value: str | float) -> Decimal:
    """The number in `500m` or `8Gi`."""
    try:
        number = _quantity_parser()(value)
        if not abs(number) < 10**40:  # also NaN, infinity, and an exponent that would take minutes to expand
            raise ValueError(value)
    except (ValueError, ArithmeticError, TypeError) as error:
        raise UsageError(f"{value!r} is not a quantity.", fix="Write it like 4, 500m or 8Gi.") from error
    return number
