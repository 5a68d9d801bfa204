"""What stands between a request and its API: permissions, quotas and an unreliable network."""

import random
from collections.abc import Awaitable, Callable
from datetime import timedelta

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tpuctl.clock import now
from tpuctl.sandbox.google.wire import Answer, Json, Refusal, read_body
from tpuctl.sandbox.google.world import World
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT

_ONLY = {"own_project": PROJECT, "location": LOCATION, "cluster": CLUSTER}


class Access:
    def __init__(self, world: World) -> None:
        self._world = world
        self._dice = random.Random(0)

    def guarded(self, permission: str, answer: Answer) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            if permission in self._world.conditions.denied:
                raise Refusal(403, f"Required '{permission}' permission for '{request.path}'.", "forbidden")
            if any(request.match_info.get(part, name) != name for part, name in _ONLY.items()):
                raise Refusal(404, f"Not found: {request.path.partition('v1/')[2]}.")
            return web.json_response(await answer(request))

        return handle

    @property
    def middleware(self) -> Middleware:
        @web.middleware
        async def serve(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                return await self._serve(request, handler)
            except Refusal as refusal:
                return refusal.response()
            except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
                return Refusal(400, f"The sandbox does not serve {request.method} {request.path}.").response()

        return serve

    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        conditions = self._world.conditions
        if conditions.rate_limited and request.path.startswith("/compute/"):
            conditions.rate_limited -= 1
            raise Refusal(403, "Rate Limit Exceeded", "rateLimitExceeded")
        flaky = self._dice.randrange(100) < conditions.flaky_percent
        mishap = self._dice.choice(("429", "503", "reset")) if flaky else ""
        if mishap.isdecimal():
            raise Refusal(int(mishap), "The service is currently unable to take the request.")
        response = await handler(request)
        if conditions.lost_replies and request.method == "POST" and request.path.endswith("/nodePools"):
            conditions.lost_replies -= 1
            mishap = "reset"
        if mishap and request.transport:  # the worst kind: the request has had its effect
            request.transport.abort()
        return response

    async def test_permissions(self, request: web.Request) -> Json:
        asked = (await read_body(request)).get("permissions", [])
        granted = [name for name in asked if name not in self._world.conditions.denied]
        return {"permissions": granted} if granted else {}

    async def impersonate(self, request: web.Request) -> Json:
        """The sandbox has one identity, so every service account gets the caller's own token."""
        token = request.headers["Authorization"].removeprefix("Bearer ")
        return {"accessToken": token, "expireTime": f"{now() + timedelta(hours=1):%FT%T}Z"}
