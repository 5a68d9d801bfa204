"""Failures that a running sandbox can be told to stage."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """`apply` takes the user's KEY=VALUE pairs, may block, and returns a line on what it did."""

    summary: str
    apply: Callable[[dict[str, str]], str]
