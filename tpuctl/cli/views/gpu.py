"""Cards, verdicts and diagnoses, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpuctl.cli.layout import Cell, fields, hanging, table
from tpuctl.cli.terminal import Line
from tpuctl.gpu.amounts import size
from tpuctl.reports import counted

if TYPE_CHECKING:
    from tpuctl.gpu.cards import Card, Holder
    from tpuctl.gpu.verify import Verdict
    from tpuctl.gpu.why import Diagnosis

_STYLES = {"passed": "green", "failed": "bold red", "not-checked": "magenta"}


def card_lines(cards: Sequence[Card], width: int | None) -> list[Line]:
    """A terminal gets each holder under its card; a pipe keeps one line for each card."""
    if not cards:
        return []
    if width is None:
        headers = ("NODE", "CARD", "CORE", "MEMORY", "FREE", "STATE", "HOLDERS", "MODEL", "UUID")
        return table(headers, ([*_amounts(c), _holders(c), c.model, c.uuid] for c in cards), width)
    rows: list[list[Cell]] = []
    for card in cards:
        rows += [[*_amounts(card), card.model, card.uuid], *map(_holder_row, card.holders)]
    return table(
        ("NODE + HOLDERS", "CARD", "CORE", "MEMORY", "FREE?", "STATE", "MODEL?", "UUID?"), rows, width
    )


def _amounts(card: Card) -> list[Cell]:
    troubles = {
        card.health: not card.healthy,
        "overcommitted": card.overcommitted,
        "LS+BE": card.mixed_qos,
        "two-schedulers": card.unbooked_pods,
    }
    state = ", ".join(name for name, holds in troubles.items() if holds)
    return [
        card.node,
        card.minor,
        f"{card.core_allocated}%",
        f"{size(card.memory_allocated_bytes)}/{size(card.memory_bytes)}",
        f"{card.core_free}% {size(card.memory_free_bytes)}",
        (state, "yellow" if card.healthy else "red") if state else "ok",
    ]


def _holders(card: Card) -> str | None:
    return ", ".join(f"{each.namespace}/{each.name} ({each.limit})" for each in card.holders) or None


def _holder_row(holder: Holder) -> list[Cell]:
    limit = (f"{holder.limit} {holder.qos or ''}", "yellow" if holder.limit == "counted" else "")
    core = f"{holder.core}%" if holder.core else None
    return [f"+ {holder.namespace}/{holder.name}", "", core, size(holder.memory_bytes), "", limit, "", ""]


def card_summary(cards: Sequence[Card]) -> str:
    idle = sum(card.healthy and not card.pods for card in cards)
    nodes = counted(len({card.node for card in cards}), "node")
    limits = Counter(holder.limit for card in cards for holder in card.holders)
    shares = ", ".join(f"{count:,} {limit}" for limit, count in sorted(limits.items()))
    return f"{counted(len(cards), 'card')} on {nodes}, {idle:,} unallocated. Shares: {shares or 'none'}."


def verdict_lines(verdicts: Sequence[Verdict], width: int | None) -> list[Line]:
    """Of several pods, only the steps that did not pass."""
    lines: list[Line] = []
    for verdict in verdicts:
        subject = f"{verdict.namespace}/{verdict.name}, container {verdict.container}: "
        caveat = " (only counted)" * verdict.only_counted
        lines.append([(subject, "bold"), (verdict.result, _STYLES[verdict.result]), (caveat, "yellow")])
        column = max(len(step.name) for step in verdict.steps) + 2
        for step in verdict.steps:
            if len(verdicts) == 1 or step.result != "passed":
                label = f"  {step.result:<13}{step.name:<{column}}"
                lines += hanging((label, _STYLES[step.result]), step.detail, width)
    return lines


def diagnosis_lines(found: Diagnosis, width: int | None) -> list[Line]:
    pairs = {
        "Pod": f"{found.namespace}/{found.name}",
        "Symptom": found.symptom,
        "Cause": found.cause,
        "Why": found.summary,
        "Fix": found.fix,
        "Not checked": "; ".join(found.not_checked),
    }
    return fields(pairs.items(), width)
