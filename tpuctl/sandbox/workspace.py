"""A sandbox's private directory, which is cleared away however the sandbox ends."""

import subprocess
import tempfile
from pathlib import Path
from types import TracebackType
from typing import Self

PREFIX = "tpuctl-sandbox-"

# Wakes when its pipe closes, which the kernel sees to even after SIGKILL.
_JANITOR = """
while read -r line; do target=$line; done
[ -z "$target" ] || kill -s KILL -- "$target"
rm -rf -- "$1"
"""


class Workspace:
    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix=PREFIX))
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "tpuctl-sandbox-janitor", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin"},
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._janitor.communicate()

    def kill_at_exit(self, target: int | None) -> None:
        """`target` is a process id, or a process group's negated, as for kill(2)."""
        if self._janitor.stdin:
            self._janitor.stdin.write(f"{target or ''}\n".encode())
