"""The process behind `sandbox up`. It reads its options, answers with one line, and stays."""

import asyncio
import os
import pickle
import signal
import sys

import msgspec

from tpuctl.errors import TpuctlError
from tpuctl.sandbox import control
from tpuctl.sandbox.launcher import running
from tpuctl.sandbox.options import SandboxOptions
from tpuctl.sandbox.workspace import Workspace


async def _serve(options: SandboxOptions, workspace: Workspace) -> None:
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with running(options, workspace.directory, stopped.set) as variables:
        _answer({"variables": variables})
        with (workspace.directory / control.DAEMON_LOG).open("w") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        os.chdir("/")
        await stopped.wait()


def _answer(message: object) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(message))


def main() -> None:
    options = pickle.load(sys.stdin.buffer)
    try:
        with Workspace() as workspace:
            asyncio.run(_serve(options, workspace))
    except TpuctlError as error:
        _answer({"error": control.pack(error)})


if __name__ == "__main__":
    main()
