"""Telling the pools for dynamic slicing from static ones, which may share their cluster and reservation."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.cloud.policies import Policy, find_policy
from tpuctl.cloud.pools import NodePool
from tpuctl.cloud.records import region_of
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Forbidden
from tpuctl.session import Session


def read_policies(session: Session, pools: Iterable[NodePool]) -> dict[str, Policy | None]:
    ref, names = session.cluster_ref, sorted({pool.policy for pool in pools if pool.is_tpu7x and pool.policy})
    place = (session.google, ref.project, region_of(ref.location))
    return dict(zip(names, map_concurrently(lambda name: find_policy(*place, name), names), strict=True))


def without_static(session: Session, pools: Iterable[NodePool]) -> list[NodePool]:
    """The TPU7x pools, but for those that are known to have a fixed topology."""
    tpus = [pool for pool in pools if pool.is_tpu7x]
    static = {""}
    with suppress(Forbidden):
        policies = read_policies(session, (pool for pool in tpus if not pool.managed))
        static |= {name for name, policy in policies.items() if policy and not policy.slices_dynamically}
    return [pool for pool in tpus if pool.managed or pool.policy not in static]


def slicing_part(session: Session, gke: GkeCluster) -> GkeCluster:
    """The cluster with only the pools that dynamic slicing asks anything of."""
    return replace(gke, node_pools=tuple(without_static(session, gke.node_pools)))
