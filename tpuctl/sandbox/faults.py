"""Failures that a running sandbox can be told to stage."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec

from tpuctl.errors import UsageError

Count = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Fault:
    """`apply` takes the user's KEY=VALUE pairs, may block, and returns a line on what it did."""

    summary: str
    apply: Callable[[dict[str, str]], str]


def with_settings(stage: Callable[..., str]) -> Callable[[dict[str, str]], str]:
    """An `apply` whose settings are the parameters of `stage`, checked against their annotations."""
    known = inspect.signature(stage).parameters

    def apply(arguments: dict[str, str]) -> str:
        values = {}
        for key, text in arguments.items():
            name = key.replace("-", "_")
            if name not in known:
                fix = f"It takes {', '.join(known).replace('_', '-') or 'none'}."
                raise UsageError(f"This fault has no setting {key!r}.", fix=fix)
            try:
                values[name] = msgspec.convert(text, known[name].annotation, strict=False)
            except msgspec.ValidationError as error:
                raise UsageError(
                    f"Bad {key} {text!r}: {error}.", fix="See `tpuctl sandbox fault`."
                ) from error
        return stage(**values)

    return apply
