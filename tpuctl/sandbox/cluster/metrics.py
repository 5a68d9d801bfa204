"""The Kueue slice controller's /metrics: HTTPS, behind port-forward and a token check."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from tpuctl.errors import Unauthenticated
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.config import Context, User
from tpuctl.manifests import Manifest, dig
from tpuctl.sandbox.cluster.addons import SLICE_CONTROLLER, addon_of
from tpuctl.sandbox.cluster.logs import requested_pod
from tpuctl.sandbox.cluster.objects import condition, holds
from tpuctl.sandbox.cluster.slices import state_of
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import LOOPBACK, listening
from tpuctl.slices.metrics.endpoint import PATH, PORT
from tpuctl.tpu import labels

if TYPE_CHECKING:
    import ssl

    from tpuctl.sandbox.cluster.assembly import Cluster

BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
"""The sandbox's own: the real buckets are not documented."""

_COUNTER_LABELS = {
    "slices_created": "is_reusable",
    "workload_processed": "target_state",
    "problem": "problem",
}
_DATA, _ERROR = b"\0", b"\1"


def serve_controller_metrics(cluster: Cluster) -> None:
    cluster.kubelet_routes.append(web.get("/portForward/{namespace}/{pod}", _Endpoint(cluster).forward))


class _Endpoint:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return Authority().server_context()  # as on GKE, no authority that a client knows has signed it

    async def forward(self, request: web.Request) -> web.StreamResponse:
        pod, port = requested_pod(self._cluster.store, request), request.query.get("port", "")
        if not port.isdecimal() or int(port) > 65535:
            raise web.HTTPBadRequest(text="the sandbox forwards one port, over WebSocket")
        tunnel = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await tunnel.prepare(request)
        with suppress(ConnectionError):
            for channel in (_DATA, _ERROR):
                await tunnel.send_bytes(channel + int(port).to_bytes(2, "little"))
            if (addon_of(pod), int(port)) == (SLICE_CONTROLLER, PORT):
                await self._connect(tunnel)
            else:
                await tunnel.send_bytes(_ERROR + b"connection refused: no container runs in the sandbox")
        await tunnel.close()
        return tunnel

    async def _connect(self, tunnel: web.WebSocketResponse) -> None:
        async def pass_back() -> None:
            with suppress(ConnectionError):
                while chunk := await reader.read(65536):
                    await tunnel.send_bytes(_DATA + chunk)
            await tunnel.close()

        application = web.Application()
        application.router.add_get(PATH, self._serve)
        async with listening(application, self._tls) as url:
            reader, writer = await asyncio.open_connection(LOOPBACK, URL(url).port)
            answering = asyncio.create_task(pass_back())
            with closing(writer):
                async for message in tunnel:
                    writer.write(message.data[1:])
            await answering

    async def _serve(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._authorize, request.headers.get("Authorization", "").partition(" ")[2])
        return web.Response(text="".join(f"{line}\n" for line in await asyncio.to_thread(self._exposition)))

    def _authorize(self, token: str) -> None:
        """The API server decides, as it does for the real controller."""
        if not token:
            raise web.HTTPUnauthorized
        own = self._cluster.store.kube.context
        caller = Kube(Context(own.name, own.cluster_name, own.server, User(token=token)))
        spec = {"nonResourceAttributes": {"path": PATH, "verb": "get"}}
        try:
            review = caller.call("POST", resources.ACCESS_REVIEW.path(), body={"spec": spec}, into=Manifest)
        except Unauthenticated:
            raise web.HTTPUnauthorized from None
        if not dig(review, "status", "allowed"):
            raise web.HTTPForbidden

    def _exposition(self) -> list[str]:
        metrics, lines = self._cluster.slice_check.metrics, []
        with self._cluster.loop.paused():
            counts = Counter({("slices_gc", ""): 0})
            counts.update(metrics.counts)
            for (name, value), count in sorted(counts.items()):
                label = f'{{{_COUNTER_LABELS[name]}="{value}"}}' if name in _COUNTER_LABELS else ""
                lines.append(f"tpu_ac_{name}{label} {count}")
            for name, seconds in metrics.seconds.items():
                for bound in (*map(str, BOUNDS), "+Inf"):
                    count = sum(took <= float(bound) for took in seconds)
                    lines.append(f'tpu_ac_{name}_bucket{{le="{bound}"}} {count}')
                lines += [f"tpu_ac_{name}_sum {sum(seconds)}", f"tpu_ac_{name}_count {len(seconds)}"]
            states = Counter(map(_gauge_labels, self._cluster.store.all("Slice")))
        return lines + [f"tpu_ac_slices_status{{{text}}} {count}" for text, count in states.items()]


def _gauge_labels(slice_: Manifest) -> str:
    """The name of the first label is a guess, so tpuctl relies on none."""
    reusable = bool(condition(slice_, labels.IN_USE_CONDITION))
    in_use = holds(slice_, labels.IN_USE_CONDITION) or not reusable
    flags = f'is_reusable="{reusable}",in_use="{bool(in_use)}"'.lower()
    return f'status="{state_of(slice_) or "CREATED"}",{flags}'
