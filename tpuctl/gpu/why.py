"""One cause, and its fix, for a GPU pod that misbehaves."""

import re
from collections.abc import Callable, Iterator

import msgspec

from tpuctl.gpu import names, trees
from tpuctl.gpu.allocation import BadAllocation
from tpuctl.gpu.evidence import Cause, Evidence, gather
from tpuctl.gpu.lookup import find_pod
from tpuctl.gpu.pending import pending_causes, wrong_scheduler
from tpuctl.gpu.probe import choose_container
from tpuctl.gpu.records import Pod
from tpuctl.gpu.verify import check_cards
from tpuctl.session import Session

_NO_DEVICE = re.compile(
    "no CUDA-capable device|No CUDA GPUs are available|CUDA_ERROR_NO_DEVICE|Found no NVIDIA driver"
    r"|cudaErrorNoDevice|libcuda\.so\.1: cannot open"
)
_OUT_OF_MEMORY = re.compile(
    "CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|HAMI-core.*OOM"
    "|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor"
)
_HAMI_STARTING = re.compile(r"HAMI-core.*Initializing")
_TREES: dict[str, Callable[[Evidence], Iterator[Cause]]] = {
    "hangs": trees.hang,
    "no-device": trees.no_device,
    "sees-all": trees.sees_all,
    "out-of-memory": trees.out_of_memory,
    "not-limited": trees.unlimited,
}


class Diagnosis(msgspec.Struct):
    name: str
    namespace: str
    symptom: str | None
    cause: str
    summary: str
    fix: str
    not_checked: list[str]


def explain(session: Session, name: str, container: str | None, symptom: str | None) -> Diagnosis:
    pod = find_pod(session, name)
    chosen = choose_container(pod, container)
    if not pod.spec.node_name:
        return Diagnosis(pod.name, pod.namespace, "pending", *next(pending_causes(session.kube, pod)), [])
    if cause := _without_allocation(pod):
        return Diagnosis(pod.name, pod.namespace, symptom, *cause, [])
    seen = gather(session, pod, chosen)
    symptom = symptom or symptom_of(seen)
    return Diagnosis(pod.name, pod.namespace, symptom, *next(_causes(seen, symptom)), seen.gaps)


def _without_allocation(pod: Pod) -> Cause | None:
    try:
        if pod.environment:
            return None
    except BadAllocation as error:
        return Cause("bad-allocation", error.message, error.fix)
    if not pod.requested:
        summary = "The pod asks for no GPU. It sees none, or all if its image says so, as CUDA images do."
        return Cause("no-request", summary, f"Ask for a share, or else set {names.VISIBLE_DEVICES}=none.")
    if pod.uses_device_plugin:
        summary = f"The pod gets {names.NVIDIA_GPU} from the device plugin; Koordinator has no part in it."
        return Cause("device-plugin", summary, f"See `kubectl describe pod {pod.name} -n {pod.namespace}`.")
    if pod.spec.scheduler_name != names.SCHEDULER:
        return wrong_scheduler(pod)
    fix = "Remove any nodeName from the pod's template, run `tpuctl gpu doctor`, and recreate the pod."
    return Cause("no-allocation", "The pod was bound to its node without a GPU allocation.", fix)


def symptom_of(seen: Evidence) -> str | None:
    """What the container shows now comes before what its log remembers."""
    probe, log = seen.probe, seen.log or ""
    if probe.hangs or _HAMI_STARTING.search(log.rstrip().rpartition("\n")[2]):
        return "hangs"
    if probe.uuids == [] or probe.lacks_device_files:
        return "no-device"
    if check_cards(probe, seen.pod.shares, seen.gpus)[0] == "failed":
        return "sees-all"
    if _NO_DEVICE.search(log) or trees.hides_its_cards(seen) is not None:
        return "no-device"
    if _OUT_OF_MEMORY.search(log):
        return "out-of-memory"
    return "not-limited" if trees.ignores_limit(seen) else None


def _causes(seen: Evidence, symptom: str | None) -> Iterator[Cause]:
    pod = seen.pod
    logs = f"See `kubectl logs {pod.name} -n {pod.namespace}`."
    failure = pod.state_of(seen.container.name).failure
    if failure and failure.reason == "OOMKilled" and symptom in (None, "out-of-memory"):
        fix = "Use less, or ask for more (`tpuctl gpu submit --host-memory`) and recreate the pod."
        yield Cause("host-memory", "The container was killed for want of RAM, not of GPU memory.", fix)
    if symptom:
        yield from _TREES[symptom](seen)
    if pod.problem and "vgpu" in pod.problem.message:
        summary = f"The container cannot mount HAMi-core from its node: {pod.problem.message}"
        yield Cause("hami-missing", summary, "Run `tpuctl gpu doctor`, and install hami-daemon there.")
    if pod.problem and pod.status.phase == "Pending":
        summary = f"The pod has its share but does not start: {pod.problem.reason}. {pod.problem.message}"
        yield Cause("not-starting", summary, f"See `kubectl describe pod {pod.name} -n {pod.namespace}`.")
    for tree in (trees.hardware, trees.injection, trees.hang):
        yield from tree(seen)
    if symptom:
        yield Cause("unknown", f"Nothing that could be checked explains the symptom {symptom}.", logs)
    if failure:
        summary = f"The container exited with code {failure.exit_code}, and no GPU fault shows from outside."
        yield Cause("unknown", summary, logs)
    if pod.status.phase == "Succeeded":
        yield Cause("none", "The pod has run to its end, and succeeded.", "")
    if seen.probe.obstacle:
        yield Cause("unknown", f"No fault shows from outside, and {seen.probe.obstacle}.", logs)
    limited = names.MEMORY_LIMIT in pod.environment
    memory = "and HAMi-core limits its memory" if limited else "and has no memory limit"
    yield Cause("none", f"The container sees only what it was allocated, {memory}.", "")
