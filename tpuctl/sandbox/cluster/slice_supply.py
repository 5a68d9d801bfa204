"""The Kueue slice controller's stock of Slices: making, reusing and giving them up."""

import hashlib
import secrets
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tpuctl.errors import TpuctlError
from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    condition,
    ensure,
    holds,
    is_deleting,
    name_of,
    namespace_of,
    set_condition,
    uid_of,
)
from tpuctl.sandbox.cluster.slices import Partitions
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

_LONGEST_NAME = 49
_LONGEST_LABEL = 63


@dataclass
class SliceMetrics:
    """What the controller's `tpu_ac_*` metrics are made of. Read it under `Loop.paused`.

    `counts` is keyed by a metric's name without that prefix and by the value of its one label, if
    it has one: `slices_created` (is_reusable), `slices_deleted`, `slices_reused`,
    `slices_conflict`, `workload_processed` (target_state) and `problem` (problem). `seconds` has
    `slice_create_time`, `slice_delete_time` and `admission_time`.
    """

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    timers: dict[tuple[str, str], float] = field(default_factory=dict)

    def start(self, metric: str, obj: Obj) -> None:
        self.timers.setdefault((metric, uid_of(obj)), time.monotonic())

    def stop(self, metric: str, uid: str) -> None:
        if (began := self.timers.pop((metric, uid), None)) is not None:
            self.seconds[metric].append(time.monotonic() - began)


@dataclass(frozen=True)
class Wanted:
    pod_set: str
    index: int
    spec: Obj

    def is_met_by(self, slice_: Obj) -> bool:
        spec = slice_["spec"]
        same_partitions = set(spec["partitionIds"]) == set(self.spec["partitionIds"])
        return same_partitions and spec["topology"] == self.spec["topology"]


def owner_of(slice_: Obj) -> tuple[str | None, str | None]:
    notes = annotations_of(slice_)
    return notes.get(labels.OWNER_NAMESPACE), notes.get(labels.OWNER_WORKLOAD)


def is_idle(slice_: Obj) -> bool:
    return condition(slice_, labels.IN_USE_CONDITION).get("status") == "False"


class SliceSupply:
    def __init__(self, store: Store, metrics: SliceMetrics, flags: dict[str, str]) -> None:
        self._store = store
        self._metrics = metrics
        self._reuses = flags.get("reuse-slices") == "true"
        self._retries = "UseRetryMechanismForSliceCreation=true" in flags.get("feature-gates", "")
        self._partitions = Partitions(store)

    def provide(self, workload: Obj, wanted: Wanted) -> Obj | None:
        """Takes over an idle Slice or makes one; None while what is in the way is being deleted."""
        nodes = self._partitions.names(wanted.spec)
        in_the_way = [
            other
            for other in self._store.all("Slice")
            if (is_idle(other) or is_deleting(other) or any(owner_of(other)))
            and nodes & self._partitions.names(other["spec"])
        ]
        for other in in_the_way:
            if is_idle(other) and not is_deleting(other):
                if wanted.is_met_by(other) and holds(other, "Ready"):
                    return self._take_over(other, workload, wanted)
                self._metrics.counts["slices_conflict", ""] += 1
                self.delete(other)
        return None if in_the_way else self._create(workload, wanted)

    def give_up(self, slice_: Obj, *, keep: bool) -> None:
        if not (keep and self._reuses and holds(slice_, "Ready")):
            self.delete(slice_)
            return
        with self._store.edit(slice_) as draft:
            for section, keys in _marks(slice_, "").items():
                for key in keys:
                    ensure(draft, "metadata", section).pop(key, None)
            set_condition(draft, labels.IN_USE_CONDITION, False, "Released")

    def delete(self, slice_: Obj) -> None:
        self._store.delete(slice_)
        self._metrics.counts["slices_deleted", ""] += 1
        self._metrics.start("slice_delete_time", slice_)

    def _take_over(self, slice_: Obj, workload: Obj, wanted: Wanted) -> Obj:
        with self._store.edit(slice_) as draft:
            for section, marks in _marks(workload, wanted.pod_set).items():
                ensure(draft, "metadata", section).update(marks)
            set_condition(draft, labels.IN_USE_CONDITION, True, "InUse")
        self._metrics.counts["slices_reused", ""] += 1
        return draft

    def _create(self, workload: Obj, wanted: Wanted) -> Obj | None:
        metadata: Obj = _marks(workload, wanted.pod_set)
        if self._reuses:
            metadata["name"] = f"s-{wanted.spec['topology']}-{secrets.token_hex(4)}"
        else:
            metadata["name"] = _name(workload, wanted)
            del metadata["labels"]
        if self._store.get("Slice", metadata["name"]):
            return None
        if self._retries:
            metadata["annotations"][labels.RETRY_ON_FAILURE] = "true"
        try:
            slice_ = self._store.create("Slice", {"metadata": metadata, "spec": wanted.spec})
        except TpuctlError:
            self._metrics.counts["problem", "API_SERVER_ERROR"] += 1
            raise
        if self._reuses:
            with self._store.edit(slice_) as draft:
                set_condition(draft, labels.IN_USE_CONDITION, True, "InUse")
        self._metrics.counts["slices_created", str(self._reuses).lower()] += 1
        self._metrics.start("slice_create_time", slice_)
        return slice_


def _marks(workload: Obj, pod_set: str) -> dict[str, dict[str, str]]:
    return {
        "annotations": {
            labels.OWNER_WORKLOAD: name_of(workload),
            labels.OWNER_NAMESPACE: namespace_of(workload),
            labels.OWNER_POD_SET: pod_set,
        },
        "labels": {
            labels.USED_BY_WORKLOAD: name_of(workload)[:_LONGEST_LABEL].rstrip("-."),
            labels.USED_BY_NAMESPACE: namespace_of(workload),
        },
    }


def _name(workload: Obj, wanted: Wanted) -> str:
    name = f"{namespace_of(workload)}-{name_of(workload)}-{wanted.pod_set}-{wanted.index}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 6]}-{hashlib.sha256(name.encode()).hexdigest()[:5]}"
