"""What became of a plan, also when an error cut it short."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tpuctl.errors import TpuctlError
from tpuctl.reports import Action, Change


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    errors: list[TpuctlError]


def outcome_of(
    planned: Sequence[Change], results: Sequence[Change], error: TpuctlError | None = None
) -> Outcome:
    """The plan's lines, each replaced by its result. A change that has none was not made."""
    action: Action = "failed" if error else "skipped"
    why = error.message if error else "it changed after the plan was made"
    actual = {(item.kind, item.namespace, item.name): item for item in results}
    merged = []
    for item in planned:
        undone = replace(item, action=action, detail=why) if item.action in ("created", "deleted") else item
        merged.append(actual.pop((item.kind, item.namespace, item.name), undone))
    return Outcome([*merged, *actual.values()], [error] if error else [])
