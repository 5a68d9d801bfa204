"""The only way out for the programs that tests start."""

import asyncio
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from tpuctl.sandbox.serving import LOOPBACK, listening


def dead_end():
    """Stands where the HTTP proxy and the metadata server would be, and refuses everything."""
    return listening(web.Application())


@asynccontextmanager
async def loopback_tunnel(socket_path):
    """An HTTP CONNECT proxy, through which kube-apiserver dials webhooks and kubelets."""
    server = await asyncio.start_unix_server(_tunnel, socket_path)
    try:
        yield
    finally:
        server.close()


async def _tunnel(reader, writer):
    with suppress(OSError, asyncio.IncompleteReadError):
        head = await reader.readuntil(b"\r\n\r\n")
        host, _, port = head.split()[1].decode().rpartition(":")
        if host in (LOOPBACK, "localhost"):
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
        else:
            writer.write(b"HTTP/1.1 403 Tests dial only loopback\r\nContent-Length: 0\r\n\r\n")
    writer.close()


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
