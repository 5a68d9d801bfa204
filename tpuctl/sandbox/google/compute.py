"""Compute Engine's operations and resource policies."""

import uuid
from collections.abc import Awaitable, Callable

from aiohttp import web

from tpuctl.manifests import dig
from tpuctl.sandbox.google.wire import COMPUTE_LINK, Json, Refusal, missing, page, read_body
from tpuctl.sandbox.google.world import World
from tpuctl.sandbox.options import LOCATION, PROJECT

_REGION = f"projects/{PROJECT}/regions/{LOCATION}"


class ComputeOperations:
    """The work is done at once. Its operation still reads RUNNING until it is asked about."""

    def __init__(self) -> None:
        self._all: dict[str, Json] = {}

    async def perform(
        self, request: web.Request, kind: str, work: Callable[[], Awaitable[None]], target: str = ""
    ) -> Json:
        name = f"operation-{request.query.get('requestId') or uuid.uuid4()}"
        if name not in self._all:
            await work()
            path = request.path.removeprefix("/compute/v1/")
            scope = "/".join([COMPUTE_LINK, *path.split("/")[:4]])
            self._all[name] = {
                "kind": "compute#operation",
                "name": name,
                "operationType": kind,
                "zone" if "zone" in request.match_info else "region": scope,
                "selfLink": f"{scope}/operations/{name}",
                "targetLink": f"{COMPUTE_LINK}/{target or path.removesuffix(f'/{kind}')}",
            }
        return self._all[name] | {"status": "RUNNING", "progress": 0}

    async def get(self, request: web.Request) -> Json:
        name = request.match_info["name"]
        if name not in self._all:
            raise missing(name)
        return self._all[name] | {"status": "DONE", "progress": 100}


class Policies:
    def __init__(self, world: World, operations: ComputeOperations) -> None:
        self._world = world
        self._operations = operations

    async def list(self, request: web.Request) -> Json:
        return page(request, [self._world.policies[name] for name in sorted(self._world.policies)])

    async def get(self, request: web.Request) -> Json:
        name = request.match_info["name"]
        if name not in self._world.policies:
            raise missing(_path(name))
        return self._world.policies[name]

    async def create(self, request: web.Request) -> Json:
        policy = await read_body(request)
        name = str(policy.get("name", ""))

        async def work() -> None:
            if not (name and dig(policy, "workloadPolicy", "type")):
                raise Refusal(400, "The sandbox makes only named workload policies.", "invalid")
            if name in self._world.policies:
                raise Refusal(409, f"The resource '{_path(name)}' already exists", "alreadyExists")
            self._world.policies[name] = policy | {
                "kind": "compute#resourcePolicy",
                "region": f"{COMPUTE_LINK}/{_REGION}",
                "selfLink": f"{COMPUTE_LINK}/{_path(name)}",
                "status": "READY",
            }

        return await self._operations.perform(request, "insert", work, _path(name))

    async def delete(self, request: web.Request) -> Json:
        async def work() -> None:
            name = (await self.get(request))["name"]
            for pool in self._world.pools.values():
                if dig(pool, "placementPolicy", "policyName") == name:
                    message = f"The resource '{_path(name)}' is already being used by '{pool['name']}'"
                    raise Refusal(400, message, "resourceInUseByAnotherResource")
            del self._world.policies[name]

        return await self._operations.perform(request, "delete", work)


def _path(name: str) -> str:
    return f"{_REGION}/resourcePolicies/{name}"
