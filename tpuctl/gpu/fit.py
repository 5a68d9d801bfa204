"""Whether a share fits. Each card must hold its part alone, so a node's totals can mislead."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tpuctl.gpu.amounts import size
from tpuctl.gpu.cards import Card
from tpuctl.gpu.demand import Demand
from tpuctl.reports import counted


class Room(NamedTuple):
    verdict: Literal["fits", "no-capacity", "never-fits"]
    summary: str


def fits_now(demand: Demand, card: Card) -> bool:
    wanted = demand.bytes_of(card.memory_bytes)
    return card.healthy and demand.core <= card.core_free and 0 < wanted <= card.memory_free_bytes


def find_room(demand: Demand, cards: Sequence[Card]) -> Room:
    """`cards` are those of the nodes that the pod may run on."""
    healthy = [card for card in cards if card.healthy]
    large = [card for card in healthy if demand.memory <= card.memory_bytes]
    needs = f"It needs {demand}"
    if not healthy:
        return Room("never-fits", f"{needs}, and no node that it may run on has a healthy card.")
    if not large:
        return Room("never-fits", f"{needs}; the largest has {size(max(c.memory_bytes for c in healthy))}.")
    if (most := _most_on_a_node(large)) < demand.cards:
        return Room("never-fits", f"{needs} of one node; no node has more than {most} that could hold it.")
    free = _most_on_a_node(card for card in large if fits_now(demand, card))
    if free >= demand.cards:
        return Room("fits", f"{needs}, and that is free.")
    if free:
        return Room("no-capacity", f"{needs}; no node has more than {counted(free, 'card')} with that free.")
    best = max(large, key=lambda card: (card.memory_free_bytes, card.core_free))
    left = f"{best.core_free}% of its cores and {size(best.memory_free_bytes)}"
    return Room("no-capacity", f"{needs}; the emptiest, card {best.minor} of {best.node}, has {left} free.")


def most_pods(demand: Demand, cards: Iterable[Card]) -> int:
    """No more than this many could start now."""
    shares = 0
    for card in cards:
        if fits_now(demand, card):
            by_memory = card.memory_free_bytes // demand.bytes_of(card.memory_bytes)
            shares += min(by_memory, card.core_free // demand.core) if demand.core else by_memory
    return shares // demand.cards


def _most_on_a_node(cards: Iterable[Card]) -> int:
    return max(Counter(card.node for card in cards).values(), default=0)
