"""The WebSocket to a pod that exec and port-forward both run over."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlencode, urlsplit

import websocket

from tpuctl.errors import Unreachable
from tpuctl.kube.client import Kube, Query
from tpuctl.kube.failures import translate

_PROTOCOL = "v4.channel.k8s.io"


@contextmanager
def open_channels(kube: Kube, path: str, query: Query, *, seconds: float) -> Iterator[websocket.WebSocket]:
    """Each message starts with the number of its channel. `seconds` bounds every read."""
    server = kube.context.server
    url = f"ws{server.server.removeprefix('http').rstrip('/')}{path}?{urlencode(query, doseq=True)}"
    options: dict[str, Any] = {}
    if server.proxy_url:
        proxy = urlsplit(server.proxy_url)
        options = {"http_proxy_host": proxy.hostname, "http_proxy_port": proxy.port, "proxy_type": "http"}
        options["http_proxy_auth"] = proxy.username and (proxy.username, proxy.password)
    try:
        connection = websocket.create_connection(
            url,
            timeout=min(seconds, max(2, kube.deadline.remaining)),
            header=[f"{name}: {value}" for name, value in kube.identity_headers().items()],
            subprotocols=[_PROTOCOL],
            sslopt={"context": kube.tls, "server_hostname": server.tls_server_name},
            redirect_limit=0,
            **options,
        )
    except websocket.WebSocketBadStatusException as error:
        raise translate(error.status_code, error.resp_body or b"", path=path, target=kube.target) from error
    except (websocket.WebSocketException, OSError) as error:
        message = f"Cannot open a stream to cluster {kube.target}."
        raise Unreachable(message, fix="Check the network, then try again.", detail=str(error)) from error
    with closing(connection):
        yield connection
