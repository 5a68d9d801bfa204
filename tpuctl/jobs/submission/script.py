"""What a container runs: a command, a shipped script or the smoke test, each within reach of SIGTERM."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tpuctl.errors import UsageError
from tpuctl.files import read_text

SCRIPT_FOLDER = "/tpuctl"
MAX_SCRIPT_BYTES = 512 * 1024

_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".bash": "bash"}

# A shell dies of SIGTERM without passing it on, and its death would end the container mid-checkpoint.
# So the script gets a process group of its own, which is signalled whole and then waited for.
# Only tee is spared, or `train | tee log` would break the trainer's output while it saves.
_SIGNAL_THE_GROUP = """\
tee() (trap '' TERM; exec tee "$@")
export -f tee
set -m
"$@" &
group=$!
set +m
trap 'stopping=1; kill -TERM -- "-$group"' TERM
wait "$group"
code=$?
if [ -n "$stopping" ]; then
  wait "$group"
  code=$?
  while kill -0 -- "-$group" 2>/dev/null; do sleep 0.1; done
fi
exit "$code"
"""

_COUNT_DEVICES = """\
import sys, jax
found, expected = jax.device_count(), int(sys.argv[1])
print("Global device count:", found, "Local device count:", jax.local_device_count())
sys.exit(0 if found == expected else f"Expected {expected} devices.")
"""
_DEVICES_PER_CHIP = 2


class Script(NamedTuple):
    name: str
    text: str
    interpreter: tuple[str, ...]

    @property
    def command(self) -> tuple[str, ...]:
        direct = (*self.interpreter, f"{SCRIPT_FOLDER}/{self.name}")
        in_shell = any(PurePosixPath(word).name in _SHELLS for word in self.interpreter)
        return ("bash", "-c", _SIGNAL_THE_GROUP, "tpuctl", *direct) if in_shell else direct


def read_script(path: str) -> Script:
    text = read_text(path, limit=MAX_SCRIPT_BYTES)
    if not text.strip():
        raise UsageError(f"The script {path} is empty.", fix="Check the path.")
    file = PurePosixPath("script" if path == "-" else path)
    interpreter = text.partition("\n")[0][2:].split() if text.startswith("#!") else []
    if not interpreter and file.suffix not in _INTERPRETERS:
        fix = "Start it with a line such as #!/bin/bash, or name it *.py or *.sh."
        raise UsageError(f"Cannot tell what runs the script {path}.", fix=fix)
    # The name becomes a key of a ConfigMap.
    name = re.sub(r"[^-.\w]|^\.", "_", file.name[-200:], flags=re.ASCII)
    return Script(name, text, tuple(interpreter or [_INTERPRETERS[file.suffix]]))


def smoke_test(chips: int) -> tuple[str, ...]:
    """A command that fails unless JAX sees every chip."""
    install_and_run = 'pip install --quiet "jax[tpu]" && exec python -c "$@"'
    return ("bash", "-c", install_and_run, "smoke-test", _COUNT_DEVICES, str(chips * _DEVICES_PER_CHIP))


def missing_shell(command: Sequence[str]) -> UsageError | None:
    """If the first word is a whole line or an assignment. That would fail only after the queue."""
    if not (command and re.search(r"\s|^\w+=", command[0])):
        return None
    fix = "Leave out the quotes around it, set variables with --env, or write `-- bash -c '...'`."
    return UsageError("No shell reads the command, and its first word is not a program's name.", fix=fix)


def shell_keeps_sigterm(command: Sequence[str]) -> bool:
    """Whether this is `bash -c` with several steps, where a stop signal would end at the shell."""
    match command:
        case [shell, flags, text, *_] if PurePosixPath(shell).name in _SHELLS and re.fullmatch(
            r"-\w*c", flags
        ):
            return bool(re.search(r"[|;\n]|&&", text.strip())) and not re.search(r"\b(exec|trap)\b", text)
    return False
