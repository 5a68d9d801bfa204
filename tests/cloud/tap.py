"""A proxy in front of a sandbox's Google APIs, which logs requests and can answer some itself."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import urllib3
from aiohttp import web
from yarl import URL

from tests.harness import background
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, ZONE
from tpuctl.sandbox.serving import listening, relay, streaming_client

CLUSTER_PATH = f"/v1/projects/{PROJECT}/locations/{LOCATION}/clusters/{CLUSTER}"
NAMED = ("--project", PROJECT, "--location", LOCATION, "--cluster", CLUSTER)
_OVERRIDE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_"


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content) if self.content else None

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")


@dataclass
class Tap:
    url: str
    env: dict
    calls: list = field(default_factory=list)

    @property
    def writes(self):
        return [call for call in self.calls if call.method != "GET" and not call.path.endswith("/wait")]


def google_url(sandbox):
    return sandbox.env[f"{_OVERRIDE}CONTAINER"].rstrip("/")


def ask(sandbox, method, path, body=None):
    """One request straight to the sandbox's Google APIs."""
    headers = {"Authorization": f"Bearer {sandbox.env['CLOUDSDK_AUTH_ACCESS_TOKEN']}"}
    return urllib3.request(
        method, google_url(sandbox) + path, json=body, headers=headers, retries=False
    ).json()


def strangers_pool(sandbox, name, target):
    policy = {
        "type": "HIGH_THROUGHPUT",
        "acceleratorTopology": "4x4x4",
        "acceleratorTopologyMode": "PROVISION_ONLY",
    }
    path = f"/compute/v1/projects/{PROJECT}/regions/{LOCATION}/resourcePolicies"
    ask(sandbox, "POST", path, {"name": "theirs", "workloadPolicy": policy})
    pool = {
        "name": name,
        "initialNodeCount": 16,
        "locations": [ZONE],
        "placementPolicy": {"policyName": "theirs"},
        "config": {"machineType": "tpu7x-standard-4t", "reservationAffinity": {"values": [target]}},
    }
    ask(sandbox, "POST", f"{CLUSTER_PATH}/nodePools", {"nodePool": pool})
    background.eventually(lambda: tpu_pools(sandbox)[name]["status"] != "PROVISIONING")


def tpu_pools(sandbox):
    pools = ask(sandbox, "GET", f"{CLUSTER_PATH}/nodePools")["nodePools"]
    return {pool["name"]: pool for pool in pools if pool["name"] != "default-pool"}


def empty(sandbox):
    """Back to no faults and no pools, without the cost of a new sandbox."""
    sandbox.fault("google-recover")

    def gone():
        pools = tpu_pools(sandbox)
        for name in pools:
            ask(sandbox, "DELETE", f"{CLUSTER_PATH}/nodePools/{name}")
        return not pools

    background.eventually(gone)


@contextmanager
def tapped(sandbox, answer=lambda call: None):
    """`answer(call)` runs on a thread; it returns `(status, body)`, or None to pass the call on."""
    real, calls = google_url(sandbox), []
    identity = [("Authorization", f"Bearer {sandbox.env['CLOUDSDK_AUTH_ACCESS_TOKEN']}")]

    @asynccontextmanager
    async def serving():
        async def handle(request):
            call = Call(
                request.method, request.path, dict(request.query), dict(request.headers), await request.read()
            )
            calls.append(call)
            if own := await asyncio.to_thread(answer, call):
                status, body = own
                return web.Response(status=status, text=body if isinstance(body, str) else json.dumps(body))
            return await relay(request, client, URL(real + request.raw_path, encoded=True), identity)

        application = web.Application()
        application.router.add_route("*", "/{rest:.*}", handle)
        async with streaming_client() as client, listening(application) as url:
            yield url

    with background.entered(serving()) as url:
        env = {
            name: value.replace(real, url)
            for name, value in sandbox.env.items()
            if name.startswith(_OVERRIDE)
        }
        yield Tap(url, env, calls)
