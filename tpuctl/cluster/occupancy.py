"""Who holds each node. Slices and Workloads are compared as sets of nodes, never by partition id."""

from collections.abc import Iterable
from functools import cached_property

import msgspec

from tpuctl.cluster.nodes import read_fleet
from tpuctl.cluster.slices import Slice, SliceUse, join_slices
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.tpu.fleet import Fleet


class Holder(msgspec.Struct, frozen=True):
    """A job, or a Slice (with no namespace) that no known job accounts for."""

    kind: str
    name: str
    namespace: str | None = None

    def __str__(self) -> str:
        if not self.namespace:
            return f"{self.kind} {self.name}"
        return self.name if self.namespace == "default" else f"{self.namespace}/{self.name}"


class Occupancy:
    def __init__(
        self,
        fleet: Fleet,
        workloads: Iterable[Workload] | None,
        slices: Iterable[Slice],
        *,
        complete: bool = True,
    ) -> None:
        """Unless `workloads` are given and `complete`, no Slice is idle for lack of an owner."""
        self.fleet = fleet
        self.workloads = list(workloads or ())
        self.complete = complete and workloads is not None
        self.slices: list[SliceUse] = join_slices(slices, self.workloads, complete=self.complete)

    def narrowed(self, fleet: Fleet, slices: Iterable[SliceUse] | None = None) -> "Occupancy":
        """The same jobs, on part of the fleet or with only some of the Slices."""
        kept = (use.slice for use in (self.slices if slices is None else slices))
        return Occupancy(fleet, self.workloads, kept, complete=self.complete)

    @cached_property
    def wired(self) -> dict[str, SliceUse]:
        """The Slice over each node, idle ones too."""
        return {host.name: item for item in self.slices for host in item.slice.hosts(self.fleet)}

    @cached_property
    def holders(self) -> dict[str, Holder]:
        """By node name. An idle Slice holds nothing: the controller reuses or replaces it.

        It cannot do that with one whose deletion is stuck.
        """
        held: dict[str, Holder] = {}
        for item in self.slices:
            if item.use != "idle" or (item.slice.metadata.deletion_timestamp and item.slice.stuck):
                holder = holder_of(item.workload) if item.workload else Holder("Slice", item.slice.name)
                held |= {host.name: holder for host in item.slice.hosts(self.fleet)}
        for workload in self.workloads:
            held |= dict.fromkeys(workload.nodes, holder_of(workload))
        return held


def holder_of(workload: Workload) -> Holder:
    owner = workload.owner
    kind, name = (owner.kind, owner.name) if owner else ("Workload", workload.name)
    return Holder(kind, name, workload.namespace)


def served_workloads(kube: Kube) -> list[Workload] | None:
    """None where the API is not served: an older Kueue may still be running jobs there."""
    try:
        return kube.list(resources.WORKLOAD, into=Workload)
    except ApiMissing:
        return None


def visible_workloads(kube: Kube, namespace: str) -> tuple[list[Workload], bool]:
    """Those that the caller may see, and whether that is all. A researcher sees one namespace."""
    try:
        everywhere = served_workloads(kube)
    except Forbidden:
        return kube.list_if_allowed(resources.WORKLOAD, namespace, into=Workload) or [], False
    return everywhere or [], everywhere is not None


def read_occupancy(kube: Kube) -> Occupancy:
    """Needs cluster-wide read rights. Works where Kueue or the Slice API is absent."""
    workloads = start(served_workloads, kube)
    slices = start(kube.list_if_installed, resources.SLICE, into=Slice)
    return Occupancy(read_fleet(kube), workloads.result(), slices.result())
