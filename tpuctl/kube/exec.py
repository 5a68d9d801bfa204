"""One command in a running container, through the API server. No shell is involved."""

from collections.abc import Sequence
from typing import NamedTuple

import websocket

from tpuctl.clock import Deadline
from tpuctl.errors import Rejected, TimedOut, Unreachable
from tpuctl.kube import resources
from tpuctl.kube.channels import open_channels
from tpuctl.kube.client import Kube, Query
from tpuctl.manifests import Manifest, dig

_STDOUT, _STDERR, _STATUS = b"\1", b"\2", b"\3"
_LARGEST_OUTPUT = 4 * 1024 * 1024
_CONNECT_SECONDS = 20


class Completed(NamedTuple):
    code: int
    out: str
    err: str


def execute(
    kube: Kube, namespace: str, pod: str, container: str, command: Sequence[str], *, seconds: float
) -> Completed:
    """Raises `Rejected` if the command could not be started, as when the image lacks it.

    The wait ends after `seconds` or at the client's deadline, whichever is first.
    """
    path = resources.POD.path(pod, namespace, "exec")
    query: Query = {"container": container, "command": list(command), "stdout": "true", "stderr": "true"}
    subject = f"{command[0]} in pod {namespace}/{pod}"
    if kube.deadline.expired:
        raise TimedOut(f"No time was left to run {subject}.")
    with open_channels(kube, path, query, seconds=_CONNECT_SECONDS) as channels:
        seconds = min(seconds, kube.deadline.remaining)
        try:
            streams = _read(channels, Deadline(seconds))
        except (TimeoutError, websocket.WebSocketTimeoutException) as error:
            channels.close(timeout=0)  # or closing would wait for the command too
            raise TimedOut(f"{subject} did not end within {seconds:.3g}s.") from error
        except (OSError, websocket.WebSocketException) as error:
            raise Unreachable(
                f"Lost the stream of {subject}.", fix="Try again.", detail=str(error)
            ) from error
    status = kube.decode(bytes(streams[_STATUS]), Manifest)
    causes = dig(status, "details", "causes", default=())
    code = next((cause.get("message") for cause in causes if cause.get("reason") == "ExitCode"), None)
    if code is None and status.get("status") != "Success":
        raise Rejected(f"Could not run {subject}.", detail=str(status.get("message", "")))
    return Completed(int(code or 0), *(streams[key].decode(errors="replace") for key in (_STDOUT, _STDERR)))


def _read(channels: websocket.WebSocket, deadline: Deadline) -> dict[bytes, bytearray]:
    streams = {channel: bytearray() for channel in (_STDOUT, _STDERR, _STATUS)}
    while not streams[_STATUS]:
        if not (left := deadline.remaining):
            raise TimeoutError
        channels.settimeout(left)
        opcode, message = channels.recv_data()
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            raise ConnectionError("it was closed before the exit status came")
        streams.setdefault(message[:1], bytearray()).extend(message[1:])
        if sum(map(len, streams.values())) > _LARGEST_OUTPUT:
            raise ConnectionError(f"the output is longer than {_LARGEST_OUTPUT:,} bytes")
    return streams
