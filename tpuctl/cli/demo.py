"""`tpuctl demo`: real commands, narrated, on a throwaway sandbox."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import hanging
from tpuctl.cli.terminal import Terminal
from tpuctl.cli.views.slices import timeline
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.sandbox import environment
from tpuctl.sandbox.options import SandboxOptions

app = group()

_SANDBOX = SandboxOptions(sub_blocks=10, pool_seconds=0.2, slice_seconds=0.5)
_FOREVER = "--env TPUCTL_SANDBOX_SECONDS=inf"
_PATIENCE = {"TPUCTL_TIMEOUT": "3m"}


@command(app, "demo", uses=Uses.NOTHING, example="tpuctl demo")
def demo(run: Invocation) -> None:
    """Watch set-up, two jobs, a host failure, recovery and cleanup. It needs no account or download."""
    if run.out.structured:
        raise UsageError("The demo is for watching, and has no JSON or YAML form.", fix="Pass -o table.")
    import asyncio

    from tpuctl.sandbox.launcher import running
    from tpuctl.sandbox.workspace import Workspace

    async def perform(workspace: Workspace) -> None:
        async with running(_SANDBOX, workspace.directory) as variables:
            stage = _Stage(run.out, environment.without_foreign(os.environ) | variables | _PATIENCE)
            try:
                await asyncio.to_thread(_story, stage)
            finally:
                stage.close()

    run.on_interrupt = "The sandbox is gone, and nothing is left running."
    with Workspace() as workspace:
        asyncio.run(perform(workspace))


def _story(stage: "_Stage") -> None:
    stage.say(
        "Set up",
        f"A sandbox on this machine stands in for GKE and {_SANDBOX.sub_blocks} reserved TPU7x cubes. "
        "The commands are real; the hardware is not, and no container runs.",
    )
    stage.run("setup --yes", quiet=True)
    stage.say("Two jobs", "A training run takes four whole cubes, and a small job two hosts of another.")
    stage.run(f"submit train --topology 4x8x8 {_FOREVER} -- python train.py")
    stage.run(f"submit probe --topology 2x2x2 {_FOREVER}")
    stage.run("jobs wait train --for running")
    stage.run("slices list")
    stage.say("The fleet", "Would a job of six cubes fit beside them?")
    stage.run("capacity")
    stage.run("capacity --topology 4x8x12", expect=1)
    stage.say("A host fails", "Its Slice fails, Kueue evicts the job, and a new Slice forms on a spare cube.")
    stage.trace_recovery("train", "sandbox fault fail-host job=train")
    stage.run("capacity")
    stage.say("Clean up", "Jobs go first, then Slices, and only then the node pools.")
    stage.run("cleanup --yes", quiet=True)
    stage.say("Your turn", 'Start a sandbox of your own with: eval "$(tpuctl sandbox up)"')


class _Stage:
    """Runs each command as a process of its own, in an environment that reaches only the sandbox."""

    def __init__(self, out: Terminal, env: dict[str, str]) -> None:
        self._out, self._env = out, env
        self._processes: list[subprocess.Popen[str]] = []
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for process in self._processes:
            process.kill()

    def say(self, title: str, text: str) -> None:
        self._out.print(["", [(f"== {title}", "bold cyan")], *hanging(("", ""), text, self._out.width)])

    def run(self, line: str, *, expect: int = 0, quiet: bool = False) -> None:
        """`quiet` holds back a plan and progress that the result would only repeat."""
        with self._started(line, stderr=subprocess.PIPE if quiet else None) as process:
            progress = process.communicate()[1] or ""
        if process.returncode != expect:
            raise TpuctlError(f"`tpuctl {line}` exited {process.returncode}.", detail=progress)

    def trace_recovery(self, job: str, fault: str) -> None:
        """Stage `fault` under a live trace, and end the trace when the job is admitted again."""
        from tpuctl.slices.timeline import Entry

        with self._started(f"slices trace {job}", "-o", "json", stdout=subprocess.PIPE) as process:
            entries = (msgspec.json.decode(line, type=Entry) for line in process.stdout or ())
            for admission in ("first", "second"):
                for entry in entries:
                    self._out.print(timeline([entry], self._out.width))
                    if entry.event == "Admitted":
                        break
                else:
                    raise TpuctlError(f"The trace ended before the {admission} admission of {job}.")
                if admission == "first":
                    self.run(fault)

    @contextmanager
    def _started(self, line: str, *unshown: str, **streams: Any) -> Iterator[subprocess.Popen[str]]:
        if self._closed:
            raise TpuctlError("The demo was stopped.")
        self._out.print(["", [("$ ", "dim"), (f"tpuctl {line}", "bold")]])
        argv = [sys.executable, "-P", "-m", "tpuctl", *shlex.split(line), *unshown]
        with subprocess.Popen(argv, env=self._env, stdin=subprocess.DEVNULL, text=True, **streams) as process:
            self._processes.append(process)
            try:
                yield process
            finally:
                process.kill()
