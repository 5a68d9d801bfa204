"""Nodes with four cards each, their Device objects, and Koordinator with its default gates."""

import uuid
from typing import TYPE_CHECKING

from tpuctl.clock import Deadline
from tpuctl.gpu import names
from tpuctl.gpu.amounts import GIB, exact_size
from tpuctl.gpu.install import Component
from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.sandbox.cluster.definitions import definition, establish
from tpuctl.sandbox.cluster.objects import Obj, digest, name_of
from tpuctl.sandbox.cluster.store import Store

if TYPE_CHECKING:
    from tpuctl.sandbox.cluster.assembly import Cluster

NAMESPACE = "koordinator-system"
POOL = "gpu-pool"
MODEL, DRIVER, CARDS, CARD_BYTES = "NVIDIA L4", "575.57.08", 4, 24 * GIB
HAMI_VERSION = "v2.6.0"
_START_SECONDS = 60
_STOCK_GATES = "BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true"
_CARD_LABELS = {names.MODEL: MODEL.replace(" ", "-"), names.DRIVER: DRIVER}


def card_id(node: str, minor: int) -> str:
    return f"GPU-{uuid.UUID(digest([node, minor], 32))}"


def device_entries(node: str) -> list[Obj]:
    amounts = {names.CORE: "100", names.RATIO: "100", names.MEMORY: exact_size(CARD_BYTES)}
    return [
        {"type": "gpu", "id": card_id(node, minor), "minor": minor, "health": True, "resources": amounts}
        for minor in range(CARDS)
    ]


def image(app: str, version: str = "v1.8.0") -> str:
    return f"registry.example/{app}:{version}"


def add_hardware(cluster: "Cluster") -> None:
    device = definition(names.DEVICE)
    del device["spec"]["versions"][0]["subresources"]
    for crd in (device, definition(names.NODE_METRIC)):
        establish(cluster.store, crd)
    nodes = [_node(cluster, f"gpu-node-{index}") for index in range(cluster.options.gpu_nodes)]
    cluster.nodes.add(nodes)
    devices = [
        names.DEVICE.manifest(name, labels=_CARD_LABELS, spec={"devices": device_entries(name)})
        for name in map(name_of, nodes)
    ]
    cluster.store.create_missing(devices)


def _node(cluster: "Cluster", name: str) -> Obj:
    offered = dict.fromkeys((names.GPU, names.CORE, names.RATIO), str(100 * CARDS))
    offered |= {"cpu": "48", "memory": "192Gi", names.MEMORY: exact_size(CARDS * CARD_BYTES)}
    node = cluster.nodes.manifest(name, POOL, "g2-standard-48", offered)
    # Not GKE's own image, on which shares are not expected to work.
    del node["metadata"]["labels"][names.GKE_OS]
    node["metadata"]["labels"] |= _CARD_LABELS
    node["spec"]["taints"] = [{"key": names.NVIDIA_GPU, "value": "present", "effect": "NoSchedule"}]
    return node


def add_koordinator(store: Store) -> None:
    bands = (resources.PRIORITY_CLASS.manifest(band, value=value) for band, value in names.BANDS.items())
    store.create_missing([resources.NAMESPACE.manifest(NAMESPACE), *bands])
    daemon, deployment = resources.DAEMON_SET, resources.DEPLOYMENT
    for_hami = {names.ISOLATION: names.HAMI_CORE}
    components = [
        _component(daemon, names.KOORDLET, [f"-feature-gates={_STOCK_GATES}", "--v=4"], _CARD_LABELS),
        _component(daemon, names.HAMI_DAEMON, [], for_hami, HAMI_VERSION),
        _component(deployment, names.MANAGER, ["--enable-leader-election", "--feature-gates="], {}),
        _component(deployment, names.SCHEDULER, ["--feature-gates="], {}),
    ]
    store.create_missing([resources.SERVICE_ACCOUNT.manifest("default", NAMESPACE), *components])


def await_koordinator(store: Store) -> None:
    with Watcher(store.kube) as watcher:
        kinds = (resources.DAEMON_SET, resources.DEPLOYMENT)
        mirrors = [watcher.follow(kind, NAMESPACE, into=Component) for kind in kinds]
        for _ in watcher.changes(Deadline(_START_SECONDS)):
            parts = (each for mirror in mirrors for each in mirror.items if each.app != names.HAMI_DAEMON)
            if all(each.available >= max(each.wanted, 1) for each in parts):
                return


def _component(
    resource: Resource, app: str, args: list[str], selector: dict[str, str], version: str = "v1.8.0"
) -> Obj:
    marks = {names.APP: app}
    container = {"name": app.removeprefix("koord-"), "image": image(app, version), "args": args}
    pod: Obj = {"containers": [container], "nodeSelector": selector}
    spec: Obj = {"selector": {"matchLabels": marks}, "template": {"metadata": {"labels": marks}, "spec": pod}}
    if resource == resources.DAEMON_SET:
        pod["tolerations"] = [{"operator": "Exists"}]
    else:
        spec["replicas"] = 1
    return resource.manifest(app, NAMESPACE, labels=marks, spec=spec)
