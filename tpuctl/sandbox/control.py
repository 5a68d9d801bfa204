"""Starting, finding, steering and stopping a sandbox that runs in another process."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from tpuctl import errors
from tpuctl.clock import Deadline
from tpuctl.sandbox.environment import DIRECTORY_VARIABLE
from tpuctl.sandbox.options import SandboxOptions
from tpuctl.sandbox.workspace import PREFIX
from tpuctl.transport import Http

ANSWER_MARK = b"\0"
DAEMON_LOG = "daemon.log"
_ADDRESS_FILE = "control.json"
_STOP_SECONDS = 30


class Address(msgspec.Struct, frozen=True):
    url: str
    token: str

    def write(self, directory: Path) -> None:
        (directory / _ADDRESS_FILE).write_bytes(msgspec.json.encode(self))


def pack(error: errors.TpuctlError) -> dict[str, Any]:
    """An error as data, to be raised again in the process that asked."""
    return {"exit_code": error.exit_code, "message": error.message, "fix": error.fix, "detail": error.detail}


def _unpack(packed: dict[str, Any]) -> errors.TpuctlError:
    error = errors.TpuctlError(packed["message"], fix=packed["fix"], detail=packed["detail"])
    error.exit_code = packed["exit_code"]
    return error


def start(options: SandboxOptions) -> dict[str, str]:
    """Leaves a sandbox running in the background, and returns its variables."""
    daemon = subprocess.Popen(
        [sys.executable, "-P", "-m", "tpuctl.sandbox.daemon", pickle.dumps(options).hex()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert daemon.stdout
    complaints, answered, reply = daemon.stdout.read().partition(ANSWER_MARK)
    if not answered:
        raise errors.TpuctlError("The sandbox did not start.", detail=complaints.decode(errors="replace"))
    answer = msgspec.json.decode(reply.splitlines()[0])
    if "error" in answer:
        raise _unpack(answer["error"])
    return dict(answer["variables"])


def find() -> Path | None:
    """The directory of this shell's sandbox, or else of the only one that `up` left running."""
    if named := os.environ.get(DIRECTORY_VARIABLE):
        return Path(named) if Path(named, _ADDRESS_FILE).exists() else None
    candidates = Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{DAEMON_LOG}")
    found = sorted(log.parent for log in candidates if log.parent.stat().st_uid == os.getuid())
    if len(found) > 1:
        fix = f"Set {DIRECTORY_VARIABLE} to one of: {', '.join(map(str, found))}."
        raise errors.UsageError(f"{len(found)} sandboxes are running.", fix=fix)
    return found[0] if found else None


def stop(directory: Path) -> None:
    if not (directory / DAEMON_LOG).exists():
        raise errors.UsageError(
            "This sandbox belongs to `sandbox run`.", fix="It ends when its command does."
        )
    _ask(directory, "POST", "/stop")
    deadline = Deadline(_STOP_SECONDS)
    while directory.exists():
        if deadline.expired:
            raise errors.TimedOut(f"The sandbox in {directory} is still stopping.", fix="Try again.")
        time.sleep(0.02)


def faults(directory: Path) -> dict[str, str]:
    """Each fault's summary, by name."""
    return dict(_ask(directory, "GET", "/faults"))


def stage(directory: Path, name: str, arguments: dict[str, str]) -> str:
    return str(_ask(directory, "POST", "/faults", {"name": name, "arguments": arguments}))


def _ask(directory: Path, method: str, path: str, body: object = None) -> Any:
    address = msgspec.json.decode((directory / _ADDRESS_FILE).read_bytes(), type=Address)
    response = Http(address.url, service="the sandbox").request(
        method,
        path,
        headers={"Authorization": f"Bearer {address.token}"},
        body=None if body is None else msgspec.json.encode(body),
        read_seconds=None,
    )
    answer = msgspec.json.decode(response.data)
    if response.status != 200:
        raise _unpack(answer)
    return answer
