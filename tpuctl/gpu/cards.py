"""The books of every card: Device objects joined with the pods' allocation annotations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from tpuctl.cluster.pods import UNFINISHED
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, NotFound
from tpuctl.gpu import names
from tpuctl.gpu.agents import Agents
from tpuctl.gpu.allocation import BadAllocation, Share
from tpuctl.gpu.records import Device, DeviceEntry, Pod
from tpuctl.kube import resources
from tpuctl.kube.client import Kube

Limit = Literal["exclusive", "enforced", "counted"]

INSTALL_KOORDINATOR = "Install Koordinator (see docs/gpu.md), then run `tpuctl gpu setup`."


class Holder(msgspec.Struct, gc=False):
    namespace: str
    name: str
    core: int
    memory_bytes: int
    qos: str | None
    limit: Limit


class Card(msgspec.Struct, gc=False):
    node: str
    minor: int
    uuid: str | None
    model: str | None
    healthy: bool
    health: str
    core_allocated: int
    core_free: int
    memory_bytes: int
    memory_allocated_bytes: int
    memory_free_bytes: int
    pods: list[str]
    holders: list[Holder]
    overcommitted: bool
    mixed_qos: bool
    unbooked_pods: list[str]
    """Pods that got some card of this node from the device plugin."""


class Books(NamedTuple):
    cards: list[Card]
    unreadable: list[str]
    """Pods whose share is in no card's sum."""


def read_devices(kube: Kube, node: str | None = None) -> list[Device]:
    try:
        return kube.list(names.DEVICE, into=Device, fields=f"metadata.name={node}" if node else "")
    except ApiMissing as error:
        message = f"Cluster {kube.target} has no Koordinator: it does not serve {names.DEVICE.qualified}."
        raise ApiMissing(message, fix=INSTALL_KOORDINATOR) from error


def read_books(kube: Kube, node: str | None = None) -> Books:
    fields = UNFINISHED + (f",spec.nodeName={node}" if node else "")
    pods = start(kube.list, resources.POD, into=Pod, fields=fields)
    if not (devices := read_devices(kube, node)) and node:
        raise NotFound(f"Koordinator knows no node {node}.", fix="`tpuctl gpu list` shows those with cards.")
    return books_of(devices, pods.result())


def books_of(devices: Iterable[Device], pods: Sequence[Pod]) -> Books:
    agents = Agents(pods)
    holders: defaultdict[tuple[str, int], list[tuple[Pod, Share]]] = defaultdict(list)
    unbooked: defaultdict[str, list[str]] = defaultdict(list)
    unreadable = []
    for pod in pods:
        if pod.spec.node_name and not pod.finished:
            try:
                for share in pod.shares:
                    holders[pod.spec.node_name, share.minor].append((pod, share))
            except BadAllocation:
                unreadable.append(pod.key)
            if pod.uses_device_plugin:
                unbooked[pod.spec.node_name].append(pod.key)
    by_node = {device.name: device for device in devices}
    entries = {(node, minor): gpu for node, each in by_node.items() for minor, gpu in each.spec.gpus.items()}
    cards = []
    for node, minor in sorted(entries.keys() | holders.keys()):
        entry, marks = entries.get((node, minor)), by_node.get(node, Device()).metadata.labels
        enforceable = not agents.limit_obstacle(node, marks)
        held = [_holder(pod, share, entry, enforceable) for pod, share in holders[node, minor]]
        cards.append(_card(node, minor, marks.get(names.MODEL), entry, held, unbooked[node]))
    return Books(cards, unreadable)


def _holder(pod: Pod, share: Share, entry: DeviceEntry | None, enforceable: bool) -> Holder:
    card_bytes = entry.memory if entry else 0
    memory = share.memory or (share.ratio or 0) * card_bytes // 100
    enforced = enforceable and pod.asks_hami and None not in (share.memory, share.ratio)
    limit: Limit = "exclusive" if share.is_whole else "enforced" if enforced else "counted"
    return Holder(pod.namespace, pod.name, share.core or 0, memory, pod.metadata.labels.get(names.QOS), limit)


def _card(
    node: str,
    minor: int,
    model: str | None,
    entry: DeviceEntry | None,
    held: list[Holder],
    unbooked: list[str],
) -> Card:
    healthy, total = bool(entry and entry.health), entry.memory if entry else 0
    core, memory = sum(each.core for each in held), sum(each.memory_bytes for each in held)
    classes = {each.qos for each in held}
    return Card(
        node=node,
        minor=minor,
        uuid=entry.id or None if entry else None,
        model=model,
        healthy=healthy,
        health="healthy" if healthy else entry.ailment if entry else "missing",
        core_allocated=core,
        core_free=max(0, 100 - core) if healthy else 0,
        memory_bytes=total,
        memory_allocated_bytes=memory,
        memory_free_bytes=max(0, total - memory) if healthy else 0,
        pods=[f"{each.namespace}/{each.name}" for each in held],
        holders=held,
        overcommitted=core > 100 or 0 < total < memory,
        mixed_qos="BE" in classes and not classes.isdisjoint(("LS", "LSR", "LSE")),
        unbooked_pods=unbooked,
    )
