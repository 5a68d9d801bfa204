"""A cluster's node pools joined with their nodes: how full each is, where it sits, and who is on it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec

from tpuctl.cloud.pools import NodePool, Target
from tpuctl.cloud.reservations import Reservation
from tpuctl.cluster.nodes import TPU_NODES
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.errors import Denied, Unreachable
from tpuctl.kube import resources
from tpuctl.kube.records import Record
from tpuctl.provision.hardware.reservations import Cube
from tpuctl.session import Session
from tpuctl.tpu import labels


class _Labels(Record, frozen=True):
    pool: str = msgspec.field(default="", name=labels.NODE_POOL)
    block: str = msgspec.field(default="", name=labels.BLOCK_NAME)
    sub_block: str = msgspec.field(default="", name=labels.SUB_BLOCK_NAME)
    sub_block_id: str = msgspec.field(default="", name=labels.SUB_BLOCK)


class _Metadata(Record, frozen=True):
    labels: _Labels = _Labels()


class _Node(Record, frozen=True):
    metadata: _Metadata = _Metadata()


@dataclass(frozen=True, eq=False)
class PoolState:
    pool: NodePool
    nodes: list[_Labels] | None
    """None when the nodes could not be read."""

    @property
    def status(self) -> str:
        """GKE's, except that a running pool short of nodes is FILLING."""
        short = self.nodes is not None and len(self.nodes) < self.pool.initial_node_count
        return "FILLING" if short and self.pool.status == "RUNNING" else self.pool.status

    @cached_property
    def place(self) -> Target:
        """Its target. Where GKE chose the block or sub-block, only the nodes know which."""
        target, node = self.pool.target, self.nodes[0] if self.nodes else _Labels()
        return target._replace(block=target.block or node.block, sub_block=target.sub_block or node.sub_block)

    @property
    def where(self) -> str:
        place = self.place
        return (place.sub_block or place.block).removeprefix(f"{place.reservation}-")

    @cached_property
    def _sub_block_ids(self) -> set[str]:
        return {node.sub_block_id for node in self.nodes or () if node.sub_block_id}

    def draws_on(self, reservation: Reservation) -> bool:
        # The owner is not compared: a pool may name it by number, by id or not at all.
        return self.pool.target.reservation == reservation.name and reservation.zone in self.pool.locations

    def sits_on(self, cube: Cube) -> bool:
        named = (self.place.block, self.place.sub_block) == (cube.block.name, cube.sub_block.name)
        return named or cube.sub_block.physical_topology.sub_block in self._sub_block_ids


def read_pool_nodes(session: Session) -> dict[str, list[_Labels]] | None:
    """The TPU nodes of each pool, or None if Kubernetes cannot be asked."""
    try:
        nodes = session.kube.list(resources.NODE, into=_Node, labels=TPU_NODES, metadata_only=True)
    except (Denied, Unreachable) as error:
        session.reporter.warn(f"The nodes are unknown. {error.message}")
        return None
    by_pool = defaultdict(list)
    for node in nodes:
        by_pool[node.metadata.labels.pool].append(node.metadata.labels)
    return by_pool


def join_pools(pools: Iterable[NodePool], nodes: dict[str, list[_Labels]] | None) -> list[PoolState]:
    """The TPU7x pools, by name."""
    return [
        PoolState(pool, None if nodes is None else nodes.get(pool.name, []))
        for pool in sorted(pools, key=lambda pool: pool.name)
        if pool.is_tpu7x
    ]


def pool_users(occupancy: Occupancy) -> dict[str, list[str]]:
    """What each pool's deletion would hit, in words. GKE refuses it under an idle Slice too."""
    hosts = occupancy.fleet.hosts
    users: dict[str, str] = {
        name: f"Slice {host.labels[labels.ACTIVE_SLICE]}"
        for name, host in hosts.items()
        if labels.ACTIVE_SLICE in host.labels
    }
    users |= {name: f"idle Slice {item.slice.name}" for name, item in occupancy.wired.items()}
    for name, holder in occupancy.holders.items():
        users[name] = f"job {holder.namespace}/{holder.name}" if holder.namespace else f"Slice {holder.name}"
    by_pool = defaultdict(set)
    for name in users.keys() & hosts.keys():
        by_pool[hosts[name].labels.get(labels.NODE_POOL, "")].add(users[name])
    return {pool: sorted(names) for pool, names in by_pool.items()}
