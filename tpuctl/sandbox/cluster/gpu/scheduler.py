"""koord-scheduler, which packs shares onto cards, and koord-manager's part in that."""

from collections import Counter

import msgspec

from tpuctl.gpu import flags, names
from tpuctl.gpu.agents import main_container
from tpuctl.gpu.amounts import exact_size
from tpuctl.gpu.cards import Card, books_of
from tpuctl.gpu.demand import Demand, InvalidDemand, demand_of
from tpuctl.gpu.fit import fits_now
from tpuctl.gpu.records import Device, Node, Pod
from tpuctl.sandbox.cluster.gpu.install import CARDS, POOL
from tpuctl.sandbox.cluster.objects import Obj, holds, is_deleting, labels_of
from tpuctl.sandbox.cluster.pods import report_unschedulable
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels


def running(store: Store, app: str, node: str | None = None) -> Pod | None:
    """A ready pod of that component."""
    for pod in store.live("Pod"):
        if (
            labels_of(pod).get(names.APP) == app
            and holds(pod, "Ready")
            and node in (None, pod["spec"]["nodeName"])
        ):
            return msgspec.convert(pod, Pod)
    return None


def gpu_nodes(store: Store) -> list[Obj]:
    return [node for node in store.all("Node") if labels_of(node).get(labels.NODE_POOL) == POOL]


def advertise_shares(store: Store) -> None:
    manager = running(store, names.MANAGER)
    if manager and flags.is_on(main_container(manager.spec), names.SYNC_GATE):
        offer = {names.SHARED: str(100 * CARDS)}
        lacking = (node for node in gpu_nodes(store) if names.SHARED not in node["status"]["allocatable"])
        store.each(
            lacking, lambda n: store.patch(n, {"status": {"capacity": offer, "allocatable": offer}}, "status")
        )


def schedule_shares(store: Store) -> None:
    waiting = [
        pod
        for pod in store.all("Pod")
        if pod["spec"].get("schedulerName") == names.SCHEDULER
        and not (pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates") or is_deleting(pod))
    ]
    if waiting and running(store, names.SCHEDULER):
        store.each(waiting, lambda pod: _schedule(store, pod))


def _schedule(store: Store, obj: Obj) -> None:
    pod, nodes = msgspec.convert(obj, Pod), msgspec.convert(store.all("Node"), list[Node])
    try:
        demand = demand_of(container.gpu_requests for container in pod.spec.containers)
    except InvalidDemand:
        report_unschedulable(store, obj, Counter({"invalid resource device requests": len(nodes)}))
        return
    devices = msgspec.convert(store.all(names.DEVICE.kind), list[Device])
    cards = books_of(devices, msgspec.convert(store.all("Pod"), list[Pod])).cards
    obstacles: Counter[str] = Counter()
    for node in sorted(nodes, key=lambda node: node.name):
        free = [card for card in cards if card.node == node.name and demand and fits_now(demand, card)]
        if obstacle := _obstacle(pod, node, demand, free):
            obstacles[obstacle] += 1
            continue
        if demand:
            text = msgspec.json.encode({"gpu": [_entry(demand, card) for card in free[: demand.cards]]})
            store.patch(obj, {"metadata": {"annotations": {names.ALLOCATION: text.decode()}}})
        store.bind(obj, node.name)
        return
    report_unschedulable(store, obj, obstacles)


def _obstacle(pod: Pod, node: Node, demand: Demand | None, free: list[Card]) -> str:
    if not node.admits(pod.rules):
        return "node(s) didn't match Pod's node affinity/selector, or had an untolerated taint"
    if not demand:
        return ""
    # Koordinator's webhook would have added this resource to the pod.
    if names.NVIDIA_GPU not in pod.requested and not node.offers(names.SHARED):
        return f"Insufficient {names.SHARED}"
    if pod.asks_hami and not node.offers_hami:
        return "GPUIsolationProviderHAMICore not found on the node"
    return "Insufficient gpu devices" if len(free) < demand.cards else ""


def _entry(demand: Demand, card: Card) -> Obj:
    memory = demand.bytes_of(card.memory_bytes)
    amounts = {names.CORE: str(demand.core)} if demand.core else {}
    amounts[names.MEMORY] = exact_size(memory)
    amounts[names.RATIO] = str(demand.ratio or memory * 100 // card.memory_bytes)
    return {"minor": card.minor, "resources": amounts, "id": card.uuid}
