"""The fleet as its node labels describe it: block > cube > partition > host."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import Taint
from tpuctl.tpu.topology import CUBE, Topology


class Host(msgspec.Struct, frozen=True, gc=False):
    """A TPU node."""

    name: str
    labels: dict[str, str]
    ready: bool
    cordoned: bool
    taints: tuple[Taint, ...]
    chips: int


@dataclass(frozen=True, eq=False)
class Partition:
    """Hosts that share a partition id. One of shape 4x4x4 is a cube."""

    shape: Topology
    id: str
    hosts: list[Host]

    @property
    def block(self) -> str:
        """The block's id; `Fleet.block_name` gives the name that people know."""
        return self.hosts[0].labels.get(labels.BLOCK, "")

    @property
    def cube(self) -> str:
        return self.hosts[0].labels.get(labels.partition_id(CUBE), "")

    @property
    def pool(self) -> str:
        return self.hosts[0].labels.get(labels.NODE_POOL, "")

    @property
    def sub_block(self) -> str:
        return self.hosts[0].labels.get(labels.SUB_BLOCK_NAME) or self.pool or self.cube

    @property
    def cube_name(self) -> str:
        """The sub-block's name without its block's."""
        return self.sub_block.removeprefix(f"{self.hosts[0].labels.get(labels.BLOCK_NAME)}-")

    @property
    def state(self) -> str:
        """The health that GKE reports. While the labels of its hosts differ, the worse one stands."""
        key = labels.partition_state(self.shape)
        states = {host.labels.get(key, labels.UNSET) for host in self.hosts}
        return min(states, key=lambda state: (state == labels.HEALTHY, state == labels.DEGRADED, state))


class Fleet:
    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts = {host.name: host for host in hosts}
        self._partitions: dict[Topology, dict[str, Partition]] = {}
        self._block_names: dict[str, str | None] = {}
        for host in self.hosts.values():
            block = host.labels.get(labels.BLOCK, "")
            self._block_names[block] = self._block_names.get(block) or host.labels.get(labels.BLOCK_NAME)

    @property
    def blocks(self) -> list[str]:
        """Block ids, in the order of their names."""
        return sorted(filter(None, self._block_names), key=self.block_name)

    def block_name(self, block: str) -> str:
        return self._block_names.get(block) or block

    def block_sizes(self) -> dict[str, int]:
        """In cubes. Sub-blocks are numbered, so a high number shows cubes whose nodes are all missing."""
        numbers: dict[str, list[int]] = {}
        for cube in self.partitions(CUBE).values():
            number = cube.hosts[0].labels.get(labels.SUB_BLOCK_NAME, "").rpartition("-")[2]
            numbers.setdefault(cube.block, []).append(int(number) if number.isdecimal() else 0)
        return {block: max(len(numbers[block]), *numbers[block]) for block in self.blocks if block in numbers}

    def partitions(self, shape: Topology) -> dict[str, Partition]:
        """By id, in the order of their sub-blocks. Only labels say which hosts belong together."""
        if shape not in self._partitions:
            key = labels.partition_id(shape)
            members: dict[str, list[Host]] = {}
            for host in self.hosts.values():
                if key in host.labels:
                    members.setdefault(host.labels[key], []).append(host)
            found = (Partition(shape, id_, hosts) for id_, hosts in members.items())
            self._partitions[shape] = {
                item.id: item for item in sorted(found, key=lambda item: (item.sub_block, item.id))
            }
        return self._partitions[shape]

    def hosts_of(self, topology: Topology, partition_ids: Iterable[str]) -> list[Host]:
        """The hosts under a Slice."""
        known = self.partitions(topology.partition)
        return [host for id_ in partition_ids if id_ in known for host in known[id_].hosts]
