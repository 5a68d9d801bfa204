"""HTTP with verified TLS, bounded waits and retries, shared by every client."""

import math
import os
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import tenacity
import urllib3
from urllib3 import BaseHTTPResponse as Response
from urllib3 import exceptions
from urllib3.connection import HTTPConnection

from tpuctl import __version__
from tpuctl.clock import Deadline
from tpuctl.concurrency import start
from tpuctl.errors import TimedOut, TpuctlError, Unreachable, UsageError

__all__ = ["BROKEN_STREAM", "Http", "Response", "is_loopback"]

BROKEN_STREAM = (exceptions.HTTPError, OSError)
"""What reading a streamed reply raises when its connection drops."""

_TRANSIENT_STATUSES = frozenset({429, 500, 502, 503, 504})
_READ_SECONDS = 20.0
# With the wait for its first byte, a reply gets the minute that an API server allows itself.
_TRANSFER_SECONDS = 40.0
_RETRY_SECONDS = 20.0
_ATTEMPTS = 9
_CONNECT_ATTEMPTS = 4
# Keep-alive probes notice a dead peer under a watch that is rightly silent for many minutes.
_SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
        if hasattr(socket, name)
    ),
]


class Http:
    """A pool of connections to one service.

    Writes are retried too, so whoever creates something must recognise its own object behind a 409.
    """

    def __init__(
        self,
        base_url: str,
        *,
        service: str,
        tls: ssl.SSLContext | None = None,
        server_name: str | None = None,
        proxy: str | None = None,
        deadline: Deadline | None = None,
        debug: Callable[[str], None] | None = None,
    ) -> None:
        _parse_url(base_url, f"The address of {service}")
        self.base_url = base_url.rstrip("/")
        self._service = service
        self._deadline = deadline or Deadline()
        self._debug = debug
        options: dict[str, Any] = {"maxsize": 128, "socket_options": _SOCKET_OPTIONS, "ssl_context": tls}
        if server_name:
            options["server_hostname"] = server_name
        proxy = proxy or _proxy_from_environment(base_url)
        self._pool = _proxy_pool(proxy, options) if proxy else urllib3.PoolManager(**options)

    def request(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        read_seconds: float | None = _READ_SECONDS,
        stream: bool = False,
        redirect: bool = False,
    ) -> Response:
        """The reply whatever its status, once transient failures have been retried."""
        sent_headers = urllib3.HTTPHeaderDict(headers)
        sent_headers["User-Agent"] = f"tpuctl/{__version__} (gzip)"  # Google compresses only for such agents
        if not stream:
            sent_headers["Accept-Encoding"] = "gzip"

        def attempt() -> Response:
            # The floor leaves time to find out why a wait ran out.
            allowed = max(2.0, self._deadline.remaining)
            first_byte = _READ_SECONDS if stream else read_seconds or math.inf
            # A socket's timeout bounds neither a name lookup nor a reply that arrives byte by byte.
            running = start(exchange, allowed)
            if not running.ends_within(min(first_byte + _TRANSFER_SECONDS, allowed + 3)):
                raise exceptions.TimeoutError("The reply was never completed.")
            return running.result()

        def exchange(allowed: float) -> Response:
            read = read_seconds if stream or read_seconds is None else min(read_seconds, allowed)
            started = time.monotonic()
            response = self._pool.request(
                method,
                self.base_url + path,
                headers=sent_headers,
                body=body,
                timeout=urllib3.Timeout(
                    connect=min(8.0, allowed), read=min(_READ_SECONDS, allowed) if stream else read
                ),
                retries=urllib3.Retry(None, False, False, 5, other=0, respect_retry_after_header=False)
                if redirect
                else False,
                redirect=redirect,
                preload_content=not stream,
            )
            if stream and response.status >= 300:
                response.read(cache_content=True)
            connection = getattr(response.connection, "sock", None) if stream else None
            if connection:
                # Headers are due at once; only the body may stay silent for long.
                connection.settimeout(read)
            if self._debug:
                took = (time.monotonic() - started) * 1000
                self._debug(f"{method} {path} -> {response.status} in {took:.0f} ms")
            return response

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda response: response.status in _TRANSIENT_STATUSES)
            | tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
            stop=self._should_stop,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            return retrying(attempt)
        except exceptions.HTTPError as error:
            raise self._unreachable(error) from error

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        no_listener = state.outcome and isinstance(state.outcome.exception(), exceptions.ConnectTimeoutError)
        return (
            state.attempt_number >= (_CONNECT_ATTEMPTS if no_listener else _ATTEMPTS)
            or (state.seconds_since_start or 0) >= _RETRY_SECONDS
            or self._deadline.expired
        )

    def _unreachable(self, error: exceptions.HTTPError) -> TpuctlError:
        where = f"{self._service} at {urllib3.util.parse_url(self.base_url).netloc}"
        if _is_bad_certificate(error):
            fix = "Check the address and its certificate authority; tpuctl always verifies TLS."
            return Unreachable(f"Cannot trust {where}.", fix=fix, detail=str(error))
        if self._deadline.expired:
            return TimedOut(
                f"Timed out waiting for {where}.", fix="Run the command again, or raise --timeout."
            )
        cause = str(error.__cause__ or error)
        return Unreachable(f"Cannot reach {where}.", fix="Check the network, then try again.", detail=cause)


def is_loopback(url: str) -> bool:
    host = _parse_url(url, "The server's address").host
    return bool(re.fullmatch(r"localhost|127(?:\.\d+){3}|\[::1\]", host or ""))


def _parse_url(text: str, what: str) -> urllib3.util.Url:
    with suppress(exceptions.LocationParseError):
        if (url := urllib3.util.parse_url(text)).host:
            return url
    # It is not quoted, since it may hold a password.
    raise UsageError(f"{what} is not a valid URL.", fix="Write it like https://HOST:PORT.")


def _is_bad_certificate(error: BaseException) -> bool:
    return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args)


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, exceptions.HTTPError) and not _is_bad_certificate(error)


def _proxy_from_environment(url: str) -> str | None:
    # Like kubectl, never send loopback traffic to a proxy.
    if is_loopback(url) or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    parts = urllib3.util.parse_url(url)
    return None if proxy_bypass(parts.netloc or "") else getproxies().get(parts.scheme or "https")


def _proxy_pool(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    url = _parse_url(proxy if "://" in proxy else f"http://{proxy}", "The address of the proxy")
    if url.scheme not in ("http", "https"):
        raise UsageError(f"A {url.scheme} proxy is not supported.", fix="Use an HTTP proxy.")
    headers = urllib3.make_headers(proxy_basic_auth=url.auth)
    return urllib3.ProxyManager(url.url, proxy_headers=headers, **options)
