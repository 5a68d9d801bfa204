"""Tables and other shapes of output, as lines for `Terminal`."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from tpuctl.cli.terminal import ACTION_STYLES, Line, Span
from tpuctl.reports import Change, Finding
from tpuctl.text import printable

Cell = str | int | Span | None

_INTENTIONS = {"created": "to create", "configured": "to change", "deleted": "to delete", "failed": "refused"}
_GAP = 2
_NARROWEST = 12
_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "ok": "green", "unknown": "magenta"}


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], width: int | None) -> list[Line]:
    """Aligned columns that never cut a name off.

    On a narrow terminal, columns whose header ends in `?` go, last first; then the widest ones wrap.
    """
    grid = [[(header.rstrip("?"), "bold") for header in headers]]
    grid += [[_span(cell) for cell in row] for row in rows]
    widths = {column: max(len(row[column][0]) for row in grid) for column in range(len(headers))}

    def too_wide() -> bool:
        return width is not None and sum(widths.values()) + _GAP * (len(widths) - 1) > width

    for column in reversed(range(len(headers))):
        if headers[column].endswith("?") and too_wide():
            del widths[column]
    # Prose wraps better than names do.
    prose = [column for column in widths if any(row[column][0].count(" ") > 1 for row in grid[1:])]
    for columns, narrowest in ((prose, 2 * _NARROWEST), (list(widths), _NARROWEST)):
        while columns and too_wide() and widths[widest := max(columns, key=widths.__getitem__)] > narrowest:
            widths[widest] -= 1
    return [line for row in grid for line in _row_lines(row, widths)]


def _span(cell: Cell) -> Span:
    text, style = cell if isinstance(cell, tuple) else ("-" if cell is None else str(cell), "")
    return " ".join(printable(text).split()), style


def _row_lines(row: list[Span], widths: dict[int, int]) -> Iterable[Line]:
    wrapped = {
        column: [row[column][0]] if len(row[column][0]) <= width else _wrap(row[column][0], width)
        for column, width in widths.items()
    }
    for index in range(max(map(len, wrapped.values()))):
        cells = [(column, "".join(parts[index : index + 1])) for column, parts in wrapped.items()]
        while len(cells) > 1 and not cells[-1][1]:
            cells.pop()
        padded = [(text.ljust(widths[column] + _GAP), row[column][1]) for column, text in cells[:-1]]
        yield [*padded, (cells[-1][1], row[cells[-1][0]][1])]


def _wrap(text: str, width: int) -> list[str]:
    """A name that must break does so after a hyphen; within prose it stays whole."""
    return textwrap.wrap(text, width, break_on_hyphens=" " not in text)


def hanging(label: Span, text: str, width: int | None) -> list[Line]:
    """`text` behind `label`, wrapped at spaces under itself."""
    room = max(_NARROWEST, width - len(label[0])) if width else len(text) + 1
    parts = [
        part
        for paragraph in text.splitlines()
        for part in textwrap.wrap(paragraph, room, break_long_words=False, break_on_hyphens=False)
    ]
    indent = " " * len(label[0])
    return [[label, ("".join(parts[:1]), "")], *(indent + part for part in parts[1:])]


def fields(pairs: Iterable[tuple[str, object]], width: int | None) -> list[Line]:
    """`Name:  value` lines for a describe view. Empty values are left out."""
    given = [(name, str(value)) for name, value in pairs if value not in (None, "")]
    column = max((len(name) for name, _ in given), default=0) + 1 + _GAP
    return [
        line for name, value in given for line in hanging((f"{name}:".ljust(column), "bold"), value, width)
    ]


def _worded(action: str, planned: bool) -> str:
    """A plan must not read as if it had happened."""
    return _INTENTIONS.get(action, action) if planned else action


def change_table(changes: Sequence[Change], width: int | None, *, planned: bool = False) -> list[Line]:
    rows = [
        (
            (_worded(change.action, planned), ACTION_STYLES.get(change.action, "dim")),
            change.kind,
            change.full_name,
            change.detail,
        )
        for change in changes
    ]
    return table(("ACTION", "KIND", "NAME", "DETAIL"), rows, width)


def change_summary(changes: Iterable[Change], *, planned: bool = False) -> str:
    """`16 created, 3 unchanged`."""
    counts = Counter(_worded(item.action, planned) for item in changes)
    return ", ".join(f"{count} {action}" for action, count in counts.items())


def finding_lines(findings: Iterable[Finding], width: int | None) -> list[Line]:
    lines: list[Line] = []
    for finding in findings:
        label = (finding.severity.ljust(9), _SEVERITY_STYLES.get(finding.severity, ""))
        place = ":".join(str(part) for part in (finding.file, finding.line) if part)
        heading = " ".join(part for part in (place, finding.field) if part)
        message = f"{finding.message} [{finding.rule}]"
        lines += hanging(label, f"{heading}\n{message}" if heading else message, width)
        if finding.fix:
            lines += hanging((" " * 9 + "fix: ", "bold"), finding.fix, width)
    return lines


def diff_lines(diff: Iterable[str]) -> list[Line]:
    """A unified diff, coloured."""
    styles = {"+": "green", "-": "red", "@": "cyan"}
    return [[(line.rstrip("\n"), styles.get(line[:1], ""))] for line in diff]
