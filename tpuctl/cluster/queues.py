"""Kueue's queues, and what each can admit."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from tpuctl.concurrency import start
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record, Status
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels

T = TypeVar("T", bound=Object)


class _LocalQueueSpec(Record, frozen=True):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(Object, frozen=True):
    spec: _LocalQueueSpec = _LocalQueueSpec()
    status: Status = Status()


class Quota(Record, frozen=True):
    name: str = ""
    nominal_quota: str | int = "0"
    borrowing_limit: str | int | None = None


class FlavorQuotas(Record, frozen=True):
    name: str = ""
    resources: tuple[Quota, ...] = ()


class ResourceGroup(Record, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class _CheckRule(Record, frozen=True):
    name: str = ""


class _CheckStrategy(Record, frozen=True):
    admission_checks: tuple[_CheckRule, ...] = ()


class _ClusterQueueSpec(Record, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    admission_checks_strategy: _CheckStrategy = _CheckStrategy()
    namespace_selector: Manifest | None = None
    cohort_name: str = ""
    queueing_strategy: str = "BestEffortFIFO"
    stop_policy: str = "None"


class ClusterQueue(Object, frozen=True):
    spec: _ClusterQueueSpec = _ClusterQueueSpec()
    status: Status = Status()

    @property
    def covered(self) -> set[str]:
        return {name for group in self.spec.resource_groups for name in group.covered_resources}

    @property
    def tpu_flavors(self) -> list[FlavorQuotas]:
        groups = (
            group for group in self.spec.resource_groups if labels.TPU_RESOURCE in group.covered_resources
        )
        return [flavor for group in groups for flavor in group.flavors]


class _FlavorSpec(Record, frozen=True):
    topology_name: str = ""
    node_labels: dict[str, str] = msgspec.field(default_factory=dict)
    tolerations: tuple[Manifest, ...] = ()


class Flavor(Object, frozen=True):
    spec: _FlavorSpec = _FlavorSpec()


class _Level(Record, frozen=True):
    node_label: str = ""


class _TopologySpec(Record, frozen=True):
    levels: tuple[_Level, ...] = ()


class KueueTopology(Object, frozen=True):
    spec: _TopologySpec = _TopologySpec()


class _CheckSpec(Record, frozen=True):
    controller_name: str = ""


class AdmissionCheck(Object, frozen=True):
    spec: _CheckSpec = _CheckSpec()
    status: Status = Status()


@dataclass(frozen=True)
class Queues:
    """Objects by name. None, here and in every answer, means that the caller may not see it."""

    local_queues: list[LocalQueue] | None
    cluster_queues: dict[str, ClusterQueue] | None
    flavors: dict[str, Flavor] | None
    topologies: dict[str, KueueTopology] | None
    checks: dict[str, AdmissionCheck] | None
    priority_classes: dict[str, Object] | None

    def local_queue(self, name: str | None) -> LocalQueue | None:
        return next((queue for queue in self.local_queues or () if queue.name == name), None)

    def behind(self, name: str | None) -> ClusterQueue | None:
        """The ClusterQueue that a LocalQueue feeds."""
        local = self.local_queue(name)
        return (self.cluster_queues or {}).get(local.spec.cluster_queue) if local else None

    def is_slicing(self, queue: ClusterQueue) -> bool | None:
        """Whether the queue has the admission check that makes Slices."""
        if self.checks is None:
            return None
        checks = (
            self.checks.get(rule.name) for rule in queue.spec.admission_checks_strategy.admission_checks
        )
        return any(check and check.spec.controller_name == labels.SLICE_CONTROLLER for check in checks)

    def flavors_of(self, queue: ClusterQueue) -> list[Flavor] | None:
        if self.flavors is None:
            return None
        return [self.flavors[quotas.name] for quotas in queue.tpu_flavors if quotas.name in self.flavors]

    def levels_of(self, queue: ClusterQueue) -> set[str] | None:
        """The node labels by which the queue can place TPU pods."""
        flavors = self.flavors_of(queue)
        if flavors is None or self.topologies is None:
            return None
        topologies = (self.topologies.get(flavor.spec.topology_name) for flavor in flavors)
        return {level.node_label for topology in topologies if topology for level in topology.spec.levels}


def read_queues(kube: Kube, namespace: str | None) -> Queues:
    def by_name(resource: resources.Resource, into: type[T]) -> dict[str, T] | None:
        items = kube.list_if_allowed(resource, into=into)
        return None if items is None else {item.name: item for item in items}

    cluster_queues = start(by_name, resources.CLUSTER_QUEUE, ClusterQueue)
    flavors = start(by_name, resources.RESOURCE_FLAVOR, Flavor)
    topologies = start(by_name, resources.TOPOLOGY, KueueTopology)
    checks = start(by_name, resources.ADMISSION_CHECK, AdmissionCheck)
    priority_classes = start(by_name, resources.WORKLOAD_PRIORITY_CLASS, Object)
    return Queues(
        kube.list_if_allowed(resources.LOCAL_QUEUE, namespace, into=LocalQueue),
        cluster_queues.result(),
        flavors.result(),
        topologies.result(),
        checks.result(),
        priority_classes.result(),
    )
