"""Offline checks of pods that ask for GPUs. Most of these faults are admitted, and then do nothing."""

import re
from collections.abc import Iterator
from typing import Any

from tpuctl.documents import Document
from tpuctl.errors import UsageError
from tpuctl.flaws import Flaw, located
from tpuctl.gpu import names
from tpuctl.gpu.amounts import MIB
from tpuctl.gpu.demand import InvalidDemand, demand_of, gpu_requests
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, Severity
from tpuctl.tpu.workloads import Path, pod_templates

_LABELS, _NOTES = ("metadata", "labels"), ("metadata", "annotations")
_LOOKALIKE = re.compile(r"koordinator\.sh/gpu[-._](core|mem|share)")
_USE_MPS = "Remove it. For MPS, see `tpuctl gpu submit --mps --dry-run`."


class _Pod:
    """A pod template in which a field of the wrong type counts as absent."""

    def __init__(self, template: Any) -> None:
        self.labels, self.notes = _mapping(template, *_LABELS), _mapping(template, *_NOTES)
        self.spec, self.selector = _mapping(template, "spec"), _mapping(template, "spec", "nodeSelector")
        self.containers = {("spec", "containers", i): each for i, each in _items(self.spec, "containers")}
        self.resources = {name for each in self.containers.values() for name in _amounts(each)}
        self.asks_share = not self.resources.isdisjoint(names.SHARE_RESOURCES)
        self.asks_hami = self.labels.get(names.ISOLATION) == names.HAMI_CORE
        self.asks_mps = self.selector.get(names.GKE_SHARING) == names.MPS


def _mapping(value: Any, *path: str) -> Manifest:
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def _items(value: Any, key: str) -> list[tuple[int, Any]]:
    return list(enumerate(found)) if isinstance(found := dig(value, key), list) else []


def _amounts(container: Any) -> Manifest:
    return _mapping(container, "resources", "limits") | _mapping(container, "resources", "requests")


def lint_document(document: Document) -> list[Finding]:
    try:
        groups = pod_templates(document.body)
    except TypeError:  # a list that is none, which the job linter reports
        return []
    flaws = (flaw.under(*group.path) for group in groups for flaw in _flaws(_Pod(group.template)))
    return located(document, flaws)


def _flaws(pod: _Pod) -> Iterator[Flaw]:
    yield from _qos(pod)
    yield from _annotations(pod)
    unreadable = [flaw for at, container in pod.containers.items() for flaw in _quantities(at, container)]
    yield from unreadable
    if pod.asks_share:
        yield from () if unreadable else _resource_set(pod)
        yield from _isolation(pod)
        for at, container in pod.containers.items():
            yield from _container(pod, at, container)
    if pod.asks_mps and pod.asks_hami:
        message = "HAMi-core hangs on a node that runs MPS."
        yield Flaw((*_LABELS, names.ISOLATION), "gpu-mps-with-hami", message, "Use one or the other.")
    if pod.asks_mps and pod.spec.get("hostIPC") is not True:
        yield Flaw(("spec", "hostIPC"), "gpu-mps-host-ipc", "MPS needs the host's IPC.", "Set hostIPC: true.")


def _quantities(at: Path, container: Any) -> Iterator[Flaw]:
    limits = _mapping(container, "resources", "limits")
    for name, amount in _amounts(container).items():
        section = "requests" if name in _mapping(container, "resources", "requests") else "limits"
        path = (*at, "resources", section, name)
        if name not in names.GPU_RESOURCES:
            if _LOOKALIKE.match(name):
                fix = f"Choose from: {', '.join(names.SHARE_RESOURCES)}."
                yield Flaw(path, "gpu-resources", f"No node offers {name}.", fix)
        elif (number := _number(amount)) is None:
            yield Flaw(path, "gpu-resources", "This is not a whole amount.", "Write it like 50 or 8Gi.")
        elif _number(limits.get(name)) != number:
            yield Flaw(path, "gpu-resources", "A GPU request needs an equal limit.", "Set both to one value.")
        elif name == names.MEMORY and 0 < number < MIB:
            yield Flaw(path, "gpu-resources", f"This is {number} bytes.", "Add the unit, as in 8Gi.")


def _number(amount: Any) -> int | None:
    if type(amount) not in (str, int, float):
        return None
    try:
        number = quantity(amount)
    except UsageError:
        return None
    return int(number) if number == int(number) >= 0 else None


def _resource_set(pod: _Pod) -> Iterator[Flaw]:
    asking = {at: found for at, each in pod.containers.items() if (found := gpu_requests(_amounts(each), {}))}
    if not asking:
        return
    path = (*list(asking)[-1], "resources")
    if len(asking) > 1:
        message = "Several containers ask for a share. They add up to one card each, and all see every one."
        yield Flaw(path, "gpu-several-containers", message, "Ask in one container only.", "warning")
    try:
        demand = demand_of(asking.values())
    except InvalidDemand as error:
        yield Flaw(path, "gpu-resources", f"{error.message} The pod would stay Pending.", error.fix)
        return
    if (
        demand
        and demand.ratio < 100
        and names.ISOLATION not in pod.labels
        and names.ADVISORY not in pod.notes
    ):
        message = "The share is only counted: nothing stops the container from filling the card."
        fix = f"Add the label {names.ISOLATION}: {names.HAMI_CORE}."
        yield Flaw(_LABELS, "gpu-not-enforced", message, fix, "warning")


def _isolation(pod: _Pod) -> Iterator[Flaw]:
    if pod.spec.get("schedulerName") != names.SCHEDULER:
        message = f"Only {names.SCHEDULER} allocates a share."
        fix = f"Set schedulerName: {names.SCHEDULER}, unless a ClusterColocationProfile does."
        yield Flaw(("spec", "schedulerName"), "gpu-scheduler", message, fix, "warning")
    fix = f"Write the pod label {names.ISOLATION}: {names.HAMI_CORE}, in this case exactly."
    if names.ISOLATION in pod.labels and not pod.asks_hami:
        yield Flaw((*_LABELS, names.ISOLATION), "gpu-isolation", "There is no such provider.", fix)
    if names.ISOLATION in pod.notes and not pod.asks_hami:
        yield Flaw((*_NOTES, names.ISOLATION), "gpu-isolation", "As an annotation this does nothing.", fix)
    if pod.asks_hami and names.ISOLATION not in pod.selector:
        message = "One GPU node without HAMi-core can fail every attempt to schedule the pod."
        fix = f"Add the nodeSelector {names.ISOLATION}: {names.HAMI_CORE}."
        yield Flaw(("spec", "nodeSelector"), "gpu-hami-selector", message, fix, "warning")


def _annotations(pod: _Pod) -> Iterator[Flaw]:
    if names.ALLOCATION in pod.notes:
        message = "The scheduler writes this annotation. One written by hand can claim another pod's card."
        yield Flaw((*_NOTES, names.ALLOCATION), "gpu-allocation-by-hand", message, "Remove it.")
    if names.MPS_SWITCH in pod.notes:
        message = "Koordinator has no MPS support, and never reads this."
        yield Flaw((*_NOTES, names.MPS_SWITCH), "gpu-no-effect", message, _USE_MPS, "warning")


def _container(pod: _Pod, at: Path, container: Any) -> Iterator[Flaw]:
    if dig(container, "securityContext", "privileged") is True:
        message = "A privileged container has every card of its node."
        yield Flaw((*at, "securityContext", "privileged"), "gpu-privileged", message, "Remove it.", "warning")
    for index, variable in _items(container, "env"):
        name, path = str(dig(variable, "name")), (*at, "env", index)
        if name == names.ADVISORY_LIMIT and names.ADVISORY not in pod.notes:
            message = f"Neither CUDA nor Koordinator reads {name}; it binds only a program that does."
            yield Flaw(path, "gpu-no-effect", message, "Have HAMi-core enforce the share.", "warning")
        elif name in names.MPS_DIRECTORIES:
            message = f"{name} starts no MPS server, and Koordinator runs none."
            yield Flaw(path, "gpu-no-effect", message, _USE_MPS, "warning")
        elif name in (names.CUDA_DEVICES, names.VISIBLE_DEVICES):
            message = f"The card is not known before scheduling, so {name} can hide it or name another."
            yield Flaw(path, "gpu-visible-devices", message, "Remove it.", "warning")


def _qos(pod: _Pod) -> Iterator[Flaw]:
    if (qos := pod.labels.get(names.QOS)) is None:
        return
    path = (*_LABELS, names.QOS)
    band = str(pod.labels.get(names.BAND) or pod.spec.get("priorityClassName") or "")
    # Another PriorityClass may lie in a band too; only the cluster knows.
    severity: Severity = "error" if not band or band in names.BANDS else "warning"
    if qos not in names.QOS_CLASSES:
        fix = f"Choose from: {', '.join(names.QOS_CLASSES)}."
        yield Flaw(path, "qos-class", "Koordinator takes this for no class at all.", fix, "warning")
    elif qos == "BE" and (band == "koord-prod" or band not in names.BANDS):
        message = "Koordinator refuses a BE pod unless its priority is in the mid, batch or free band."
        yield Flaw(path, "qos-band", message, "Set priorityClassName: koord-batch.", severity)
    elif qos == "LSR" and band != "koord-prod":
        message = "Koordinator refuses an LSR pod unless its priority is in the prod band."
        yield Flaw(path, "qos-band", message, "Set priorityClassName: koord-prod.", severity)
