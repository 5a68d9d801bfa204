"""Whether a pod has what it was allocated, and no more. What could not be seen never counts as passed."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from tpuctl.concurrency import map_concurrently, start
from tpuctl.gpu import names
from tpuctl.gpu.allocation import BadAllocation, Share
from tpuctl.gpu.amounts import MIB, size
from tpuctl.gpu.probe import Inside, Probe, choose_container, is_near
from tpuctl.gpu.records import Device, DeviceEntry, Pod
from tpuctl.kube.client import Kube
from tpuctl.reports import counted, listed
from tpuctl.session import Session

Result = Literal["passed", "failed", "not-checked"]
Gpus = Mapping[int, DeviceEntry]
Outcome = tuple[Result, str]

_OVERSHOOT = 256 * MIB
_LATER_STEPS = ("device", "variables", "cards", "memory")


class Step(msgspec.Struct):
    name: str
    result: Result
    detail: str


class Verdict(msgspec.Struct):
    name: str
    namespace: str
    node: str | None
    container: str
    only_counted: bool
    """The pod asks for no limit, so it can pass and still fill the card."""
    result: Result
    steps: list[Step]


def read_gpus(kube: Kube, nodes: set[str]) -> dict[str, Gpus] | None:
    """By node; None if Devices may not be read."""
    fields = f"metadata.name={min(nodes)}" if len(nodes) == 1 else ""
    devices = kube.list_if_allowed(names.DEVICE, into=Device, fields=fields)
    return None if devices is None else {device.name: device.spec.gpus for device in devices}


def verify(session: Session, pods: Sequence[Pod], container: str | None, *, overshoot: bool) -> list[Verdict]:
    devices = start(read_gpus, session.kube, {pod.spec.node_name for pod in pods})

    def one(pod: Pod) -> Verdict:
        chosen, known = choose_container(pod, container), devices.result()
        gpus = None if known is None else known.get(pod.spec.node_name, {})
        steps = _steps(pod, gpus, Inside(session, pod, chosen), overshoot)
        worst = min((step.result for step in steps), key=("failed", "not-checked", "passed").index)
        loose = steps[0].result == "passed" and not pod.asks_hami and not pod.shares[0].is_whole
        return Verdict(pod.name, pod.namespace, pod.spec.node_name or None, chosen.name, loose, worst, steps)

    return map_concurrently(one, pods, limit=1 if overshoot else 16)


def _steps(pod: Pod, gpus: Gpus | None, inside: Inside, overshoot: bool) -> list[Step]:
    skipped = [Step(name, "not-checked", "there is no allocation to compare with") for name in _LATER_STEPS]
    try:
        shares, expected = pod.shares, pod.environment
    except BadAllocation as error:
        return [Step("allocation", "failed", error.message), *skipped]
    if not shares:
        if pod.spec.node_name and not pod.uses_device_plugin:
            return [Step("allocation", "failed", "the pod has no GPU allocation"), *skipped]
        reason = "its GPU comes from the device plugin" if pod.spec.node_name else "the pod is not placed yet"
        return [Step("allocation", "not-checked", reason), *skipped]
    probe, limit = inside.probe(), int(expected.get(names.MEMORY_LIMIT, 0))
    memory = check_memory(probe, shares, gpus, limit)
    steps = [
        Step("allocation", "passed", f"card {expected[names.VISIBLE_DEVICES]} of {pod.spec.node_name}"),
        Step("device", *check_device(shares, gpus)),
        Step("variables", *check_variables(probe, expected)),
        Step("cards", *check_cards(probe, shares, gpus)),
        Step("memory", *memory),
    ]
    if overshoot and not shares[0].is_whole:
        steps.append(Step("over-allocation", *_overshoot(inside, probe, limit, memory[0])))
    return steps


def check_device(shares: Sequence[Share], gpus: Gpus | None) -> Outcome:
    if gpus is None:
        return "not-checked", "you may not read Device objects"
    for share in shares:
        if not (entry := gpus.get(share.minor)):
            return "failed", f"the node's Device object has no card {share.minor}"
        if share.uuid and entry.id != share.uuid:
            return "failed", f"card {share.minor} is now {entry.id}, not {share.uuid}"
        if not entry.health:
            return "failed", f"card {share.minor} is {entry.ailment}"
    return "passed", "the Device object lists the same, healthy"


def check_variables(probe: Probe, expected: dict[str, str]) -> Outcome:
    if probe.variables is None:
        return "not-checked", probe.obstacle
    if wrong := probe.differences(expected):
        return "failed", "; ".join(wrong)
    return "passed", " ".join(f"{name}={value}" for name, value in expected.items() if name != names.PRELOAD)


def check_cards(probe: Probe, shares: Sequence[Share], gpus: Gpus | None) -> Outcome:
    """By UUID, since a container numbers its cards from 0."""
    if probe.lacks_device_files:
        return "failed", "the container has no /dev/nvidia* files"
    if probe.uuids is None:
        return "not-checked", probe.obstacle
    if not probe.uuids:
        return "failed", f"nvidia-smi shows no card: {probe.smi_error}"
    if len(probe.uuids) != len(shares):
        return "failed", f"nvidia-smi shows {counted(len(probe.uuids), 'card')}, not {len(shares)}"
    allocated = {share.uuid or (gpus or {}).get(share.minor, DeviceEntry()).id for share in shares}
    if "" in allocated:
        return "not-checked", "the allocated card's UUID is unknown"
    if allocated != set(probe.uuids):
        return "failed", f"nvidia-smi shows {listed(probe.uuids)}, not {listed(sorted(allocated))}"
    return "passed", f"nvidia-smi shows only {listed(probe.uuids)}"


def check_memory(probe: Probe, shares: Sequence[Share], gpus: Gpus | None, limit: int) -> Outcome:
    if not probe.totals:
        return "not-checked", probe.obstacle or "nvidia-smi gave no memory total"
    first = shares[0]
    card = first.memory if first.is_whole else (gpus or {}).get(first.minor, DeviceEntry()).memory
    if not (expected := limit or card):
        return "not-checked", "the card's size is unknown"
    if wrong := [total for total in probe.totals if not is_near(total, expected)]:
        return "failed", f"nvidia-smi shows {size(wrong[0])} in all, not {size(expected)}"
    kind = "limited by HAMi-core" if limit else "the whole card"
    counted_only = "" if limit or first.is_whole else "; the share is only counted, as the pod asks"
    return "passed", f"{size(probe.totals[0])}, {kind}{counted_only}"


def _overshoot(inside: Inside, probe: Probe, limit: int, memory: Result) -> Outcome:
    if not limit:
        return "not-checked", "the pod has no limit to test"
    if not probe.uuids:
        return "not-checked", probe.obstacle or "the container sees no card"
    refused, asked = inside.refuses(limit + _OVERSHOOT), size(limit + _OVERSHOOT)
    if isinstance(refused, str):
        return "not-checked", refused
    if not refused:
        return "failed", f"{asked} was granted, past the limit of {size(limit)}"
    if memory != "passed":
        return "not-checked", f"{asked} was refused, but perhaps only because the card is full"
    return "passed", f"{asked} was refused, and a small block granted"
