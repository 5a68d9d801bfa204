"""The front door of either API server: it checks the token and stages failures."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from tpuctl.sandbox.apiserver.reading import is_watch, watch_event
from tpuctl.sandbox.apiserver.status import StatusError

# The sandbox's own hardware and controllers, which staged failures spare.
INTERNAL_USER = "system:sandbox"


@dataclass
class Refusal:
    code: int
    method: str
    path: str
    remaining: float

    def covers(self, request: web.Request) -> bool:
        return self.remaining > 0 and self.method in ("", request.method) and self.path in request.path


class Gate:
    def __init__(self, users: dict[str, str]) -> None:
        """`users` gives the user name for each valid token."""
        self.users = users
        self.refusals: list[Refusal] = []
        self._watches: dict[asyncio.BaseTransport, str] = {}
        self._expired: Counter[str] = Counter()

    def application(self, handler: Handler) -> web.Application:
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                if self.user(request) == INTERNAL_USER:
                    return await handler(request)
                return await self._with_faults(request, handler)
            except StatusError as error:
                return error.response()
            except (aiohttp.ClientError, ConnectionError) as error:
                return StatusError(500, f"error dialing backend: {error}").response()

        application = web.Application(client_max_size=3 * 2**20)  # a real server's limit
        application.router.add_route("*", "/{path:.*}", guarded)
        return application

    def user(self, request: web.Request) -> str:
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if token not in self.users:
            raise StatusError(401, "Unauthorized")
        return self.users[token]

    def cut_watches(self, *, expire: bool) -> int:
        """Close every open watch; with `expire`, answer each attempt to resume one with a 410."""
        watches = dict(self._watches)
        if expire:
            self._expired.update(watches.values())
        for transport in watches:
            transport.close()
        return len(watches)

    async def _with_faults(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        for refusal in self.refusals:
            if refusal.covers(request):
                refusal.remaining -= 1
                phrase = HTTPStatus(refusal.code).phrase.lower()
                raise StatusError(refusal.code, f"{phrase} (a fault staged in the sandbox)")
        transport = request.transport
        if transport is None or not is_watch(request):
            return await handler(request)
        if self._expired[request.path]:
            self._expired[request.path] -= 1
            expired = StatusError(410, "too old resource version")
            return web.json_response(body=watch_event("ERROR", expired.body))
        self._watches[transport] = request.path
        try:
            return await handler(request)
        finally:
            del self._watches[transport]
