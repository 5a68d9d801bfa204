"""Listening on loopback, and passing a request on to another server."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

LOOPBACK = "127.0.0.1"

_LONGEST_URL = 2**20  # as for kube-apiserver: selectors and exec commands can be long
_REQUEST_HEADERS = ("accept", "content-type", "user-agent", "impersonate-")
_RESPONSE_HEADERS = ("content-type", "content-encoding", "retry-after", "warning")

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


@asynccontextmanager
async def listening(application: web.Application, tls: ssl.SSLContext | None = None) -> AsyncIterator[str]:
    """Serves on a free loopback port, and yields the URL."""
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.01,
        max_line_size=_LONGEST_URL,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls, backlog=1024).start()
        yield f"{'https' if tls else 'http'}://{LOOPBACK}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def streaming_client() -> aiohttp.ClientSession:
    """Watches and logs stay open for hours, so neither their time nor their number is limited."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
    )


def require_loopback(url: URL) -> URL:
    if url.host not in (LOOPBACK, "localhost"):
        raise ConnectionError(f"the sandbox dials only loopback, not {url.host}")
    return url


async def relay(
    request: web.Request,
    client: aiohttp.ClientSession,
    url: URL,
    identity: Iterable[tuple[str, str]] = (),
    **route: Any,
) -> web.StreamResponse:
    """Streams `url`'s answer back. A refusal is returned unsent, for the caller to reword."""
    route["headers"] = [*identity, *_only(request.headers, _REQUEST_HEADERS)]
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return await _relay_socket(request, client, url, route)
    body = await request.read() or None
    async with client.request(request.method, url, data=body, allow_redirects=False, **route) as answer:
        kept = _only(answer.headers, _RESPONSE_HEADERS)
        if not answer.ok or answer.content_length is not None:
            return web.Response(status=answer.status, headers=kept, body=await answer.read())
        response = web.StreamResponse(status=answer.status, headers=kept)
        try:
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:  # a broken answer must not look like a complete one
                request.transport.close()
        return response


async def _relay_socket(
    request: web.Request,
    client: aiohttp.ClientSession,
    url: URL,
    route: dict[str, Any],
) -> web.StreamResponse:
    offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
    try:
        far = await client.ws_connect(url, protocols=offered, **route)
    except aiohttp.WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status, text="unable to upgrade connection")
    async with far:
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else [])
        await near.prepare(request)
        await asyncio.gather(_pump(near, far), _pump(far, near))
        return near


async def _pump(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
            elif message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
    await sink.close()


def _only(headers: Mapping[str, str], prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower().startswith(prefixes)]
