"""The machines: a small CPU pool, and sixteen TPU hosts for each sub-block that gets a pool."""

import time
from collections.abc import Iterable, Mapping

from tpuctl.clock import now
from tpuctl.concurrency import map_concurrently
from tpuctl.kube.resources import NODE, Resource
from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    condition,
    digest,
    labels_of,
    name_of,
    set_condition,
    uid_of,
)
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.layout import physical_id
from tpuctl.sandbox.options import LOCATION, PROJECT, RESERVATION, ZONE
from tpuctl.sandbox.serving import LOOPBACK
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_HOST, HOSTS_PER_CUBE, PARTITION_SHAPES, SUB_SLICES

UNHEALTHY = "UNHEALTHY"
_OURS = "tpuctl.dev/sandbox-node"
_LEASE = Resource("coordination.k8s.io/v1", "Lease", "leases")
_HEARTBEAT_SECONDS = 15
_TPU_HOST = {"cpu": "224", "memory": "960Gi", labels.TPU_RESOURCE: str(CHIPS_PER_HOST)}


def is_ours(node: Obj | None) -> bool:
    return node is not None and _OURS in annotations_of(node)


def set_ready(draft: Obj, *, ready: bool) -> None:
    if ready:
        set_condition(draft, "Ready", True, "KubeletReady", "kubelet is posting ready status")
    else:
        set_condition(draft, "Ready", False, "NodeStatusUnknown", "Kubelet stopped posting node status.")


def partition_labels(sub_block: str, host: int, hosts: int = HOSTS_PER_CUBE) -> dict[str, str]:
    """Each partition holds two of the next smaller shape. One that lacks a host is unhealthy."""
    found = {}
    for shape in PARTITION_SHAPES:
        index = host // shape.hosts
        name = f"{sub_block}/{shape}/{index}" if shape.is_sub_slice else sub_block
        whole = (index + 1) * shape.hosts <= hosts
        found[labels.partition_id(shape)] = physical_id(name)
        found[labels.partition_state(shape)] = labels.HEALTHY if whole else UNHEALTHY
    return found


def without_sub_slices(draft: Obj) -> None:
    for shape in SUB_SLICES:
        for key in (labels.partition_id(shape), labels.partition_state(shape)):
            labels_of(draft).pop(key, None)


class Nodes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.kubelet_port: int | None = None
        self.pristine_labels: dict[str, dict[str, str]] = {}

    def manifest(self, name: str, pool: str, machine: str, capacity: Mapping[str, str]) -> Obj:
        """A ready node served by the sandbox's kubelet, for the caller to adapt and `add`."""
        resources = {"ephemeral-storage": "94Gi", "pods": "110", **capacity}
        marks = {
            labels.HOSTNAME: name,
            labels.NODE_POOL: pool,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            labels.INSTANCE_TYPE: machine,
            "topology.kubernetes.io/zone": ZONE,
            "topology.kubernetes.io/region": LOCATION,
            "topology.gke.io/zone": ZONE,
            "cloud.google.com/gke-os-distribution": "cos",
            "cloud.google.com/gke-provisioning": "standard",
            labels.MACHINE_FAMILY: machine.partition("-")[0],
        }
        group = f"projects/{PROJECT}/zones/{ZONE}/instanceGroupManagers/gke-{digest(pool, 8)}-grp"
        notes = {_OURS: "true", "node.gke.io/created-by-mig": group}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": marks, "annotations": notes},
            "spec": {},
            "status": {
                "capacity": resources,
                "allocatable": dict(resources),
                "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet_port}},
            },
        }
        set_ready(node, ready=True)
        return node

    def add(self, nodes: Iterable[Obj]) -> None:
        self._store.create_missing(nodes)

    def of_pool(self, pool: str) -> list[Obj]:
        return [node for node in self._store.all("Node") if labels_of(node).get(labels.NODE_POOL) == pool]

    def cpu_pool(self) -> list[Obj]:
        names = (f"gke-default-pool-{digest(index, 4)}" for index in range(2))
        capacity = {"cpu": "96", "memory": "384Gi"}
        return [self.manifest(name, "default-pool", "n2-standard-96", capacity) for name in names]

    def tpu_host(self, pool: str, block: str, sub_block: str, host: int, hosts: int) -> Obj:
        name = f"gke-tpu-{digest(pool, 8)}-{digest([pool, host], 3)}{host:x}"
        node = self.manifest(name, pool, labels.MACHINE_TYPE, _TPU_HOST)
        node["spec"]["taints"] = [{"key": labels.TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}]
        self.pristine_labels[name] = partition_labels(sub_block, host, hosts)
        node["metadata"]["labels"] |= self.pristine_labels[name] | {
            labels.ACCELERATOR: labels.TPU7X,
            "cloud.google.com/gke-accelerator-count": str(CHIPS_PER_HOST),
            labels.TOPOLOGY_MODE: labels.PROVISION_ONLY,
            labels.BLOCK: physical_id(block),
            labels.SUB_BLOCK: physical_id(sub_block),
            "cloud.google.com/gce-topology-host": physical_id(name),
            labels.RESERVATION_NAME: RESERVATION,
            labels.BLOCK_NAME: block,
            labels.SUB_BLOCK_NAME: sub_block,
        }
        return node

    def adopt(self) -> None:
        """Nodes left by an earlier sandbox on the same server still name its kubelet's port."""
        patch = {"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet_port}}}}
        kube = self._store.kube
        ours = filter(is_ours, kube.list(NODE, into=Obj, metadata_only=True))
        map_concurrently(
            lambda node: kube.patch(NODE, name_of(node), None, patch, subresource="status"), ours
        )


class Heartbeats:
    """A real controller manager marks a node NotReady unless its Lease is renewed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._renewed: dict[str, float] = {}

    def reconcile(self) -> None:
        oldest = time.monotonic() - _HEARTBEAT_SECONDS
        ours = list(filter(is_ours, self._store.all("Node")))
        due = [node for node in ours if self._renewed.get(uid_of(node), oldest) <= oldest]
        self._store.each(due, self._renew, together=True)
        # After a missed beat it says Unknown, which only a kubelet lifts. A staged failure is False.
        missed = [node for node in ours if condition(node, "Ready").get("status") == "Unknown"]
        self._store.each(missed, self._report_ready, together=True)
        self._store.wake_in(_HEARTBEAT_SECONDS / 3)

    def _report_ready(self, node: Obj) -> None:
        with self._store.edit(node) as draft:
            set_ready(draft, ready=True)

    def _renew(self, node: Obj) -> None:
        name = name_of(node)
        spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": f"{now():%FT%T.%f}Z"}
        lease = _LEASE.manifest(name, "kube-node-lease", spec=spec)
        owner = {"apiVersion": NODE.api_version, "kind": NODE.kind, "name": name, "uid": uid_of(node)}
        lease["metadata"]["ownerReferences"] = [owner]
        self._store.kube.apply(lease, manager="sandbox", force=True)
        self._renewed[uid_of(node)] = time.monotonic()
