"""What a running container really sees. Injected variables never show in the pod's spec."""

import re
from dataclasses import dataclass, field

from tpuctl.errors import Forbidden, Rejected, TimedOut, TpuctlError, Unauthenticated, UsageError
from tpuctl.gpu import names
from tpuctl.gpu.amounts import MIB
from tpuctl.gpu.records import Container, Pod
from tpuctl.kube.exec import Completed, execute
from tpuctl.session import Session

_SECONDS = 20
# Only these leave this module: the rest of an environment holds secrets.
_VARIABLES = (names.VISIBLE_DEVICES, names.MEMORY_LIMIT, names.SM_LIMIT, names.PRELOAD, names.CUDA_DEVICES)
_MEMORY = ("nvidia-smi", "--query-gpu=memory.total,memory.used", "--format=csv,noheader,nounits")
_NOT_FOUND = (126, 127)
_OUT_OF_MEMORY = 2
# The driver API needs no framework in the image. The memory is freed as the process exits.
_ALLOCATE = """\
import ctypes as c, sys
cuda, context, block = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64()
failed = cuda.cuInit(0) or cuda.cuCtxCreate_v2(c.byref(context), 0, 0)
take = lambda size: failed or cuda.cuMemAlloc_v2(c.byref(block), c.c_size_t(size))
print("results", take(1 << 20), take(int(sys.argv[1])))
"""


@dataclass
class Probe:
    """None stands for what could not be seen, and `obstacle` says why."""

    variables: dict[str, str] | None = None
    preloads_hami: bool = False
    uuids: list[str] | None = None
    totals: list[int] = field(default_factory=list)
    used: list[int] = field(default_factory=list)
    smi_error: str = ""
    hangs: bool = False
    lacks_device_files: bool = False
    obstacle: str = ""

    def differences(self, expected: dict[str, str]) -> list[str]:
        actual, wrong = self.variables or {}, []
        for name, value in expected.items():
            if name == names.PRELOAD:
                wrong += [] if self.preloads_hami else ["libvgpu.so is not preloaded"]
            elif actual.get(name) != value:
                wrong.append(f"{name} is {repr(actual[name]) if name in actual else 'unset'}, not {value}")
        return wrong


def choose_container(pod: Pod, name: str | None) -> Container:
    """The named one, or else the first that asks for a GPU."""
    every = pod.spec.containers
    if chosen := [each for each in every if name in (None, each.name)]:
        return min(chosen, key=lambda each: not each.gpu_requests)
    fix = f"Choose from: {', '.join(each.name for each in every)}."
    raise UsageError(f"Pod {pod.key} has no container {name}.", fix=fix)


class Inside:
    def __init__(self, session: Session, pod: Pod, container: Container) -> None:
        self._session, self._pod, self._container = session, pod, container

    def probe(self) -> Probe:
        probe = Probe()
        if not self._pod.state_of(self._container.name).state.running:
            probe.obstacle = "the container is not running"
            return probe
        try:
            self._read_variables(probe)
            self._read_cards(probe)
        except Unauthenticated:
            raise
        except Forbidden:
            probe.obstacle = "you may not exec into the pod"
        except TpuctlError as error:
            probe.obstacle = self._obstacle(error)
        return probe

    def _obstacle(self, error: TpuctlError) -> str:
        if self._session.deadline.expired:
            return "--timeout ran out"
        return f"{error.message} {error.detail}".strip().rstrip(".")

    def refuses(self, size: int) -> bool | str:
        """Whether CUDA refuses `size` bytes while it grants a small block; text if it cannot be told."""
        try:
            done = self._run("python3", "-c", _ALLOCATE, str(size))
        except TpuctlError as error:
            return self._obstacle(error)
        if not done:
            return "the container has no python3"
        results = re.search(r"^results (\d+) (\d+)$", done.out, re.MULTILINE)
        if not results or int(results[1]) or int(results[2]) not in (0, _OUT_OF_MEMORY):
            return f"even a small allocation failed: {_last_line(done)}"
        return int(results[2]) == _OUT_OF_MEMORY

    def _run(self, *command: str) -> Completed | None:
        """None if the image lacks the program."""
        session, pod = self._session, self._pod
        try:
            done = execute(
                session.kube, pod.namespace, pod.name, self._container.name, command, seconds=_SECONDS
            )
        except Rejected as error:
            if "executable file not found" in error.detail:
                return None
            raise
        return None if done.code in _NOT_FOUND else done

    def _read_variables(self, probe: Probe) -> None:
        if not (done := self._run("env")) or done.code:
            probe.obstacle = "the container cannot run env"
            return
        probe.variables = dict(re.findall(rf"^({'|'.join(_VARIABLES)})=(.*)$", done.out, re.MULTILINE))
        preloaded = probe.variables.get(names.PRELOAD, "")
        # Newer koordlets mount this file in place of the variable.
        if not _is_hami(preloaded) and names.MEMORY_LIMIT in probe.variables:
            preloaded = file.out if (file := self._run("cat", "/etc/ld.so.preload")) else ""
        probe.preloads_hami = _is_hami(preloaded)

    def _read_cards(self, probe: Probe) -> None:
        try:
            listing = self._run("nvidia-smi", "-L")
        except TimedOut:
            probe.hangs = not self._session.deadline.expired  # a short --timeout shows no hang
            raise
        if not listing:
            probe.obstacle = "the container has no nvidia-smi"
            files = self._run("ls", "/dev")
            probe.lacks_device_files = bool(files and not files.code and "nvidia" not in files.out)
            return
        probe.uuids = re.findall(r"^GPU \d+: .*\(UUID: (\S+)\)", listing.out, re.MULTILINE)
        if not probe.uuids:
            probe.smi_error = _last_line(listing)
        elif memory := self._run(*_MEMORY):
            rows = re.findall(r"^(\d+), *(\d+)\s*$", memory.out, re.MULTILINE)
            probe.totals, probe.used = ([int(row[column]) * MIB for row in rows] for column in (0, 1))


def _is_hami(preloaded: str) -> bool:
    """By name only: a koordlet flag can move the library."""
    return "libvgpu" in preloaded


def _last_line(done: Completed) -> str:
    lines = [line for line in f"{done.out}\n{done.err}".splitlines() if line and "[HAMI-core" not in line]
    return lines[-1][:200].rstrip(".") if lines else f"exit code {done.code}"


def is_near(total: int, expected: int) -> bool:
    """nvidia-smi rounds, and leaves out what the driver reserves."""
    return abs(total - expected) <= max(expected // 50, 2 * MIB)
