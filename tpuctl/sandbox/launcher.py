"""Puts a sandbox's parts together on one event loop."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tpuctl.errors import TpuctlError, UsageError
from tpuctl.kube.client import Kube
from tpuctl.kube.config import Context, Server, User
from tpuctl.sandbox import control, environment, releases, upstream
from tpuctl.sandbox.apiserver.gate import INTERNAL_USER, Gate
from tpuctl.sandbox.apiserver.kubelets import Kubelets
from tpuctl.sandbox.apiserver.server import ApiServer
from tpuctl.sandbox.apiserver.staging import gate_faults
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.faults import Fault
from tpuctl.sandbox.google import Google
from tpuctl.sandbox.options import CLUSTER, SandboxOptions
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening, streaming_client

_USER = "sandbox-user"
_THREADS = 64


@asynccontextmanager
async def running(
    options: SandboxOptions, directory: Path, on_stop: Callable[[], None] = lambda: None
) -> AsyncIterator[dict[str, str]]:
    """Yields the sandbox's variables. `on_stop` is called when `sandbox down` asks it to end."""
    # The default pool is a few threads, which slow node pools would keep from everything else.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    token, internal_token = secrets.token_hex(), secrets.token_hex()
    authority = Authority()
    gate = Gate({token: _USER, internal_token: INTERNAL_USER})
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(streaming_client())
        if options.kubeconfig:
            real = upstream.connect(options.kubeconfig, options.context)
            backend = upstream.forwarder(real, client)
            if options.real_controllers:
                backend = upstream.with_local_logs(
                    backend, real, Kubelets(client, authority.client_context())
                )
        else:
            backend = ApiServer(gate, client, authority.client_context()).handle
        serving_kube = listening(gate.application(backend), authority.server_context())
        endpoint = await stack.enter_async_context(serving_kube)
        environment.write_kubeconfig(directory / "kubeconfig", endpoint, authority.ca_pem, token)

        server = Server(endpoint, certificate_authority_data=authority.ca_pem)
        internal = Context(CLUSTER, CLUSTER, server, User(token=internal_token))
        cluster = Cluster(real if options.kubeconfig else Kube(internal), options, authority)
        stack.push_async_callback(cluster.stop)
        await cluster.start()

        google = Google(cluster, options, endpoint, authority.ca_pem)
        apis = web.Application(middlewares=[_token_check(token), *google.middlewares])
        apis.add_routes(google.routes)
        controls = web.Application(middlewares=[_token_check(token)])
        controls.add_routes(_controls(gate_faults(gate) | cluster.faults | google.faults, on_stop))
        control_url = await stack.enter_async_context(listening(controls))
        control.Address(control_url, token).write(directory)
        yield environment.variables(
            directory,
            token=token,
            google=await stack.enter_async_context(listening(apis)),
            # A real cluster would run the stand-in releases' images, which need the real manifests.
            mirror=None if options.real_controllers else await stack.enter_async_context(_mirror()),
            inherited=os.environ,
        )


@asynccontextmanager
async def _mirror() -> AsyncIterator[str]:
    """Downloads carry no token, so a secret in the path does its job."""
    assets, site, prefix = web.Application(), web.Application(), f"/{secrets.token_hex(16)}"
    assets.add_routes(releases.routes)
    site.add_subapp(prefix, assets)
    async with listening(site) as url:
        yield url + prefix


def _token_check(token: str) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Authorization") == f"Bearer {token}":
            return await handler(request)
        message = "Request had invalid authentication credentials."
        error = {"code": 401, "message": message, "status": "UNAUTHENTICATED"}
        return web.json_response({"error": error}, status=401)

    return check


def _stage(faults: dict[str, Fault], name: str, arguments: dict[str, str]) -> str:
    if name not in faults:
        raise UsageError(f"There is no fault {name!r}.", fix=f"Use one of: {', '.join(sorted(faults))}.")
    return faults[name].apply(arguments)


def _controls(faults: dict[str, Fault], on_stop: Callable[[], None]) -> list[web.RouteDef]:
    async def describe(_: web.Request) -> web.Response:
        return web.json_response({name: faults[name].summary for name in sorted(faults)})

    async def stage(request: web.Request) -> web.Response:
        try:
            return web.json_response(await asyncio.to_thread(_stage, faults, **await request.json()))
        except TpuctlError as error:
            return web.json_response(control.pack(error), status=400)

    async def stop(_: web.Request) -> web.Response:
        on_stop()
        return web.json_response(None)

    return [web.get("/faults", describe), web.post("/faults", stage), web.post("/stop", stop)]
