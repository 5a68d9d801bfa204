"""The scheduler's allocation annotation, and the environment that it calls for."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tpuctl.errors import TpuctlError, UsageError
from tpuctl.gpu import names
from tpuctl.gpu.amounts import MIB, Amount, whole


class BadAllocation(TpuctlError):
    """An annotation that Koordinator's hook would fail on."""


class Share(NamedTuple):
    """A pod's part of one card. An amount that the annotation leaves out is None."""

    minor: int
    uuid: str | None
    core: int | None
    memory: int | None
    ratio: int | None

    @property
    def is_whole(self) -> bool:
        return (self.ratio or 0) >= 100


class _Entry(msgspec.Struct):
    minor: int = 0
    id: str | None = None
    uuid: str | None = None
    resources: dict[str, Amount] | None = None


class _Annotation(msgspec.Struct):
    gpu: list[_Entry] | None = None


def parse_allocation(text: str) -> list[Share]:
    try:
        entries = msgspec.json.decode(text, type=_Annotation).gpu if text else None
        return [_share(entry) for entry in entries or ()]
    except (msgspec.DecodeError, UsageError, RecursionError) as error:
        fix = "Remove the annotation from the pod's template, and recreate the pod."
        raise BadAllocation(f"The allocation annotation is unreadable ({error}).", fix=fix) from error


def _share(entry: _Entry) -> Share:
    given = {name: whole(amount) for name, amount in (entry.resources or {}).items()}
    return Share(
        entry.minor, entry.id or entry.uuid, *map(given.get, (names.CORE, names.MEMORY, names.RATIO))
    )


def hook_environment(shares: Sequence[Share], *, hami: bool) -> dict[str, str]:
    """What koordlet injects. The first card's share decides the limits of all."""
    if not shares:
        return {}
    variables, first = {names.VISIBLE_DEVICES: ",".join(str(share.minor) for share in shares)}, shares[0]
    if not hami or first.is_whole:
        return variables
    if first.ratio is None or first.memory is None:
        message = "The allocation lacks gpu-memory or gpu-memory-ratio, and HAMi-core needs both."
        raise BadAllocation(message, fix="Let koord-scheduler write the annotation, and recreate the pod.")
    variables[names.MEMORY_LIMIT] = str(first.memory)
    if first.core is not None:
        variables[names.SM_LIMIT] = str(first.core)
    return variables | {names.PRELOAD: names.HAMI_LIBRARY}


def cuda_environment(shares: Sequence[Share], *, mps: bool) -> dict[str, str]:
    """The form that some programs and articles expect. Koordinator injects none of it."""
    if not shares:
        return {}
    variables = {names.CUDA_DEVICES: ",".join(share.uuid or str(share.minor) for share in shares)}
    if memory := sum(share.memory or 0 for share in shares):
        variables[names.ADVISORY_LIMIT] = advisory_limit(memory)
    return variables | (names.MPS_DIRECTORIES if mps else {})


def advisory_limit(memory: int) -> str:
    return f"{memory // MIB}M"
