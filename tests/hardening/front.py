"""A still copy of a sandbox's Kubernetes and Google APIs, which misbehaves in its own way for each run.

Writes never land, so any number of commands can meet the same cluster at once.
"""

import asyncio
import base64
import json
import secrets
import threading
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from yarl import URL

from tests.cloud.tap import google_url
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening, relay, streaming_client

KUBE, GOOGLE = "kube", "google"
_READING_POSTS = (":testIamPermissions", "reviews")


@dataclass
class Visit:
    """One run of one command, which the front knows by its token."""

    behaviour: Callable
    token: str = field(default_factory=lambda: f"secret-{secrets.token_hex(8)}")
    requests: list = field(default_factory=list)
    stalled: threading.Event = field(default_factory=threading.Event)


@dataclass
class Call:
    service: str
    request: web.Request
    visit: Visit
    forward: Callable
    """Awaited, it gives the healthy answer."""

    async def stall(self):
        self.visit.stalled.set()
        await asyncio.Future()


class Front:
    def __init__(self, sandbox):
        self._sandbox, self._visits, self._answers = sandbox, {}, {}
        self.authority = Authority()
        self.urls = {}

    def expect(self, behaviour):
        visit = Visit(behaviour)
        self._visits[visit.token] = visit
        return visit

    @asynccontextmanager
    async def serving(self):
        kube, plain, google = (web.Application() for _ in range(3))
        for application, service in ((kube, KUBE), (plain, KUBE), (google, GOOGLE)):
            application.router.add_route("*", "/{rest:.*}", partial(self._handle, service))
        async with (
            streaming_client() as self._client,
            listening(kube, self.authority.server_context()) as self.urls[KUBE],
            listening(plain) as self.plain_url,
            listening(google) as self.urls[GOOGLE],
        ):
            yield self

    async def _handle(self, service, request):
        visit = self._visits[request.headers["Authorization"].removeprefix("Bearer ")]
        visit.requests.append((service, request.method, request.path_qs))
        return await visit.behaviour(Call(service, request, visit, partial(self._forward, service, request)))

    async def _forward(self, service, request):
        sandbox = self._sandbox
        if request.query.get("watch"):
            await web.StreamResponse().prepare(request)
            await asyncio.Future()
        root = sandbox.url if service == KUBE else google_url(sandbox)
        token = sandbox.token if service == KUBE else sandbox.env["CLOUDSDK_AUTH_ACCESS_TOKEN"]
        url, identity = URL(root + request.raw_path, encoded=True), {"Authorization": f"Bearer {token}"}
        if "Upgrade" in request.headers:
            return await relay(request, self._client, url, identity.items(), ssl=sandbox.tls)
        body = await request.read()
        if request.method != "GET" and not request.path.endswith(_READING_POSTS):
            assert service == KUBE, "a case may only plan its changes to Google's resources"
            if request.method == "DELETE":
                return web.json_response({})
            url = url.update_query(dryRun="All")
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        key = (request.method, url, body, *headers.values())
        if key not in self._answers:
            options = {"data": body or None, "headers": headers | identity, "ssl": sandbox.tls}
            async with self._client.request(request.method, url, **options) as answer:
                self._answers[key] = answer.status, self._readdressed(await answer.text())
        status, text = self._answers[key]
        return web.Response(status=status, text=text)

    def _readdressed(self, text):
        """GKE must name the front as the cluster's endpoint."""
        if "masterAuth" not in text:
            return text
        cluster = json.loads(
            text.replace(f':{URL(self._sandbox.url).port}"', f':{URL(self.urls[KUBE]).port}"')
        )
        cluster["masterAuth"]["clusterCaCertificate"] = base64.b64encode(self.authority.ca_pem).decode()
        return json.dumps(cluster)
