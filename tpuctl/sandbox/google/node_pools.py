"""Node pools: each takes one sub-block of the reservation, and brings its nodes to the cluster."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from aiohttp import web

from tpuctl.cloud.pools import Target
from tpuctl.errors import TpuctlError
from tpuctl.manifests import dig
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.google.operations import CLUSTER_LINK, Operations
from tpuctl.sandbox.google.wire import Json, Refusal, read_body
from tpuctl.sandbox.google.world import SubBlock, World
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE
from tpuctl.tpu import labels
from tpuctl.tpu.topology import HOSTS_PER_CUBE

_STOCKOUT = (
    f"Not all instances running in IGM. Expected {HOSTS_PER_CUBE}, running 0. Current errors: "
    f"[GCE_STOCKOUT]: The zone '{ZONE}' does not have enough resources available to fulfill the request."
)
_CPU_POOL = {
    "name": "default-pool",
    "status": "RUNNING",
    "initialNodeCount": 2,
    "locations": [ZONE],
    "config": {"machineType": "n2-standard-96"},
}


class NodePools:
    def __init__(self, world: World, cluster: Cluster, operations: Operations) -> None:
        self._world = world
        self._cluster = cluster
        self._operations = operations
        self._hardware = asyncio.Semaphore(2)  # leaves the loop's threads free for everything else
        world.pools["default-pool"] = dict(_CPU_POOL)

    def described(self) -> list[Json]:
        return [self._describe(pool) for pool in self._world.pools.values()]

    def _describe(self, pool: Json) -> Json:
        """With what the server fills in."""
        conditions = self._world.conditions
        defaults = {
            "version": conditions.version,
            "maxPodsConstraint": {"maxPodsPerNode": "110"},
            "selfLink": f"{CLUSTER_LINK}/nodePools/{pool['name']}",
        }
        config = {"imageType": conditions.image_type, "diskSizeGb": 100, "serviceAccount": "default"}
        return defaults | pool | {"config": config | pool["config"]}

    def _named(self, request: web.Request) -> Json:
        name = request.match_info["name"]
        if name not in self._world.pools:
            raise Refusal(404, f'Not found: node pool "{name}" not found.')
        return self._world.pools[name]

    async def get(self, request: web.Request) -> Json:
        return self._describe(self._named(request))

    async def create(self, request: web.Request) -> Json:
        pool = dig(await read_body(request), "nodePool", default={})
        name = str(dig(pool, "name", default=""))
        if name in self._world.pools:
            path = f"projects/{PROJECT}/zones/{LOCATION}/clusters/{CLUSTER}/nodePools/{name}"
            raise Refusal(409, f"Already exists: {path}.")
        self._validate(name, pool)
        candidates = self._candidates(pool)
        self._operations.admit(name)
        free = [item for item in candidates if item.healthy_hosts and not (item.pool or item.used_elsewhere)]
        home = min(free, key=lambda item: item.degraded, default=None)
        if home:
            home.pool = name
        self._world.pools[name] = pool | {"status": "PROVISIONING"}
        return self._operations.begin("CREATE_NODE_POOL", partial(self._provision, name, home), name)

    def _validate(self, name: str, pool: Json) -> None:
        policy = self._world.policies.get(str(dig(pool, "placementPolicy", "policyName")))
        mode = dig(policy, "workloadPolicy", "acceleratorTopologyMode")
        size = (dig(pool, "config", "machineType"), dig(pool, "initialNodeCount"), dig(pool, "locations"))
        for sound, complaint in (
            (len(name) < 40, "Node_pool.name must be less than 40 characters."),
            (re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", name), "Node_pool.name is not a valid name."),
            (not self._world.conditions.autopilot, "Autopilot node pools cannot be accessed or modified."),
            (policy, "The placement policy was not found."),
            (mode == labels.PROVISION_ONLY, "The sandbox makes only pools whose policy is PROVISION_ONLY."),
            (
                size == (labels.MACHINE_TYPE, HOSTS_PER_CUBE, [ZONE]),
                f"The sandbox makes only pools of {HOSTS_PER_CUBE} {labels.MACHINE_TYPE} nodes in {ZONE}.",
            ),
        ):
            if not sound:
                raise Refusal(400, complaint)

    def _candidates(self, pool: Json) -> list[SubBlock]:
        value = str(dig(pool, "config", "reservationAffinity", "values", 0, default=""))
        target = Target.parse(value)
        found = [
            item for item in self._world.blocks.get(target.block, ()) if target.sub_block in ("", item.name)
        ]
        owned = (target.project or PROJECT, target.reservation) == (self._world.conditions.owner, RESERVATION)
        if not (found and owned):
            raise Refusal(400, f"Reservation block or sub-block {value!r} was not found.")
        return found

    async def _provision(self, name: str, home: SubBlock | None) -> None:
        pool = self._world.pools[name]
        try:
            if not home or home.stocked_out:
                if home:
                    home.stocked_out = False
                await asyncio.sleep(self._world.pool_seconds)
                pool["conditions"] = [{"code": "GCE_STOCKOUT", "message": _STOCKOUT}]
                raise TpuctlError(_STOCKOUT)
            await self._in_pool_time(partial(self.fill, home))
        except TpuctlError as error:
            pool |= {"status": "ERROR", "statusMessage": error.message}
            raise
        pool["status"] = "RUNNING"

    def fill(self, home: SubBlock) -> None:
        """Give the sub-block's pool a node on each healthy host. Blocks."""
        marks = dig(self._world.pools[home.pool], "config", "labels", default={})
        home.hosts_in_use = home.healthy_hosts
        self._cluster.add_pool(
            home.pool, block=home.block, sub_block=home.name, hosts=home.healthy_hosts, labels=marks
        )

    async def delete(self, request: web.Request) -> Json:
        name = self._named(request)["name"]
        if await asyncio.to_thread(self._cluster.pool_has_slices, name):
            raise Refusal(400, f'Node pool "{name}" has active slices.', status="FAILED_PRECONDITION")
        self._operations.admit(name)
        self._named(request)["status"] = "STOPPING"
        return self._operations.begin("DELETE_NODE_POOL", partial(self._remove, name), name)

    async def _remove(self, name: str) -> None:
        await self._in_pool_time(partial(self._cluster.remove_pool, name))
        for item in self._world.sub_blocks.values():
            if item.pool == name:
                item.pool, item.hosts_in_use = "", 0
        del self._world.pools[name]

    async def _in_pool_time(self, change_nodes: Callable[[], None]) -> None:
        """Nodes come and go while the operation runs, so that their number does not lengthen it."""
        whole = asyncio.ensure_future(asyncio.sleep(self._world.pool_seconds))
        await asyncio.sleep(self._world.pool_seconds / 4)
        async with self._hardware:
            await asyncio.to_thread(change_nodes)
        await whole

    async def list(self, _: web.Request) -> Json:
        return {"nodePools": self.described()}
