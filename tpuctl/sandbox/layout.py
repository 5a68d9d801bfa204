"""The sandbox's reservation: its blocks and sub-blocks, as Google's APIs and the nodes name them."""

import hashlib
from dataclasses import dataclass

from tpuctl.sandbox.options import RESERVATION, SandboxOptions


def physical_id(name: str) -> str:
    """The opaque hash that stands for a block, sub-block or host in the physical topology."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Block:
    name: str
    sub_blocks: tuple[str, ...]


def blocks(options: SandboxOptions) -> list[Block]:
    names = [f"{RESERVATION}-block-{number:04}" for number in range(1, options.blocks + 1)]
    numbers = range(1, options.sub_blocks + 1)
    return [Block(name, tuple(f"{name}-subblock-{n:04}" for n in numbers)) for name in names]
