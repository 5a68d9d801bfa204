"""What operations tell the user, as data. The command line decides how it looks."""

from collections.abc import Iterable
from typing import Literal, Protocol

import msgspec

Action = Literal["created", "configured", "unchanged", "deleted", "skipped", "failed"]
Severity = Literal["error", "warning", "info", "ok", "unknown"]


class Change(msgspec.Struct, frozen=True):
    """One line of a plan, or of its result."""

    kind: str
    name: str
    action: Action
    detail: str = ""
    namespace: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The verdict of one check. Findings about a file also say where in it."""

    severity: Severity
    rule: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    field: str | None = None


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def counted(number: int, noun: str) -> str:
    """`1 cube`, `4 cubes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """`a, b, c and 4 more`."""
    every = list(names)
    shown = ", ".join(every[:most])
    return f"{shown} and {len(every) - most} more" if len(every) > most else shown


class Reporter(Protocol):
    """Progress of an operation. Safe to call from any thread."""

    def info(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def debug(self, text: str) -> None: ...

    def status(self, text: str) -> None:
        """Say what is being waited for now. Each call replaces the last; empty text clears it."""

    def spin(self, text: str) -> None:
        """A `status` that changes too often for a log, and so shows only on a terminal."""

    def changed(self, change: Change) -> None: ...
