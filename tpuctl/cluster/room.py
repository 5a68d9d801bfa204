"""Is there room for a request: now, once others end, or never; and what is in the way."""

from collections import Counter
from typing import Literal

import msgspec

from tpuctl.cluster.occupancy import Holder, Occupancy
from tpuctl.reports import counted, listed
from tpuctl.tpu.fit import BlockSurvey, Request, place_in, survey
from tpuctl.tpu.fleet import Partition

Verdict = Literal["fits-now", "fits-once-others-end", "never-fits"]


class Placement(msgspec.Struct, frozen=True):
    """Where one replica could go. Kueue may choose other partitions."""

    block: str
    sub_blocks: list[str]
    partition_ids: list[str]


class Unusable(msgspec.Struct, frozen=True):
    sub_block: str
    partition_id: str
    kind: str
    """The kind of `Obstacle`."""
    node: str | None
    reason: str


class BlockRoom(msgspec.Struct, frozen=True):
    """Counted in partitions of the requested shape."""

    name: str
    free: int
    busy: int
    unusable: list[Unusable]


class Room(msgspec.Struct, frozen=True):
    topology: str
    replicas: int
    fits: bool
    verdict: Verdict
    summary: str
    placement: list[Placement]
    in_the_way: list[Holder]
    """Those whose end would make room."""
    verdict_across_blocks: Verdict
    """The verdict if each replica could take a block of its own."""
    blocks: list[BlockRoom]


def find_room(occupancy: Occupancy, request: Request) -> Room:
    blocks = survey(occupancy.fleet, request, occupancy.holders)
    verdict = _verdict(blocks, request)
    names = {block.id: block.name for block in blocks}
    placement = [
        Placement(
            names[replica[0].block],
            [partition.sub_block for partition in replica],
            [partition.id for partition in replica],
        )
        for replica in place_in(blocks, request) or ()
    ]
    in_the_way: list[Holder] = []
    if verdict == "fits-now":
        used = {item.block for item in placement}
        found = listed(f"{block.name} has {len(block.free)} free" for block in blocks if block.name in used)
    elif verdict == "never-fits":
        found = _why_never(blocks, request)
    else:
        found, in_the_way = _why_not_now(blocks, request, occupancy.holders)
    return Room(
        str(request.topology),
        request.replicas,
        verdict == "fits-now",
        verdict,
        f"{request} needs {_need(request)}; {found}.",
        placement,
        in_the_way,
        _verdict(blocks, request._replace(across_blocks=True)),
        [_block_room(block) for block in blocks],
    )


def _verdict(blocks: list[BlockSurvey], request: Request) -> Verdict:
    need = request.needed_per_block
    if sum(len(block.free) // need for block in blocks) >= request.groups:
        return "fits-now"
    if sum(block.usable // need for block in blocks) >= request.groups:
        return "fits-once-others-end"
    return "never-fits"


def _need(request: Request) -> str:
    unit = "partition" if request.topology.is_sub_slice else "cube"
    amount = counted(request.needed_per_block, f"healthy {unit}" if request.healthy_only else unit)
    amount += " in one block" if request.needed_per_block > 1 else ""
    return f"{amount} for each replica" if request.groups > 1 else amount


def _why_never(blocks: list[BlockSurvey], request: Request) -> str:
    if not blocks:
        return "the cluster has no TPU7x nodes for dynamic slicing"
    best = max(blocks, key=lambda block: (block.usable, len(block.unusable)))
    unusable = [item for block in blocks for item in block.unusable] if request.groups > 1 else best.unusable
    if not best.usable and not best.unusable:
        return f"no node is labelled with a {request.topology.partition} partition"
    if request.groups > 1:
        room = sum(block.usable // request.needed_per_block for block in blocks)
        found = f"even when idle, the fleet has room for {counted(room, 'replica')}"
    else:
        subject = f"the largest block, {best.name}," if len(blocks) > 1 else best.name
        found = f"{subject} has {best.usable} usable even when idle"
    if not unusable:
        return found
    partition, obstacle = unusable[0]
    subject = f"one in {partition.cube_name}" if partition.shape.is_sub_slice else partition.cube_name
    if len(unusable) == 1:
        return f"{found}, and {subject} {obstacle}"
    return f"{found}, and {len(unusable):,} unusable ({subject} {obstacle})"


def _why_not_now(
    blocks: list[BlockSurvey], request: Request, holders: dict[str, Holder]
) -> tuple[str, list[Holder]]:
    wanted = _easiest_to_free(blocks, request, holders)
    held = [holders[host.name] for partition in wanted for host in partition.hosts if host.name in holders]
    culprits = [holder for holder, _ in Counter(held).most_common()]
    if request.groups > 1:
        room = sum(len(block.free) // request.needed_per_block for block in blocks)
        found = f"there is room for {counted(room, 'replica')}"
    else:
        block = next(block for block in blocks if block.id == wanted[0].block)
        found = f"{block.name} has {len(block.free) or 'none'} free"
    whole = len(held) == len(wanted) * request.topology.partition.hosts
    share = "" if whole else f"{counted(len(held), 'node')} of "
    unit = "partition" if request.topology.is_sub_slice else "cube"
    missing = f"the missing {unit}" if len(wanted) == 1 else f"the {len(wanted):,} missing {unit}s"
    verb = "holds" if len(culprits) == 1 else "hold"
    return f"{found}, and {listed(map(str, culprits), 3)} {verb} {share}{missing}", culprits


def _easiest_to_free(
    blocks: list[BlockSurvey], request: Request, holders: dict[str, Holder]
) -> list[Partition]:
    """Busy partitions that would complete the request. Jobs end by themselves; a lone Slice does not."""

    def effort(partition: Partition) -> tuple[bool, int, int, str]:
        held = [holders[host.name] for host in partition.hosts if host.name in holders]
        return any(not holder.namespace for holder in held), len(set(held)), len(held), held[0].name

    need = request.needed_per_block
    queues = [[*block.free, *sorted(block.busy, key=effort)] for block in blocks]
    busy = {partition for block in blocks for partition in block.busy}
    wanted: list[Partition] = []
    for _ in range(request.groups):
        roomy = (queue for queue in queues if len(queue) >= need)
        chosen = min(roomy, key=lambda queue: len(busy.intersection(queue[:need])))
        wanted += [partition for partition in chosen[:need] if partition in busy]
        del chosen[:need]
    return wanted


def _block_room(block: BlockSurvey) -> BlockRoom:
    unusable = [
        Unusable(partition.sub_block, partition.id, obstacle.kind, obstacle.host, obstacle.detail)
        for partition, obstacle in block.unusable
    ]
    return BlockRoom(block.name, len(block.free), len(block.busy), unusable)
