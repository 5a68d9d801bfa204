"""Running tpuctl and other programs as a user does, cut off from the machine's own settings."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tpuctl.sandbox import environment

TPUCTL = (sys.executable, "-P", "-m", "tpuctl")
_INHERITED = ("PATH", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT")


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def sealed_environment(home: Path, dead_end: str) -> dict[str, str]:
    """No kubeconfig and no credentials; what would leave loopback goes to `dead_end` instead."""
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "PATH": os.pathsep.join([str(environment.write_launcher(home)), os.environ["PATH"]]),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "KUBECONFIG": str(home / "kubeconfig"),
        "TELEMETRY_ENABLED": "false",
        **environment.OFFLINE,
        **dict.fromkeys(environment.METADATA_VARIABLES, dead_end.removeprefix("http://")),
        **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), dead_end),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
    }


class Shell:
    """Runs commands in one environment. In `env=`, a value of None removes the variable."""

    def __init__(self, env):
        self.env = env

    def __call__(self, *args, **options):
        return self.run(*args, **options)

    def run(self, *args, **options):
        """Run tpuctl. With `check=True`, a failure raises and shows what was printed."""
        return self.program(*TPUCTL, *args, **options)

    def program(self, *argv, stdin=None, check=False, timeout=240, **options):
        done = subprocess.run(
            [str(word) for word in argv],
            input=stdin or "",
            timeout=timeout,
            check=False,
            **self._options(**options),
        )
        if check and done.returncode:
            raise AssertionError(f"{argv} exited {done.returncode}\n{done.stdout}\n{done.stderr}")
        return Result(done.returncode, done.stdout, done.stderr)

    def popen(self, *args, **options):
        """Start tpuctl, with its output on text pipes."""
        options = {"stdin": subprocess.DEVNULL} | self._options(**options)
        return subprocess.Popen([*TPUCTL, *map(str, args)], **options)

    def _options(self, env=None, **overrides):
        merged = self.env | (env or {})
        return {
            "env": {name: str(value) for name, value in merged.items() if value is not None},
            "cwd": self.env["HOME"],
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
        } | overrides
