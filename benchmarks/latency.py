"""A loopback relay that makes every round trip longer."""

import asyncio
import json
import secrets
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import yaml
from yarl import URL

from tests.harness import background
from tpuctl.sandbox.serving import LOOPBACK


@contextmanager
def delayed(env, round_trip):
    """`env`, with its Kubernetes API and Google's APIs `round_trip` seconds further away."""
    if not round_trip:
        yield env
        return
    with ExitStack() as stack:

        def relay_to(url):
            return stack.enter_context(background.entered(_relay(URL(url).port, round_trip / 2)))

        config = yaml.safe_load(Path(env["KUBECONFIG"]).read_text())  # xpk rewrites it
        cluster = config["clusters"][0]["cluster"]
        # As a proxy, so that the server's address stays the one that GKE reports.
        cluster["proxy-url"] = f"http://{LOOPBACK}:{relay_to(cluster['server'])}"
        path = Path(env["HOME"], f"kubeconfig-{secrets.token_hex(4)}")
        path.write_text(json.dumps(config))
        google = {
            name: str(URL(url).with_port(relay_to(url)))
            for name, url in env.items()
            if name.startswith("CLOUDSDK_API_ENDPOINT_OVERRIDES_")
        }
        yield env | google | {"KUBECONFIG": str(path)}


@asynccontextmanager
async def _relay(port, one_way):
    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
        first = await reader.read(65536)
        await asyncio.sleep(2 * one_way)  # the TCP handshake
        if first.startswith(b"CONNECT "):
            while not first.endswith(b"\r\n\r\n"):
                first += await reader.readexactly(1)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            await asyncio.sleep(one_way)
            far_writer.write(first)
        await asyncio.gather(_pipe(reader, far_writer, one_way), _pipe(far_reader, writer, one_way))

    server = await asyncio.start_server(serve, LOOPBACK, 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def _pipe(reader, writer, delay):
    later = asyncio.get_running_loop().call_later
    with suppress(OSError):
        while data := await reader.read(1 << 20):
            later(delay, lambda data=data: writer.is_closing() or writer.write(data))
    later(delay, writer.close)
