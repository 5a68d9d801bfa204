"""HTTPS to a port of a pod, through the API server."""

import http.client
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tpuctl.errors import Unreachable
from tpuctl.kube import resources
from tpuctl.kube.channels import open_channels
from tpuctl.kube.client import Kube

_SECONDS = 20
_LARGEST_REPLY = 32 * 1024 * 1024


def get_from_pod(kube: Kube, namespace: str, pod: str, port: int, path: str, token: str) -> tuple[int, bytes]:
    """The status and body of a GET to a server whose certificate is self-signed.

    No authority vouches for such a certificate, but the verified API server does vouch for the far end
    of a tunnel. So a first tunnel carries only a handshake, to learn the certificate, and the token is
    sent only over a second one that has been verified against it.
    """
    learning = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    learning.check_hostname, learning.verify_mode = False, ssl.CERT_NONE
    with _tunnel(kube, namespace, pod, port, learning) as first:
        certificate = first.getpeercert(binary_form=True)
    pinned = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    pinned.check_hostname = False  # exactly one certificate is trusted, whatever name it bears
    pinned.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    pinned.load_verify_locations(cadata=certificate)
    connection = http.client.HTTPConnection("localhost", port)
    with _tunnel(kube, namespace, pod, port, pinned) as connection.sock:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as reply:
            return reply.status, reply.read(_LARGEST_REPLY)


@contextmanager
def _tunnel(kube: Kube, namespace: str, pod: str, port: int, tls: ssl.SSLContext) -> Iterator[ssl.SSLSocket]:
    from kubernetes.stream.ws_client import PortForward

    path = resources.POD.path(pod, namespace, "portforward")
    with open_channels(kube, path, {"ports": port}, seconds=_SECONDS) as channels:
        forward = PortForward(channels, [port])
        try:
            with closing(forward.socket(port)) as plain:
                plain.settimeout(_SECONDS)
                with tls.wrap_socket(plain) as secured:
                    yield secured
        except (OSError, http.client.HTTPException) as error:
            detail = forward.error(port) or str(error)
            message = f"Cannot read from port {port} of pod {namespace}/{pod}."
            raise Unreachable(message, fix="Check that it serves HTTPS there.", detail=detail) from error
