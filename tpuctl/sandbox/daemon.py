"""The process behind `sandbox up`. It answers with one line, closes its output, and stays."""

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
    """Raises if `up` was interrupted meanwhile, so that no sandbox runs unannounced."""
    os.write(sys.stdout.fileno(), control.ANSWER_MARK + msgspec.json.encode(message) + b"\n")


def main() -> None:
    options = pickle.loads(bytes.fromhex(sys.argv[1]))
    try:
        with Workspace() as workspace:
            asyncio.run(_serve(options, workspace))
    except TpuctlError as error:
        _answer({"error": control.pack(error)})


if __name__ == "__main__":
    main()
