"""Everything a test or a benchmark can ask for, from one object that tidies up after it.

with Lab() as lab, lab.sandbox("real", sub_blocks=2) as sandbox:
    sandbox.run("setup", "--yes", check=True)
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness import background, recordings
from tests.harness.control_plane import ControlPlane
from tests.harness.egress import dead_end
from tests.harness.process import Shell, sealed_environment
from tests.harness.servers import RealServer, Server, small_server
from tpuctl.sandbox import control

_QUICK = {"sub_blocks": 4, "pool_seconds": 0, "slice_seconds": 0}
# Holds the sandbox open until its input closes, so that none outlives a killed test run.
_KEEPER = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class Sandbox(Server):
    """A running sandbox. On the real backend, `.apiserver` is the server under it."""

    def __init__(self, env, backend, apiserver):
        super().__init__(env)
        self.backend, self.apiserver = backend, apiserver

    def fault(self, name, /, *pairs, **arguments):
        """As `sandbox fault`, without the cost of a process."""
        settings = dict(pair.split("=", 1) for pair in pairs) | {
            key: str(value) for key, value in arguments.items()
        }
        return control.stage(Path(self.env["TPUCTL_SANDBOX"]), name, settings).strip()


class Lab(ExitStack):
    def __enter__(self):
        self._dead_end = self.enter_context(background.entered(dead_end()))
        self._idle_planes = []
        return self

    def shell(self):
        """A sealed shell with an empty home directory of its own."""
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tpuctl-home-")))
        return Shell(sealed_environment(home, self._dead_end))

    @contextmanager
    def apiserver(self):
        """A clean real server. Starting one takes seconds, so a used one is reset and reused."""
        if self._idle_planes:
            plane = self._idle_planes.pop()
            plane.reset()
        else:
            plane = self.enter_context(ControlPlane())
        try:
            yield RealServer(self.shell().env, plane)
        finally:
            self._idle_planes.append(plane)

    def small_server(self, objects=()):
        return small_server(self.shell().env, objects)

    @contextmanager
    def recording(self, name):
        data = recordings.read(name)
        with self.small_server(recordings.objects(data)) as server:
            server.data = data
            yield server

    @contextmanager
    def sandbox(self, backend="small", env=None, **options):
        """Options are those of `sandbox run`; by default four cubes, and no delays."""
        with ExitStack() as stack:
            apiserver = stack.enter_context(self.apiserver()) if backend == "real" else None
            if apiserver:
                options["kubeconfig"] = apiserver.kubeconfig
            flags = [
                f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
                for name, value in (_QUICK | options).items()
                if value is not False
            ]
            argv = ("sandbox", "run", *flags, "--", sys.executable, "-S", "-c", _KEEPER)
            keeper = self.shell().popen(*argv, stdin=subprocess.PIPE, stderr=None, env=env)
            stack.callback(keeper.kill)
            stack.callback(keeper.communicate, timeout=60)
            announcement = keeper.stdout.readline()
            assert announcement, "the sandbox did not start: see its standard error"
            yield Sandbox(json.loads(announcement), backend, apiserver)
