"""Plans and results of setup and cleanup. A controller's dozens of objects take one line."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from tpuctl.cli.command import Invocation
from tpuctl.cli.layout import change_summary, change_table
from tpuctl.cli.terminal import Line
from tpuctl.errors import TpuctlError
from tpuctl.reports import Change, counted, listed

Folds = Mapping[tuple[str, str | None, str], str]
"""For the kind, namespace and name of an object, the title of the line that stands for it."""

_MOST_POOL_LINES = 8


def _folded(changes: Sequence[Change], folds: Folds) -> Iterator[Change]:
    groups: dict[object, list[Change]] = {}
    for change in changes:
        title = folds.get((change.kind, change.namespace, change.name))
        groups.setdefault((title, change.action) if title else change, []).append(change)
    lines = [
        Change("Component", key[0], key[1], counted(len(items), "object"))
        if isinstance(key, tuple) and len(items) > 3
        else item
        for key, items in groups.items()
        for item in (items[:1] if len(items) > 3 else items)
    ]
    for routine, group in groupby(lines, key=_routine_pool):
        run = list(group)
        if routine and len(run) > _MOST_POOL_LINES:
            yield from run[:2]
            yield Change("NodePool", "...", run[0].action, f"{len(run) - 3} more; -v lists them")
            yield run[-1]
        else:
            yield from run


def _routine_pool(change: Change) -> tuple[str, str] | None:
    """What it shares with pools that need no line each: no more than a place, or the very same failure."""
    if change.kind != "NodePool":
        return None
    if change.action == "failed":
        return change.action, change.detail
    return (
        (change.action, "") if change.action in ("created", "deleted") and " " not in change.detail else None
    )


def confirm_plan(run: Invocation, changes: Sequence[Change]) -> None:
    run.out.confirm(f"Plan: {change_summary(changes, planned=True)}. Go ahead?")


def show_plan(run: Invocation, changes: Sequence[Change], folds: Folds) -> None:
    run.out.note(_lines(run, changes, folds, planned=True))


def _lines(run: Invocation, changes: Sequence[Change], folds: Folds, *, planned: bool) -> list[Line]:
    if not run.out.verbose:
        changes = list(_folded([change for change in changes if change.action != "unchanged"], folds))
    return change_table(changes, run.out.width, planned=planned) if changes else []


def show_result(
    run: Invocation,
    changes: Sequence[Change],
    folds: Folds,
    errors: Sequence[TpuctlError] = (),
    *,
    dry_run: bool = False,
    followed: bool = False,
) -> int:
    """Returns the exit code, or raises the first error once everything else has been said."""
    out = run.out
    failed = [change.name for change in changes if change.action == "failed"]
    # Whoever `followed` the plan and its progress on a terminal need not read it a third time.
    quiet = followed and out.width and not failed
    out.show(changes, lambda: [] if quiet else _lines(run, changes, folds, planned=dry_run))
    summary = change_summary(changes, planned=dry_run) or "Nothing to do"
    if dry_run:
        out.info(f"Dry run: {summary}.")
    else:
        out.info(f"{summary}. Failed: {listed(failed)}." if failed else f"{summary}.")
    for error in errors[1:]:
        out.error(error)
    if errors:
        raise errors[0]
    return 1 if failed else 0
