"""Whether a request fits, where, and what is in the way. This is the rule that Kueue applies."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Fleet, Host, Partition
from tpuctl.tpu.scheduling import TPU_TOLERATION, NodeRules
from tpuctl.tpu.topology import CHIPS_PER_HOST, PARTITION_SHAPES, Topology

PLAIN_RULES = NodeRules({}, (), (TPU_TOLERATION,))


class Request(NamedTuple):
    topology: Topology
    replicas: int = 1
    healthy_only: bool = False
    across_blocks: bool = False
    rules: NodeRules = PLAIN_RULES
    levels: frozenset[str] = frozenset()
    """The labels of the queue's Topology. Kueue overlooks a node that lacks any of them."""

    def __str__(self) -> str:
        return f"{self.replicas} x {self.topology}" if self.replicas > 1 else str(self.topology)

    @property
    def needed_per_block(self) -> int:
        """Partitions that must lie in one block: all replicas of one replicatedJob do."""
        return self.topology.partitions * (1 if self.across_blocks else self.replicas)

    @property
    def groups(self) -> int:
        """How many times `needed_per_block` is needed."""
        return self.replicas if self.across_blocks else 1


class Obstacle(NamedTuple):
    """Why a partition cannot be used even when idle."""

    kind: Literal["incomplete", "not-ready", "cordoned", "chips", "label", "state", "taint", "selector"]
    host: str | None
    detail: str

    def __str__(self) -> str:
        """What follows the partition's name in a sentence."""
        return f"has node {self.host}, which {self.detail}" if self.host else self.detail


@dataclass
class BlockSurvey:
    """One block's partitions of the requested shape."""

    id: str
    name: str
    free: list[Partition] = field(default_factory=list)
    busy: list[Partition] = field(default_factory=list)
    unusable: list[tuple[Partition, Obstacle]] = field(default_factory=list)

    @property
    def usable(self) -> int:
        return len(self.free) + len(self.busy)


def host_obstacle(host: Host, request: Request) -> Obstacle | None:
    if not host.ready:
        return Obstacle("not-ready", host.name, "is not Ready")
    if host.cordoned:
        return Obstacle("cordoned", host.name, "is cordoned")
    if host.chips < CHIPS_PER_HOST:
        return Obstacle("chips", host.name, f"offers {host.chips} of {CHIPS_PER_HOST} chips")
    if taint := request.rules.untolerated(host.taints):
        return Obstacle("taint", host.name, f"has the taint {taint}")
    if missing := [key for key in request.levels if key not in host.labels]:
        return Obstacle("label", host.name, f"lacks the label {min(missing)}")
    return None


def obstacle(partition: Partition, request: Request) -> Obstacle | None:
    if len(partition.hosts) < partition.shape.hosts:
        return Obstacle("incomplete", None, f"has {len(partition.hosts)} of {partition.shape.hosts} nodes")
    state_key = labels.partition_state(partition.shape)
    accepted = (labels.HEALTHY,) if request.healthy_only else (labels.HEALTHY, labels.DEGRADED)
    # The slice webhook leaves health to a pod that names the state label itself.
    judges_health = state_key in request.rules.keys
    # Every node carries the partition's state, so look first for the one that causes it.
    for host in partition.hosts:
        if found := host_obstacle(host, request):
            return found
    for host in partition.hosts:
        state = host.labels.get(state_key, labels.UNSET)
        selected = request.rules.selects(host.labels)
        if state not in accepted and not (judges_health and selected):
            return Obstacle("state", None, f"is {state}")
        if not selected:
            return Obstacle("selector", host.name, "does not match the job's node selector or affinity")
    return None


def survey(fleet: Fleet, request: Request, occupied: Container[str]) -> list[BlockSurvey]:
    """Sort every partition into free, busy or unusable. `occupied` holds node names."""
    blocks = {block: BlockSurvey(block, fleet.block_name(block)) for block in fleet.blocks}
    for partition in fleet.partitions(request.topology.partition).values():
        if not (block := blocks.get(partition.block)):
            continue
        if found := obstacle(partition, request):
            block.unusable.append((partition, found))
        elif any(host.name in occupied for host in partition.hosts):
            block.busy.append(partition)
        else:
            block.free.append(partition)
    return list(blocks.values())


def place(fleet: Fleet, request: Request, occupied: Container[str]) -> list[list[Partition]] | None:
    """The partitions of each replica, leaving the most room for others; None if it does not fit."""
    return place_in(survey(fleet, request, occupied), request)


def place_in(blocks: Iterable[BlockSurvey], request: Request) -> list[list[Partition]] | None:
    free = [_tightest_first(block.free) for block in blocks]
    size = request.topology.partitions
    replicas: list[list[Partition]] = []
    while len(replicas) < request.replicas:
        roomy = [partitions for partitions in free if len(partitions) >= request.needed_per_block]
        if not roomy:
            return None
        chosen = min(roomy, key=len)
        replicas += [chosen[start : start + size] for start in range(0, request.needed_per_block, size)]
        del chosen[: request.needed_per_block]
    return replicas


def _tightest_first(free: Iterable[Partition]) -> list[Partition]:
    """Fill cubes that are broken into already, and leave degraded ones and those due for maintenance."""
    partitions = list(free)
    if not partitions:
        return []
    shape = partitions[0].shape
    parent_keys = [
        labels.partition_id(parent) for parent in PARTITION_SHAPES[: PARTITION_SHAPES.index(shape)]
    ]
    parents = {item: [(key, item.hosts[0].labels.get(key, "")) for key in parent_keys] for item in partitions}
    room = Counter(parent for chain in parents.values() for parent in chain)

    def rank(partition: Partition) -> tuple[bool, bool, list[tuple[int, tuple[str, str]]]]:
        due = any(labels.MAINTENANCE_TIME in host.labels for host in partition.hosts)
        return (
            partition.state != labels.HEALTHY,
            due,
            [(room[parent], parent) for parent in parents[partition]],
        )

    return sorted(partitions, key=rank)
