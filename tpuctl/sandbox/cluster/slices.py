"""The GKE slice controller: it wires partitions into Slices, and labels their nodes."""

import time
from collections.abc import Callable
from functools import cache

from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    condition,
    digest,
    ensure,
    finalizers_of,
    group_by,
    holds,
    is_deleting,
    labels_of,
    name_of,
    set_condition,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.staging import Staging
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.options import CLUSTER
from tpuctl.tpu import labels
from tpuctl.tpu.topology import Topology

CREATION_FAILED = "SliceCreationFailed"
_FINALIZER = "accelerator.gke.io/slice-finalizer"
_MESSAGES = {
    "ACTIVATING": "SliceFormationInProgress",
    "FAILED": "Slice Formation Failed due to Infrastructure failure",
}


def shape(text: str) -> Topology:
    """Three sizes, whether or not they make a valid slice."""
    x, y, z = map(int, text.split("x"))
    return Topology(x, y, z)


def state_of(slice_: Obj) -> str:
    return str(condition(slice_, "Ready").get("reason", ""))


class Partitions:
    """Nodes by partition, indexed when first needed."""

    def __init__(self, store: Store) -> None:
        @cache
        def index(partition: Topology) -> dict[str | None, list[Obj]]:
            key = labels.partition_id(partition)
            return group_by(store.all("Node"), lambda node: labels_of(node).get(key))

        self._index: Callable[[Topology], dict[str | None, list[Obj]]] = index

    def members(self, size: Topology, partition: str) -> list[Obj]:
        return self._index(size).get(partition, [])

    def nodes(self, spec: Obj) -> list[Obj]:
        size = shape(spec["topology"]).partition
        return [node for each in spec["partitionIds"] for node in self.members(size, each)]

    def names(self, spec: Obj) -> set[str]:
        return set(map(name_of, self.nodes(spec)))


class SliceHardware:
    def __init__(self, store: Store, staging: Staging, seconds: float) -> None:
        self._store = store
        self._staging = staging
        self._seconds = seconds
        self._began: dict[tuple[str, bool], float] = {}
        self._partitions = Partitions(store)

    def reconcile(self) -> None:
        slices = self._store.all("Slice")
        present = set(map(uid_of, slices))
        self._began = {key: at for key, at in self._began.items() if key[0] in present}
        self._partitions = Partitions(self._store)
        self._store.each(slices, self._reconcile)

    def _reconcile(self, slice_: Obj) -> None:
        state = state_of(slice_)
        if is_deleting(slice_):
            self._tear_down(slice_)
        elif _FINALIZER not in finalizers_of(slice_):
            self._store.set_finalizer(slice_, _FINALIZER, present=True)
        elif state in ("", CREATION_FAILED):
            if not state or annotations_of(slice_).get(labels.RETRY_ON_FAILURE) == "true":
                problem = self._preflight(slice_["spec"]) or self._attach_error(slice_)
                self._set_state(slice_, CREATION_FAILED if problem else "ACTIVATING", problem)
        elif state != "FAILED" and (state != "ACTIVATING" or self._is_formed(slice_)):
            health = self._health(slice_["spec"])
            if health != "FAILED" and not holds(slice_, "NodeLabeled"):
                self._label_nodes(slice_, present=True)
            if health != state or (health != "FAILED" and not holds(slice_, "NodeLabeled")):
                self._set_state(slice_, health)

    def _has_taken(self, slice_: Obj, seconds: float) -> bool:
        began = self._began.setdefault((uid_of(slice_), is_deleting(slice_)), time.monotonic())
        left = began + seconds - time.monotonic()
        self._store.wake_in(left)
        return left <= 0

    def _is_formed(self, slice_: Obj) -> bool:
        return not self._staging.hold_slices and self._has_taken(slice_, self._seconds)

    def _tear_down(self, slice_: Obj) -> None:
        if _FINALIZER not in finalizers_of(slice_):
            return
        if is_wired(slice_) and state_of(slice_) != "DEACTIVATING":
            self._set_state(slice_, "DEACTIVATING")
        elif not is_wired(slice_) or self._has_taken(slice_, self._seconds / 2):
            self._label_nodes(slice_, present=False)
            self._store.set_finalizer(slice_, _FINALIZER, present=False)

    def _preflight(self, spec: Obj) -> str:
        try:
            problem = self._partition_problem(shape(spec["topology"]), spec["partitionIds"])
        except (KeyError, ValueError):
            problem = "spec needs a topology such as 4x4x8, and partitionIds"
        return problem and f"PreflightError: {problem}"

    def _partition_problem(self, topology: Topology, partitions: list[str]) -> str:
        size, blocks = topology.partition, set()
        if not partitions or len(set(partitions)) != topology.partitions:
            return f"topology {topology} does not match {len(set(partitions))} partition IDs"
        for partition in partitions:
            if not (nodes := self._partitions.members(size, partition)):
                return f"MIG info not found for partition ID {partition}"
            if len(nodes) < size.hosts:
                counts = f"expected {size.hosts}, found {len(nodes)}"
                return f"Partition {partition} has not enough nodes ({counts})"
            blocks.add(labels_of(nodes[0]).get(labels.BLOCK))
        return "Inconsistent BlockID. The partitions are in several blocks" * (len(blocks) > 1)

    def _attach_error(self, slice_: Obj) -> str:
        wanted = self._partitions.names(slice_["spec"])
        for other in filter(is_wired, self._store.all("Slice")):
            if wanted & self._partitions.names(other["spec"]):
                blocker = f"{name_of(other)}-{digest(CLUSTER, 8)}"
                return f"step AttachMIGsToMMIG failed: in use by external slice ID {blocker}"
        return self._staging.slice_creation_error

    def _health(self, spec: Obj) -> str:
        nodes = self._partitions.nodes(spec)
        key = labels.partition_state(shape(spec["topology"]).partition)
        states = {labels_of(node).get(key) if holds(node, "Ready") else None for node in nodes}
        if len(nodes) < shape(spec["topology"]).hosts or states - {labels.HEALTHY, labels.DEGRADED}:
            return "FAILED"
        return "ACTIVE_DEGRADED" if labels.DEGRADED in states else "ACTIVE"

    def _set_state(self, slice_: Obj, state: str, message: str = "") -> None:
        ready = state.startswith("ACTIVE")
        with self._store.edit(slice_) as draft:
            if state_of(slice_) not in ("", state):
                ensure(draft, "metadata", "annotations")[labels.STATE_CHANGED_AT] = stamp()
            set_condition(draft, "Ready", ready, state, message or _MESSAGES.get(state, ""))
            if ready:
                set_condition(draft, "NodeLabeled", True, "NodeLabelIsAdded", "NodeLabelingCompleted")

    def _label_nodes(self, slice_: Obj, *, present: bool) -> None:
        values = {
            labels.ACTIVE_SLICE: name_of(slice_),
            labels.ACTIVE_TOPOLOGY: slice_["spec"].get("topology"),
        }
        if present:
            nodes = self._partitions.nodes(slice_["spec"])
        else:
            everywhere = self._store.all("Node")
            nodes = [n for n in everywhere if labels_of(n).get(labels.ACTIVE_SLICE) == name_of(slice_)]
        patch = {"metadata": {"labels": values if present else dict.fromkeys(values)}}
        self._store.patch_all(nodes, patch)


def is_wired(slice_: Obj) -> bool:
    return state_of(slice_) not in ("", CREATION_FAILED)
