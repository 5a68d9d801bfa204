"""`sandbox run`: a sandbox that lives exactly as long as one command."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from tpuctl.errors import UsageError
from tpuctl.sandbox import environment
from tpuctl.sandbox.launcher import running
from tpuctl.sandbox.options import SandboxOptions
from tpuctl.sandbox.workspace import Workspace

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_in_sandbox(options: SandboxOptions, command: Sequence[str]) -> int:
    """The command's exit status; 128 plus the signal's number if one ended it, as in a shell."""
    with Workspace() as workspace:
        status = asyncio.run(_run(options, command, workspace))
    return 128 - status if status < 0 else status


async def _run(options: SandboxOptions, command: Sequence[str], workspace: Workspace) -> int:
    # A command in the terminal's own job can read from it, and gets Ctrl-C without our help.
    # Anywhere else it gets a process group, so that what it leaves running can be found.
    interactive = _in_foreground()

    def target_of(pid: int) -> int:
        return pid if interactive else -pid

    def enlist() -> None:
        # Runs in the child before its command does, so no moment is left in which SIGKILL would strand it.
        workspace.kill_at_exit(target_of(os.getpid()))

    def send(number: int) -> None:
        if not (interactive and number in _FROM_KEYBOARD):
            with suppress(ProcessLookupError):
                os.kill(target_of(child.pid), number)

    async with running(options, workspace.directory) as variables:
        path = [str(environment.write_launcher(workspace.directory)), *os.get_exec_path()]
        env = environment.without_foreign(os.environ) | variables | {"PATH": os.pathsep.join(path)}
        for number in _FORWARDED:
            asyncio.get_running_loop().add_signal_handler(number, send, number)
        try:
            child = subprocess.Popen(
                command, env=env, process_group=None if interactive else 0, preexec_fn=enlist
            )
        except OSError as error:
            workspace.kill_at_exit(None)
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from error
        status = await asyncio.to_thread(child.wait)
        if interactive:
            workspace.kill_at_exit(None)
        return status


def _in_foreground() -> bool:
    for descriptor in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
