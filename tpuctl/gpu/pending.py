"""Why a GPU pod has no node."""

from collections.abc import Iterator
from contextlib import suppress

from tpuctl.cluster.pods import UNFINISHED
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden
from tpuctl.gpu import names
from tpuctl.gpu.cards import INSTALL_KOORDINATOR, books_of
from tpuctl.gpu.demand import Demand, InvalidDemand, demand_of
from tpuctl.gpu.evidence import Cause
from tpuctl.gpu.fit import find_room
from tpuctl.gpu.install import read_components
from tpuctl.gpu.records import Device, Node, Pod
from tpuctl.kube import resources
from tpuctl.kube.client import Kube

_FIXES = {
    "never-fits": "Ask for a smaller share, or fewer cards; `tpuctl gpu list` shows what there is.",
    "no-capacity": "Wait, or ask for less; `tpuctl gpu list` shows who holds the cards.",
}


def wrong_scheduler(pod: Pod) -> Cause:
    summary = f"The pod is left to {pod.spec.scheduler_name}, which allocates no GPU share."
    return Cause("wrong-scheduler", summary, f"Set schedulerName: {names.SCHEDULER}, and recreate the pod.")


def pending_causes(kube: Kube, pod: Pod) -> Iterator[Cause]:
    said = pod.problem.message if pod.problem else ""
    if gates := pod.spec.scheduling_gates:
        yield Cause("gated", f"Scheduling gate {gates[0].name} holds the pod.", "Ask whatever set the gate.")
    try:
        demand = demand_of(container.gpu_requests for container in pod.spec.containers)
    except InvalidDemand as error:
        yield Cause("invalid-request", error.message, f"{error.fix} Then recreate the pod.")
        return
    if demand and not pod.uses_device_plugin:
        # koord-scheduler may serve under further names, but then it has reported on the pod.
        scheduler = pod.spec.scheduler_name
        if scheduler == names.DEFAULT_SCHEDULER or (scheduler != names.SCHEDULER and not said):
            yield wrong_scheduler(pod)
        with suppress(Forbidden):
            if not said and not ((found := read_components(kube).get(names.SCHEDULER)) and found.available):
                fix = "Run `tpuctl gpu doctor`." if found else INSTALL_KOORDINATOR
                yield Cause("scheduler-down", f"No {names.SCHEDULER} is running.", fix)
        with suppress(Forbidden):
            yield from _shortages(kube, pod, demand)
    summary = f"The scheduler says: {said}" if said else "No scheduler has reported on the pod yet."
    yield Cause("unknown", summary, f"See `kubectl describe pod {pod.name} -n {pod.namespace}`.")


def _shortages(kube: Kube, pod: Pod, demand: Demand) -> Iterator[Cause]:
    every_node = start(kube.list, resources.NODE, into=Node)
    pods = start(kube.list, resources.POD, into=Pod, fields=UNFINISHED)
    devices = [device for device in kube.list_if_installed(names.DEVICE, into=Device) if device.spec.gpus]
    with_cards = {device.name for device in devices}
    nodes = [node for node in every_node.result() if node.name in with_cards]
    admitting = [node for node in nodes if node.admits(pod.rules)]
    setup, said = "Run `tpuctl gpu setup`.", pod.problem.message if pod.problem else ""
    if not nodes:
        yield Cause("device-missing", "No Device object lists a GPU.", "Run `tpuctl gpu doctor`.")
    if (names.SHARED in pod.requested or names.SHARED in said) and not any(
        n.offers(names.SHARED) for n in nodes
    ):
        summary = f"The pod asks for {names.SHARED}, which no node offers without gate {names.SYNC_GATE}."
        yield Cause("shared-not-offered", summary, setup)
    if pod.asks_hami and not any(node.offers_hami for node in nodes):
        yield Cause(
            "hami-node-label", f"No GPU node has the label {names.ISOLATION}={names.HAMI_CORE}.", setup
        )
    if not admitting:
        selected = [node for node in nodes if pod.rules.selects(node.labels)]
        taint = next(filter(None, (pod.rules.untolerated(node.spec.taints) for node in selected)), None)
        if taint:
            yield Cause("taint", f"The pod does not tolerate the GPU nodes' taint {taint}.", "Tolerate it.")
        summary = "The pod's selector and affinity match no GPU node that is open to scheduling."
        yield Cause("no-matching-node", summary, "Correct them, or uncordon a node.")
    if pod.asks_hami and (spoiler := next((node for node in admitting if not node.offers_hami), None)):
        summary = (
            f"The pod asks for HAMi-core but may run on {spoiler.name}, whose lack of it fails each try."
        )
        fix = f"Add the nodeSelector {names.ISOLATION}: {names.HAMI_CORE}, and recreate the pod."
        yield Cause("hami-node-label", summary, fix)
    open_nodes = {node.name for node in admitting}
    room = find_room(
        demand, [card for card in books_of(devices, pods.result()).cards if card.node in open_nodes]
    )
    if room.verdict != "fits":
        yield Cause(room.verdict, room.summary, _FIXES[room.verdict])
