"""The kubelet's log endpoint, which the API server calls for `kubectl logs`."""

import asyncio
import contextlib
import time
from collections import deque
from datetime import UTC, datetime
from itertools import islice, takewhile

from aiohttp import web

from tpuctl.sandbox.cluster.kubelet import Kubelet, previous_run
from tpuctl.sandbox.cluster.objects import Obj
from tpuctl.sandbox.cluster.runs import Run
from tpuctl.sandbox.cluster.store import Store

_FOLLOW_SECONDS = 0.25


def requested_pod(store: Store, request: web.Request) -> Obj:
    """The pod of a kubelet route that has `{namespace}` and `{pod}` in its path."""
    name = request.match_info["pod"]
    if pod := store.get("Pod", name, request.match_info["namespace"]):
        return pod
    raise web.HTTPNotFound(text=f'pod "{name}" does not exist')


def log_route(store: Store, kubelet: Kubelet) -> web.RouteDef:
    async def serve(request: web.Request) -> web.StreamResponse:
        pod = requested_pod(store, request)
        run = _chosen_run(request, pod, kubelet.runs(pod, request.match_info["container"]))
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            await _stream(request, run, response)
        return response

    return web.get("/containerLogs/{namespace}/{pod}/{container}", serve)


def _is_set(request: web.Request, option: str) -> bool:
    return request.query.get(option, "").lower() in ("true", "1")


def _chosen_run(request: web.Request, pod: Obj, runs: list[Run]) -> Run:
    subject = 'container "{container}" in pod "{pod}"'.format_map(request.match_info)
    if not runs:
        raise web.HTTPBadRequest(text=f"{subject} is waiting to start")
    if not _is_set(request, "previous"):
        return runs[-1]
    if previous := previous_run(pod, runs):
        return previous
    raise web.HTTPBadRequest(text=f"previous terminated {subject} not found")


def _since(request: web.Request) -> float:
    if moment := request.query.get("sinceTime"):
        return datetime.fromisoformat(moment).timestamp()
    return time.time() - float(request.query.get("sinceSeconds", "inf"))


async def _stream(request: web.Request, run: Run, response: web.StreamResponse) -> None:
    since, timestamps = _since(request), _is_set(request, "timestamps")
    tail = int(request.query["tailLines"]) if "tailLines" in request.query else None
    seen = 0
    while True:
        over = run.is_over
        due = list(takewhile(lambda line: line[0] <= time.time(), islice(run.lines(), seen, None)))
        lines = [_format(*line, timestamps) for line in deque(due, tail) if line[0] >= since]
        await response.write("".join(lines).encode())
        if over or not _is_set(request, "follow") or request.transport is None:
            return
        seen, tail = seen + len(due), None
        await asyncio.sleep(_FOLLOW_SECONDS)


def _format(moment: float, text: str, timestamps: bool) -> str:
    prefix = f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z "
    return f"{prefix if timestamps else ''}{text}\n"
