"""A change to classes or defaults: what it would do, what speaks against it, and the calls that do it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tpuctl.reports import Change, Finding, Reporter


class Step(NamedTuple):
    change: Change
    run: Callable[[], object] | None = None
    diff: tuple[str, ...] = ()


class Outcome(msgspec.Struct):
    applied: bool
    changes: list[Change]
    findings: list[Finding]


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [step.change for step in self.steps]

    @property
    def has_work(self) -> bool:
        return any(step.run for step in self.steps)

    @property
    def blockers(self) -> list[Finding]:
        """Harm, and whatever could not be checked for harm."""
        return [finding for finding in self.findings if finding.severity in ("error", "unknown")]

    def apply(self, reporter: Reporter) -> None:
        done: list[Change] = []
        try:
            for step in self.steps:
                if step.run:
                    step.run()
                    done.append(step.change)
        except BaseException:
            # No result will be printed, so say how far it got.
            for change in done:
                reporter.changed(change)
            raise
