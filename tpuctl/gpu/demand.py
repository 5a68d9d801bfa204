"""What a pod's GPU resources ask of each card, by koord-scheduler's rules."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tpuctl.errors import UsageError
from tpuctl.gpu.amounts import Amount, size, whole
from tpuctl.gpu.names import CORE, GPU, GPU_RESOURCES, MEMORY, NVIDIA_GPU, RATIO, SHARED
from tpuctl.reports import counted

Requests = Mapping[str, int]


class InvalidDemand(UsageError):
    """A set of resources that the API server admits and koord-scheduler leaves Pending."""


class Demand(NamedTuple):
    """Of each card. Memory is given either in bytes or as a ratio; the other is 0."""

    cards: int
    core: int
    memory: int
    ratio: int

    def bytes_of(self, card_bytes: int) -> int:
        return self.memory or self.ratio * card_bytes // 100

    def __str__(self) -> str:
        memory = f"{size(self.memory)} of memory" if self.memory else f"{self.ratio}% of the memory"
        share = f"{self.core}% of the cores and {memory}" if self.core else memory
        if self.ratio == 100:
            return counted(self.cards, "whole card")
        return f"{share} on one card" if self.cards == 1 else f"{share} on each of {self.cards} cards"


def gpu_requests(requests: Mapping[str, Amount], limits: Mapping[str, Amount]) -> dict[str, int]:
    """Of one container. A limit without a request counts as a request."""
    given = {**limits, **requests}
    return {name: amount for name in GPU_RESOURCES if name in given and (amount := whole(given[name]))}


def demand_of(containers: Iterable[Requests]) -> Demand | None:
    """None if no container asks for a GPU."""
    total: Counter[str] = Counter()
    for requests in containers:
        total.update(_as_admitted(requests))
    if not total:
        return None
    if NVIDIA_GPU in total or GPU in total:
        name = NVIDIA_GPU if NVIDIA_GPU in total else GPU
        if len(total) > 1:
            raise InvalidDemand(f"{name} cannot be mixed with other GPU resources.", fix="Keep one kind.")
        return Demand(total[name], 100, 0, 100)
    if MEMORY in total and RATIO in total:
        raise InvalidDemand("Both gpu-memory and gpu-memory-ratio are requested.", fix="Keep one of them.")
    if MEMORY not in total and RATIO not in total:
        raise InvalidDemand("A GPU share is requested without memory.", fix=f"Add {MEMORY} or {RATIO}.")
    cards = total[SHARED]
    for name in (CORE, RATIO):
        if total[name] % cards or total[name] > 100 * cards:
            message = f"{name} is a total, and {total[name]} does not divide over {counted(cards, 'card')}."
            raise InvalidDemand(message, fix=f"Ask for {SHARED} cards times a whole percentage up to 100.")
    return Demand(cards, total[CORE] // cards, total[MEMORY] // cards, total[RATIO] // cards)


def _as_admitted(requests: Requests) -> dict[str, int]:
    """After koord-manager's webhook, which spells out the shorthand and counts the cards."""
    admitted = dict(requests)
    if not admitted or NVIDIA_GPU in admitted or (GPU in admitted and admitted.keys() - {GPU, SHARED}):
        return admitted
    if GPU in admitted:
        admitted[CORE] = admitted[RATIO] = admitted.pop(GPU)
    percent = admitted.get(RATIO) or admitted.get(CORE) or 100
    return {SHARED: 1 if percent % 100 else percent // 100} | admitted
