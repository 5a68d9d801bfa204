"""The controllers' requests. They are many and small, so they share threads and are never retried.

The loop tries again by itself; a retry here would hold up every other controller.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import msgspec
import urllib3

from tpuctl.errors import Unreachable
from tpuctl.kube.client import Kube
from tpuctl.kube.failures import translate
from tpuctl.sandbox.cluster.objects import Obj

T = TypeVar("T")

_THREADS = 6
_TIMEOUT = urllib3.Timeout(connect=8, read=65)  # a server allows itself a minute


class Writer:
    def __init__(self, kube: Kube) -> None:
        self._kube, server = kube, kube.context.server
        self._url = server.server.rstrip("/")
        options: dict[str, Any] = {
            "ssl_context": kube.tls,
            "server_hostname": server.tls_server_name,
            "maxsize": 4 * _THREADS,
            "timeout": _TIMEOUT,
        }
        proxy = server.proxy_url
        self._pool = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
        self._threads = ThreadPoolExecutor(_THREADS)

    def send(self, method: str, path: str, body: Obj | None = None) -> Obj:
        headers = self._kube.identity_headers()
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        query = "" if method in ("GET", "DELETE") else "?fieldManager=sandbox"
        content = None if body is None else msgspec.json.encode(body)
        try:
            reply = self._pool.urlopen(
                method, self._url + path + query, body=content, headers=headers, retries=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable("The sandbox cannot reach its API server.", detail=str(error)) from error
        if reply.status >= 300:
            raise translate(reply.status, reply.data, path=path, target=self._kube.target)
        return self._kube.decode(reply.data, Obj)

    def for_all(self, call: Callable[[T], object], items: Iterable[T]) -> None:
        """Makes the calls at once, and raises the first error when all have ended. Do not nest it."""
        calls = [self._threads.submit(call, item) for item in items]
        wait(calls)
        for each in calls:
            each.result()
