"""A container's pretended run: how long it lasts, how it ends and what it logs."""

import math
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpuctl.sandbox.cluster.objects import Obj, labels_of
from tpuctl.tpu import labels

_DEFAULT_SECONDS = 0.5
_MOST_LINES = 1_000_000
_NOTICE = "[sandbox] No container ran. These lines stand in for the output of"


@dataclass
class Run:
    command: str
    started: float
    ends: float
    exit_code: int
    opening_lines: int = 0
    error: str = ""
    said: list[str] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.ends <= time.time()

    def kill(self, exit_code: int) -> None:
        if not self.is_over:
            self.ends, self.exit_code = time.time(), exit_code

    def lines(self) -> Iterator[tuple[float, str]]:
        """Every line with its time, future ones too; endless for a run that never ends."""
        yield self.started, f"{_NOTICE} {self.command}"
        for text in self.said:
            yield self.started, text
        for number in range(1, self.opening_lines + 1):
            yield self.started, f"[sandbox] line {number}"
        step = 1
        while self.ends != math.inf and self.started + step < self.ends:
            yield self.started + step, f"[sandbox] step {step}"
            step += 1
        if self.error:
            yield self.ends, self.error
        if self.ends != math.inf:
            yield self.ends, f"[sandbox] exited with code {self.exit_code}"


def _setting(pod: Obj, container: Obj, name: str) -> str:
    """A variable set on one container holds for the whole pod, so that the pod ends as one."""
    for each in (container, *pod["spec"]["containers"]):
        for variable in each.get("env") or ():
            if variable["name"] == f"TPUCTL_SANDBOX_{name}":
                return str(variable.get("value", ""))
    return ""


def plan_run(pod: Obj, container: Obj, restarts: int, error: str = "") -> Run:
    now = time.time()
    words = [container.get("image", ""), *container.get("command", ()), *container.get("args", ())]
    command = " ".join(shlex.join(map(str, words)).split())
    if error:
        return Run(command, now, now, 1, error=error)
    seconds, codes, worker, lines = (
        _setting(pod, container, name) for name in ("SECONDS", "EXIT", "WORKER", "LINES")
    )
    serves = pod["spec"].get("restartPolicy", "Always") == "Always" and not codes
    attempt = restarts + int(labels_of(pod).get(labels.JOBSET_RESTART_ATTEMPT, 0))
    try:
        duration = math.inf if serves else float(seconds or _DEFAULT_SECONDS)
        exit_codes = [int(code) for code in (codes or "0").split(",")]
        opening_lines = min(int(lines or 0), _MOST_LINES)
    except ValueError as problem:
        return Run(command, now, now, 2, error=f"[sandbox] A TPUCTL_SANDBOX_ variable: {problem}")
    exit_code = exit_codes[min(attempt, len(exit_codes) - 1)]
    if exit_code and worker and worker != labels_of(pod).get(labels.COMPLETION_INDEX):
        duration, exit_code = math.inf, 0  # the others wait for the worker that fails
    return Run(command, now, now + duration, exit_code, opening_lines)
