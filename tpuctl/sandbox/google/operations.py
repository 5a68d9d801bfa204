"""GKE's long-running operations, and its limits on running them side by side."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable

from aiohttp import web

from tpuctl.errors import TpuctlError
from tpuctl.sandbox.google.wire import Json, Refusal, timestamp
from tpuctl.sandbox.google.world import World
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT

LOCATION_LINK = f"https://container.googleapis.com/v1/projects/{PROJECT}/locations/{LOCATION}"
CLUSTER_LINK = f"{LOCATION_LINK}/clusters/{CLUSTER}"

Work = Callable[[], Awaitable[None]]
"""Raises `TpuctlError` to end its operation with that error."""


class Operations:
    def __init__(self, world: World) -> None:
        self._world = world
        self._all: dict[str, Json] = {}
        self._running: dict[str, asyncio.Task[None]] = {}

    def admit(self, pool: str = "") -> None:
        """An operation on the cluster runs alone; those on pools run one to a pool, up to the cap."""
        conditions = self._world.conditions
        rivals = [
            name
            for name in self._running
            if not pool or self._all[name]["targetLink"] in (CLUSTER_LINK, _link(pool))
        ]
        if rivals or time.monotonic() < conditions.busy_until:
            message = f"Cluster is running incompatible operation {rivals[0] if rivals else _new_name()}."
            raise Refusal(400, message, "CLUSTER_ALREADY_HAS_OPERATION", "FAILED_PRECONDITION")
        if len(self._running) >= conditions.most_operations:
            quota = f"hits the concurrent operations quota {conditions.most_operations}"
            raise Refusal(429, f'Too many operations: cluster "{CLUSTER}" {quota}, please try again later.')

    def begin(self, kind: str, work: Work, pool: str = "") -> Json:
        name = _new_name()
        operation = self._all[name] = {
            "name": name,
            "operationType": kind,
            "status": "RUNNING",
            "zone": LOCATION,
            "location": LOCATION,
            "selfLink": f"{LOCATION_LINK}/operations/{name}",
            "targetLink": _link(pool) if pool else CLUSTER_LINK,
            "startTime": timestamp(),
        }
        self._running[name] = asyncio.create_task(self._run(operation, work))
        return operation

    async def _run(self, operation: Json, work: Work) -> None:
        try:
            await work()
        except TpuctlError as error:
            operation |= {"statusMessage": error.message, "error": {"code": 13, "message": error.message}}
        finally:
            operation |= {"status": "DONE", "endTime": timestamp()}
            del self._running[operation["name"]]

    async def list(self, _: web.Request) -> Json:
        return {"operations": [*self._all.values()]} if self._all else {}

    async def get(self, request: web.Request) -> Json:
        name = request.match_info["name"]
        if name not in self._all:
            raise Refusal(404, f"Not found: operation {name}.")
        return self._all[name]


def _link(pool: str) -> str:
    return f"{CLUSTER_LINK}/nodePools/{pool}"


def _new_name() -> str:
    return f"operation-{time.time_ns() // 1_000_000}-{uuid.uuid4()}"
