"""HTTPS to a port of a pod, through the API server."""

import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import websocket

from tpuctl.errors import Unreachable
from tpuctl.kube import resources
from tpuctl.kube.channels import open_channels
from tpuctl.kube.client import Kube

T = TypeVar("T")

_SECONDS = 20
_LARGEST_REPLY = 32 * 1024 * 1024
_DATA = b"\0"


def get_from_pod(kube: Kube, namespace: str, pod: str, port: int, path: str, token: str) -> tuple[int, bytes]:
    """The status and body of a GET to a server whose certificate is self-signed.

    No authority vouches for such a certificate, but the verified API server does vouch for the far end
    of a tunnel. So a first tunnel carries only a handshake, to learn the certificate, and the token is
    sent only over a second one that has been verified against it.
    """
    learning = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    learning.check_hostname, learning.verify_mode = False, ssl.CERT_NONE
    with _connect(kube, namespace, pod, port, learning) as first:
        certificate = first.tls.getpeercert(binary_form=True)
    pinned = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    pinned.check_hostname = False  # exactly one certificate is trusted, whatever name it bears
    pinned.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    pinned.load_verify_locations(cadata=certificate)
    with _connect(kube, namespace, pod, port, pinned) as second:
        # A reply to HTTP/1.0 is never chunked, and ends with the connection.
        reply = second.exchange(f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        if not (status := re.match(rb"HTTP/1\.\d (\d{3})", reply)):
            raise ConnectionError("the reply is not HTTP")
    return int(status[1]), reply.partition(b"\r\n\r\n")[2]


class _Tunnel:
    """TLS inside a port-forward.

    The Kubernetes library's PortForward is no use here: its thread dies with a traceback when a
    connection is closed with data unread, as one is after a handshake.
    """

    def __init__(self, channels: websocket.WebSocket, context: ssl.SSLContext) -> None:
        self._channels = channels
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing)
        for _ in ("data", "error"):
            channels.recv_data()  # each channel starts by naming its port
        self._complete(self.tls.do_handshake)

    def exchange(self, request: bytes) -> bytes:
        self.tls.write(request)
        reply = bytearray()
        while chunk := self._complete(lambda: self.tls.read(65536)):
            reply += chunk
            if len(reply) > _LARGEST_REPLY:
                raise ConnectionError(f"the reply is longer than {_LARGEST_REPLY:,} bytes")
        return bytes(reply)

    def _complete(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    self._channels.send_binary(_DATA + self._outgoing.read())
                opcode, message = self._channels.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise ConnectionError("the tunnel was closed")
            if message[:1] != _DATA:
                raise ConnectionError(message[1:].decode(errors="replace"))
            self._incoming.write(message[1:])


@contextmanager
def _connect(kube: Kube, namespace: str, pod: str, port: int, context: ssl.SSLContext) -> Iterator[_Tunnel]:
    path = resources.POD.path(pod, namespace, "portforward")
    with open_channels(kube, path, {"ports": port}, seconds=_SECONDS) as channels:
        try:
            yield _Tunnel(channels, context)
        except (OSError, websocket.WebSocketException) as error:
            message = f"Cannot read from port {port} of pod {namespace}/{pod}."
            raise Unreachable(message, fix="Check that it serves HTTPS there.", detail=str(error)) from error
