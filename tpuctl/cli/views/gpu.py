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
    from tpuctl.gpu.cards import Card
    from tpuctl.gpu.verify import Verdict
    from tpuctl.gpu.why import Diagnosis

_STYLES = {"passed": "green", "failed": "bold red", "not-checked": "magenta"}


def card_lines(cards: Sequence[Card], width: int | None) -> list[Line]:
    headers = ("NODE", "CARD", "CORE", "MEMORY", "FREE?", "STATE", "HOLDERS", "MODEL?", "UUID?")
    rows = (row for card in cards for row in _card_rows(card, stacked=width is not None))
    return table(headers, rows, width) if cards else []


def _card_rows(card: Card, *, stacked: bool) -> list[list[Cell]]:
    """A terminal gets a line for each holder; a pipe keeps one line for each card."""
    troubles = {
        card.health: not card.healthy,
        "overcommitted": card.overcommitted,
        "LS+BE": card.mixed_qos,
        "two-schedulers": card.unbooked_pods,
    }
    state = ", ".join(name for name, holds in troubles.items() if holds)
    holders = [f"{each.namespace}/{each.name} ({each.limit})" for each in card.holders]
    first, *others = holders if stacked and holders else [", ".join(holders)]
    row: list[Cell] = [
        card.node,
        card.minor,
        f"{card.core_allocated}%",
        f"{size(card.memory_allocated_bytes)}/{size(card.memory_bytes)}",
        f"{card.core_free}% {size(card.memory_free_bytes)}",
        (state, "yellow" if card.healthy else "red") if state else "ok",
        first or None,
        card.model,
        card.uuid,
    ]
    gap: list[Cell] = [""]
    return [row, *([*gap * 6, holder, *gap * 2] for holder in others)]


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
        lines.append([(subject, "bold"), (verdict.result, _STYLES[verdict.result])])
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
