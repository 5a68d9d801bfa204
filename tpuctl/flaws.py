"""What a linter finds in a manifest, and where that is in the user's file."""

from collections.abc import Iterable
from typing import NamedTuple

from tpuctl.documents import Document
from tpuctl.manifests import format_path
from tpuctl.reports import Finding, Severity


class Flaw(NamedTuple):
    """A finding that knows its field but not yet its file."""

    path: tuple[str | int, ...]
    rule: str
    message: str
    fix: str
    severity: Severity = "error"

    @property
    def finding(self) -> Finding:
        return Finding(self.severity, self.rule, self.message, self.fix)

    def under(self, *parent: str | int) -> "Flaw":
        return self._replace(path=(*parent, *self.path))


def located(document: Document, flaws: Iterable[Flaw]) -> list[Finding]:
    """Each flaw once, in the order of the file."""
    findings = (
        Finding(severity, rule, message, fix, document.source, document.line_of(path), format_path(path))
        for path, rule, message, fix, severity in dict.fromkeys(flaws)
    )
    return sorted(findings, key=lambda finding: finding.line or 0)
