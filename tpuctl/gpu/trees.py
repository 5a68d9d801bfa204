"""From evidence to causes, for a placed pod with an allocation. Each tree yields its likeliest first."""

import re
from collections.abc import Iterator

from tpuctl.gpu import flags, names
from tpuctl.gpu.agents import hami_mismatch, main_container
from tpuctl.gpu.allocation import BadAllocation
from tpuctl.gpu.amounts import size
from tpuctl.gpu.evidence import Cause, Evidence
from tpuctl.gpu.probe import is_near
from tpuctl.gpu.records import DeviceEntry, Pod
from tpuctl.gpu.verify import check_cards

RECREATE = "then recreate the pod: variables are set only as a container is created."
_HAMI_REFUSAL = re.compile(r"HAMI-core.*OOM")
_NEARLY_FULL = 0.9


def is_injected(seen: Evidence) -> bool | None:
    return None if seen.probe.variables is None else not seen.probe.differences(seen.pod.environment)


def injection(seen: Evidence) -> Iterator[Cause]:
    """Why the variables are wrong. Without a look inside, only what is sure to keep them out."""
    if is_injected(seen):
        return
    node, start_up = seen.pod.spec.node_name, seen.start_up
    koordlet = seen.agents.koordlets.get(node)
    wrong = seen.probe.differences(seen.pod.environment)[:1] if is_injected(seen) is False else []
    effect = "".join(f" In the container, {text}." for text in wrong)
    if seen.neighbours is not None and not (koordlet and koordlet.ready):
        summary = f"koordlet, which injects the GPU variables, is not running on {node}.{effect}"
        yield Cause("koordlet-down", summary, f"Mend it (see `tpuctl gpu doctor`), {RECREATE}")
    if koordlet and not flags.is_on(main_container(koordlet.spec), names.INJECTION_GATE):
        summary = f"koordlet's gate {names.INJECTION_GATE} is off, so nothing is injected.{effect}"
        yield Cause("gate-off", summary, f"Run `tpuctl gpu setup`, {RECREATE}")
    if start_up.nri_failure:
        summary = f"koordlet is not connected to the runtime of {node}: {start_up.nri_failure}.{effect}"
        yield Cause(
            "nri-down", summary, f"Turn NRI on in containerd 1.7 or later, restart koordlet, {RECREATE}"
        )
    if not wrong:
        return
    if koordlet and _started_before(seen, koordlet):
        summary = f"The container is older than the koordlet that now runs on {node}.{effect}"
        yield Cause("started-before-fix", summary, "Recreate the pod: a running container is never updated.")
    if start_up.hook_failure:
        summary = f"koordlet's hook fails, and containers start regardless: {start_up.hook_failure}.{effect}"
        yield Cause("hook-failed", summary, f"Correct what it names, {RECREATE}")
    lead = "koordlet's settings look right" if koordlet else "koordlet cannot be seen with your rights"
    fix = f"On {node}, check that containerd lists koordlet as an NRI plugin. Restart koordlet, {RECREATE}"
    yield Cause("not-injected", f"{lead}, but its hook did not reach the container.{effect}", fix)


def _started_before(seen: Evidence, koordlet: Pod) -> bool:
    ours = seen.pod.state_of(seen.container.name).state.running
    theirs = koordlet.state_of(main_container(koordlet.spec).name).state.running
    return bool(
        ours and theirs and ours.started_at and theirs.started_at and ours.started_at < theirs.started_at
    )


def sees_all(seen: Evidence) -> Iterator[Cause]:
    result, shown = check_cards(seen.probe, seen.pod.shares, seen.gpus)
    if result == "passed":
        return
    if seen.container.security_context.privileged:
        summary = (
            "The container is privileged, so it has every device of the node, whatever its variables say."
        )
        yield Cause("privileged", summary, "Remove securityContext.privileged, and recreate the pod.")
    yield from injection(seen)
    if result != "failed" or not seen.probe.uuids:
        return
    yield from hardware(seen)
    if len(seen.probe.uuids) == len(seen.pod.shares):
        summary = f"The runtime took the card's minor number for another card's index: {shown}."
        yield Cause("wrong-card", summary, "Cordon the node, and compare the two in `nvidia-smi -q` there.")
    fix = "In the NVIDIA container toolkit, accept NVIDIA_VISIBLE_DEVICES from unprivileged containers."
    yield Cause("runtime-ignores-variable", f"The runtime does not follow the variable: {shown}.", fix)


def hardware(seen: Evidence) -> Iterator[Cause]:
    node = seen.pod.spec.node_name
    if seen.gpus is None:
        return
    if not seen.gpus:
        said = f" koordlet says: {seen.start_up.nvml_failure}." if seen.start_up.nvml_failure else ""
        fix = "Check the node's driver, and run `tpuctl gpu doctor`."
        yield Cause("device-missing", f"The Device object of {node} lists no GPU.{said}", fix)
    for share in seen.pod.shares:
        entry = seen.gpus.get(share.minor)
        if not entry or (share.uuid and entry.id != share.uuid):
            summary = f"Card {share.minor} of {node} is no longer the one that was allocated."
            yield Cause("card-changed", summary, "Recreate the pod, so that it is allocated a card anew.")
        elif not entry.health:
            fix = "Recreate the pod to move it. Once the card is repaired, restart that node's koordlet."
            yield Cause("card-unhealthy", f"Card {share.minor} of {node} is {entry.ailment}.", fix)


def hides_its_cards(seen: Evidence) -> str | None:
    """The container's own CUDA_VISIBLE_DEVICES, if CUDA stops at its first entry."""
    value = (seen.probe.variables or seen.container.variables).get(names.CUDA_DEVICES)
    first, shares = (value or "").partition(",")[0].strip(), seen.pod.shares
    if value is None or first in map(str, range(len(shares))):
        return None
    named = first.startswith("GPU-") and any((share.uuid or first).startswith(first) for share in shares)
    return None if named else value


def no_device(seen: Evidence) -> Iterator[Cause]:
    probe, node = seen.probe, seen.pod.spec.node_name
    if not probe.uuids:
        yield from injection(seen)
    if probe.lacks_device_files or "libcuda.so.1: cannot open" in (seen.log or ""):
        on_gke = " Stock GKE nodes have none." if seen.node and names.GKE_OS in seen.node.labels else ""
        summary = f"The container was given no driver, so no NVIDIA container runtime started it.{on_gke}"
        fix = f"Make nvidia the default runtime of {node}, or on GKE use `tpuctl gpu submit --mps`."
        yield Cause("no-nvidia-runtime", summary, fix)
    yield from hardware(seen)
    if (value := hides_its_cards(seen)) is not None:
        summary = f"The container sets {names.CUDA_DEVICES}={value!r}, which names none of its cards."
        yield Cause("hidden-by-pod", summary, "Remove the variable: inside, the cards are numbered from 0.")
    if "Unknown Error" in probe.smi_error:
        summary = (
            f"The running container lost its cards ({probe.smi_error}). `systemctl daemon-reload` on the "
            "node does that to a container that was given them by variable alone."
        )
        fix = "Recreate the pod. To prevent it, put the node's NVIDIA runtime in CDI mode."
        yield Cause("access-lost", summary, fix)


def ignores_limit(seen: Evidence) -> bool:
    limit = int(seen.pod.environment.get(names.MEMORY_LIMIT, 0))
    return bool(limit) and any(not is_near(total, limit) for total in seen.probe.totals)


def unlimited(seen: Evidence) -> Iterator[Cause]:
    """Why a limit that the pod asks for is not in force."""
    if names.MEMORY_LIMIT not in seen.pod.environment:
        return
    yield from injection(seen)
    if not ignores_limit(seen):
        return
    node, limit = seen.pod.spec.node_name, size(seen.pod.shares[0].memory or 0)
    effect = f"The container has {size(seen.probe.totals[0])} in place of {limit}"
    daemon = seen.agents.hami.get(node)
    if daemon and seen.node and (mismatch := hami_mismatch(daemon, seen.node.labels.get(names.DRIVER, ""))):
        yield Cause("hami-too-old", f"{effect}: {mismatch}.", "Upgrade hami-daemon, and recreate the pod.")
    fix = f"Check that {names.HAMI_LIBRARY} on {node} is HAMi-core v2.6.0 or later, and recreate the pod."
    yield Cause("limit-ignored", f"{effect}, though its variables are right: HAMi-core does not act.", fix)


def out_of_memory(seen: Evidence) -> Iterator[Cause]:
    share, limited = seen.pod.shares[0], names.MEMORY_LIMIT in seen.pod.environment
    granted = size(share.memory or 0)
    more = "Use less, or ask for more (`tpuctl gpu submit --memory`) and recreate the pod."
    at_limit = Cause("at-limit", f"The pod has reached its own limit of {granted}.", more)
    nearly_full = any(used >= _NEARLY_FULL * (share.memory or 0) for used in seen.probe.used)
    yield from unlimited(seen)
    if limited and (_HAMI_REFUSAL.search(seen.log or "") or nearly_full):
        yield at_limit
    yield from _greedy_neighbours(seen)
    if share.is_whole:
        yield Cause("at-limit", f"The pod has the whole card, {granted}.", "Use less, or a larger card.")
    if not limited:
        summary = (
            f"The pod's share of {granted} is only counted, so the card's memory goes to whoever is first."
        )
        fix = f"Label the card's pods {names.ISOLATION}={names.HAMI_CORE}, as `tpuctl gpu submit` does."
        yield Cause("not-limited", summary, fix)


def _greedy_neighbours(seen: Evidence) -> Iterator[Cause]:
    minors, excesses = {share.minor for share in seen.pod.shares}, []
    booked = {pod.key: _booked(pod) for pod in seen.neighbours or ()}
    for key, used in (seen.usage or {}).items():
        for minor in minors if key in booked and key != seen.pod.key else ():
            taken, allowed = used.get(minor, DeviceEntry()).memory, booked[key].get(minor, 0)
            if taken > allowed and not is_near(taken, allowed):
                excesses.append((taken - allowed, key, minor, taken, allowed))
    for _, key, minor, taken, allowed in sorted(excesses, reverse=True):
        summary = f"{key} uses {size(taken)} of card {minor}, though its share is {size(allowed)}."
        yield Cause(
            "card-full", summary, f"Recreate {key} with the label {names.ISOLATION}={names.HAMI_CORE}."
        )


def _booked(pod: Pod) -> dict[int, int]:
    try:
        return {share.minor: share.memory or 0 for share in pod.shares}
    except BadAllocation:
        return {}


def hang(seen: Evidence) -> Iterator[Cause]:
    node = seen.pod.spec.node_name
    if names.MEMORY_LIMIT not in seen.pod.environment:
        return
    daemons = (pod for pod in seen.neighbours or () if "mps-control" in pod.name)
    if (seen.node and seen.node.runs_mps) or any(daemons):
        summary = f"{node} runs MPS, beside which HAMi-core hangs as it starts."
        yield Cause(
            "mps-conflict", summary, f"Turn MPS off there, or take the label {names.ISOLATION} off it."
        )
    if seen.probe.hangs:
        summary = "nvidia-smi hangs in the container under HAMi-core. MPS on the node is the known cause."
        yield Cause("hami-hangs", summary, f"Look for nvidia-cuda-mps-server on {node}, and stop it.")
