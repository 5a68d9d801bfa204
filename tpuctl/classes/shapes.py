"""A small vocabulary for the shape of a manifest, and a walk that finds every departure from it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from tpuctl.flaws import Flaw
from tpuctl.tpu.workloads import Path

INT32 = 2**31 - 1
INT64 = 2**63 - 1


@dataclass(frozen=True)
class Whole:
    least: int = -INT64 - 1
    most: int = INT64


@dataclass(frozen=True)
class Text:
    longest: int | None = None
    pattern: str | None = None
    like: str = ""
    """A value that fits the pattern, for the message."""
    shortest: int = 0


@dataclass(frozen=True)
class Many:
    item: "Shape"
    fewest: int = 0
    most: int | None = None


@dataclass(frozen=True)
class Pairs:
    """Text under keys of the user's choosing."""

    most: int | None = None


@dataclass(frozen=True)
class Needed:
    shape: "Shape"


# A mapping is an object with those fields, and a tuple is a choice of values.
Shape = (
    Whole | Text | Many | Pairs | Needed | type[bool] | tuple[str, ...] | tuple[int, ...] | Mapping[str, Any]
)


def check_shape(value: Any, shape: Shape, path: Path = ()) -> Iterator[Flaw]:
    if isinstance(shape, Needed):
        shape = shape.shape
    if expected := _unmet(value, shape):
        message = f"Expected {expected}, not {_shown(value)}."
        yield Flaw(path, "class-field", message, _correction(value, shape))
    elif isinstance(shape, Many):
        for index, item in enumerate(value):
            yield from check_shape(item, shape.item, (*path, index))
    elif isinstance(shape, Pairs):
        for key, item in value.items():
            yield from check_shape(item, Text(), (*path, key))
    elif isinstance(shape, Mapping):
        yield from _check_fields(value, shape, path)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value)}"
    return "null" if value is None else repr(value)[:80]


def _check_fields(value: dict[str, Any], fields: Mapping[str, Shape], path: Path) -> Iterator[Flaw]:
    for key, shape in fields.items():
        if isinstance(shape, Needed) and key not in value:
            yield Flaw((*path, key), "class-field", f"The field {key} is required here.", f"Add {key}.")
    for key, item in value.items():
        if key in fields:
            yield from check_shape(item, fields[key], (*path, key))
        else:
            # Only a warning: a newer GKE may know the field.
            guess = nearest(key, fields)
            fix = f"Did you mean {guess}?" if guess else "Remove it, unless your GKE version documents it."
            yield Flaw((*path, key), "class-unknown-field", f"Unknown field {key}.", fix, "warning")


def nearest(word: object, choices: Any) -> str | None:
    spellings = {str(choice).lower(): str(choice) for choice in choices}
    return next((spellings[match] for match in get_close_matches(str(word)[:100].lower(), spellings)), None)


def _unmet(value: Any, shape: Shape) -> str | None:
    """What was expected, if the value is not that."""
    match shape:
        case Whole(least, most):
            met = type(value) is int and least <= value <= most
            span = f" from {least:,} to {most:,}" if most < INT64 else f" of at least {least:,}"
            expected = "a whole number" + ("" if shape == Whole() else span)
        case Text(longest, pattern, like, shortest):
            met = isinstance(value, str) and shortest <= len(value) <= (longest or len(value))
            met = met and (not pattern or bool(re.fullmatch(pattern, value, re.ASCII)))
            expected = "text" + (f" like {like}" if like else " that is not empty" if shortest else "")
            expected += f" of at most {longest} characters" if longest else ""
        case Many(_, fewest, limit):
            met = isinstance(value, list) and fewest <= len(value) <= (limit or len(value))
            expected = "a list" + (" that is not empty" if fewest else "")
            expected += f" of at most {limit:,}" if limit else ""
        case Pairs(limit):
            met = isinstance(value, dict) and len(value) <= (limit or len(value))
            expected = "a mapping" + (f" of at most {limit} keys" if limit else "")
        case tuple():
            met = type(value) is type(shape[0]) and value in shape
            expected = f"one of {', '.join(map(str, shape))}"
        case Mapping():
            met, expected = isinstance(value, dict), "a mapping"
        case _:
            met, expected = isinstance(value, bool), "true or false"
    return None if met else expected


def _correction(value: Any, shape: Shape) -> str:
    if isinstance(shape, tuple) and (guess := nearest(value, shape)):
        return f"Did you mean {guess}?"
    if isinstance(value, str) and (value in ("true", "false") if shape is bool else value.isdecimal()):
        return "Remove the quotes." if not isinstance(shape, Text) else "Correct the value."
    if isinstance(shape, Text) and isinstance(value, int | float):
        return "Put the value in quotes."
    return "Correct the value."
