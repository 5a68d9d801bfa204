"""The tests' end of zygote.py."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import tpuctl

HEAVY = {
    *("aiohttp", "asyncio", "cryptography", "google", "grpc", "kubernetes", "prometheus_client", "pydantic"),
    *("requests", "rich", "ruamel", "urllib3", "websocket"),
}
_GIVE_UP_SECONDS = 200


def every_module():
    root = Path(tpuctl.__file__).parent
    paths = (path.relative_to(root.parent).with_suffix("").parts for path in sorted(root.rglob("*.py")))
    own = [".".join(parts) for parts in paths if parts[1] != "sandbox" and not parts[-1].startswith("__")]
    return [*own, "platformdirs", "filelock", "encodings.idna", "urllib.request"]


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    modules: list = field(repr=False)
    requests: list = field(default_factory=list, repr=False)

    @property
    def said(self):
        return self.out + self.err


class _Stream:
    """What a child writes to: a `pipe`, a `closed` one, or a `pty`."""

    def __init__(self, kind):
        self._near, self.far = pty.openpty() if kind == "pty" else os.pipe()
        self._content = bytearray()
        self._reader = threading.Thread(target=self._read, args=(kind,), daemon=True)
        self._reader.start()
        if kind == "closed":
            self._reader.join()

    def _read(self, kind):
        with suppress(OSError):  # how a pty says that it has ended
            while kind != "closed" and (chunk := os.read(self._near, 65536)):
                self._content += chunk
        os.close(self._near)

    def text(self):
        self._reader.join()
        return self._content.decode().replace("\r\n", "\n")


class Forks:
    def __init__(self, path):
        self._path = path

    def run(self, args, env, *, stdout="pipe", stderr="pipe", interrupt_on=None, hurry=None):
        """`interrupt_on` is an event on which the command gets Ctrl-C."""
        out, err = _Stream(stdout), _Stream(stderr)
        with socket.socket(socket.AF_UNIX) as connection, open(os.devnull) as nothing:
            connection.connect(self._path)
            order = json.dumps({"args": args, "env": env, "hurry": hurry}).encode()
            socket.send_fds(connection, [order], [nothing.fileno(), out.far, err.far])
            os.close(out.far)
            os.close(err.far)
            connection.settimeout(_GIVE_UP_SECONDS)
            with connection.makefile("rb") as replies:
                pid = int(replies.readline())
                if interrupt_on and interrupt_on.wait(_GIVE_UP_SECONDS):
                    os.kill(pid, signal.SIGINT)
                try:
                    code, modules = json.loads(replies.read())
                except TimeoutError:
                    os.kill(pid, signal.SIGKILL)
                    code, modules = "never ended", []
        return Outcome(code, out.text(), err.text(), modules)


@contextmanager
def forks(env, modules):
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/socket"
        withheld = ",".join(HEAVY - {"urllib3"})
        argv = [sys.executable, "-P", Path(__file__).with_name("zygote.py"), path, withheld, *modules]
        with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as zygote:
            assert zygote.stdout.readline() == b"ready\n"
            yield Forks(path)
