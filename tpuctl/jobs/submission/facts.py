"""What `submit` learns before it creates anything. A read that is forbidden skips its check.

Nodes are most of what there is to read, and a few of them usually answer. So they come in up to three steps.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Literal

from tpuctl.clock import now
from tpuctl.cluster.namespaces import Namespace, read_namespace
from tpuctl.cluster.nodes import TPU_NODES, Node, fleet_of
from tpuctl.cluster.occupancy import Occupancy, visible_workloads
from tpuctl.cluster.queues import Queues, read_queues
from tpuctl.cluster.slices import Slice, join_slices
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden
from tpuctl.jobs.diagnosis.admission import chips_wanted
from tpuctl.jobs.names import is_dns_label
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_HOST, CUBE, HOSTS_PER_CUBE, topology_or_none

_FILLING_FOR = timedelta(minutes=30)
# Beyond twice the job's own. A list is in the order of names, which keeps the nodes of a pool together.
_SAMPLED_HOSTS = 8 * HOSTS_PER_CUBE
# Keeps the request's address under the 16 KiB that proxies accept.
_MOST_SLICES_LEFT_OUT = 200

Extent = Literal["sample", "spare", "whole"]
"""The first nodes of the list; also every node outside the super-slices in use; or all."""


@dataclass(frozen=True)
class Facts:
    """None stands for what the caller may not read."""

    namespace: str
    namespace_object: Namespace | None
    queues: Queues
    slices: list[Slice] | None
    workloads: list[Workload]
    every_workload: bool
    nodes: list[Node] | None
    extent: Extent

    @cached_property
    def occupancy(self) -> Occupancy | None:
        if self.nodes is None:
            return None
        fleet = fleet_of(self.nodes)
        return Occupancy(fleet, self.workloads, self.slices or (), complete=self.every_workload)

    @property
    def filling(self) -> bool:
        """Nodes are still arriving, so the size of a block is not known yet."""
        if not (self.occupancy and self.nodes and self.extent == "whole"):
            return False
        cubes = self.occupancy.fleet.partitions(CUBE).values()
        settled = {host.name for cube in cubes if len(cube.hosts) >= HOSTS_PER_CUBE for host in cube.hosts}
        since = now() - _FILLING_FOR
        unsettled = (node.metadata for node in self.nodes if node.metadata.name not in settled)
        return any((node.creation_timestamp or since) > since for node in unsettled)

    @property
    def unknown(self) -> list[str]:
        reads = {
            "LocalQueues": self.queues.local_queues,
            "ClusterQueues": self.queues.cluster_queues,
            "ResourceFlavors": self.queues.flavors,
            "priority classes": self.queues.priority_classes,
            "the namespace": self.namespace_object,
            "nodes": self.nodes,
            "Slices": self.slices,
        }
        return [name for name, value in reads.items() if value is None]


def read_facts(kube: Kube, namespace: str, jobs: list[Manifest]) -> Facts:
    sample = start(_read_sample, kube, 2 * max(map(chips_wanted, jobs)) // CHIPS_PER_HOST + _SAMPLED_HOSTS)
    workloads = start(visible_workloads, kube, namespace)
    slices = start(kube.list_if_allowed, resources.SLICE, into=Slice)
    own = start(read_namespace, kube, namespace)
    queues = read_queues(kube, namespace)
    return Facts(namespace, own.result(), queues, slices.result(), *workloads.result(), *sample.result())


def _read_sample(kube: Kube, size: int) -> tuple[list[Node] | None, Extent]:
    try:
        nodes, more = kube.first_page(resources.NODE, into=Node, labels=TPU_NODES, size=size)
    except Forbidden:
        return None, "whole"
    return nodes, "sample" if more else "whole"


def read_more_nodes(kube: Kube, facts: Facts) -> Facts:
    if facts.extent == "sample" and (busy := _super_slices_in_use(facts)):
        outside = f"{TPU_NODES},{labels.ACTIVE_SLICE} notin ({','.join(busy)})"
        spare = kube.list(resources.NODE, into=Node, labels=outside)
        return replace(facts, nodes=[*(facts.nodes or ()), *spare], extent="spare")
    # Afresh, since a node could slip between two selections, and a refusal may rest on this one.
    return replace(facts, nodes=kube.list(resources.NODE, into=Node, labels=TPU_NODES), extent="whole")


def _super_slices_in_use(facts: Facts) -> list[str]:
    """The largest ones. A cube that sub-slices share is always read: it is the likeliest to come free."""
    sizes = {
        item.name: shape.chips
        for item, use, _ in join_slices(facts.slices or (), facts.workloads, complete=facts.every_workload)
        if use in ("in-use", "unknown")
        and is_dns_label(item.name)
        and (shape := topology_or_none(item.spec.topology))
        and not shape.is_sub_slice
    }
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_SLICES_LEFT_OUT]
