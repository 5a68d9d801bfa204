"""Devices, pods and nodes, as far as GPU sharing reads them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tpuctl.cluster import pods
from tpuctl.gpu import names
from tpuctl.gpu.allocation import Share, hook_environment, parse_allocation
from tpuctl.gpu.amounts import Amount, whole
from tpuctl.gpu.demand import gpu_requests
from tpuctl.kube.records import Object, Record, Status
from tpuctl.tpu.scheduling import NodeRules, Taint


class DeviceEntry(Status, frozen=True):
    type: str = ""
    id: str = ""
    minor: int = 0
    health: bool = False
    resources: dict[str, Amount] = msgspec.field(default_factory=dict)

    @property
    def memory(self) -> int:
        return whole(self.resources.get(names.MEMORY, 0))

    @property
    def ailment(self) -> str:
        """`unhealthy`, with the Xid if koordlet saw one."""
        condition = self.condition("Healthy")
        return f"unhealthy ({condition.reason})" if condition and condition.reason else "unhealthy"


class DeviceList(Record, frozen=True):
    devices: tuple[DeviceEntry, ...] | None = None

    @property
    def gpus(self) -> dict[int, DeviceEntry]:
        """By minor, which other types of device reuse."""
        return {entry.minor: entry for entry in self.devices or () if entry.type == "gpu"}


class Device(Object, frozen=True):
    spec: DeviceList = DeviceList()


class _Resources(Record, frozen=True):
    requests: dict[str, Amount] = msgspec.field(default_factory=dict)
    limits: dict[str, Amount] = msgspec.field(default_factory=dict)


class _Security(Record, frozen=True):
    privileged: bool = False


class _Variable(Record, frozen=True):
    name: str = ""
    value: str | None = None


class Container(pods.Container, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    resources: _Resources = _Resources()
    security_context: _Security = _Security()

    @property
    def gpu_requests(self) -> dict[str, int]:
        return gpu_requests(self.resources.requests, self.resources.limits)

    @property
    def variables(self) -> dict[str, str]:
        return {variable.name: variable.value for variable in self.env if variable.value is not None}


class PodSpec(pods.PodSpec, frozen=True):
    containers: tuple[Container, ...] = ()
    scheduler_name: str = names.DEFAULT_SCHEDULER
    affinity: dict[str, Any] | None = None
    tolerations: tuple[dict[str, Any], ...] = ()


class Pod(pods.Pod, frozen=True):
    spec: PodSpec = PodSpec()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def shares(self) -> list[Share]:
        """Raises `BadAllocation`, as does `environment`."""
        return parse_allocation(self.metadata.annotations.get(names.ALLOCATION, ""))

    @property
    def environment(self) -> dict[str, str]:
        return hook_environment(self.shares, hami=self.asks_hami)

    @property
    def asks_hami(self) -> bool:
        return self.metadata.labels.get(names.ISOLATION) == names.HAMI_CORE

    @property
    def requested(self) -> set[str]:
        return {name for container in self.spec.containers for name in container.gpu_requests}

    @property
    def uses_device_plugin(self) -> bool:
        """Whether it takes cards that Koordinator does not book."""
        return (
            names.ALLOCATION not in self.metadata.annotations
            and self.spec.scheduler_name != names.SCHEDULER
            and self.requested == {names.NVIDIA_GPU}
        )

    @property
    def rules(self) -> NodeRules:
        spec = self.spec
        given = {"nodeSelector": spec.node_selector, "affinity": spec.affinity}
        return NodeRules.of(given | {"tolerations": spec.tolerations})

    def state_of(self, container: str) -> pods.ContainerStatus:
        return next((each for each in self.containers if each.name == container), pods.ContainerStatus())


class _NodeSpec(Record, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeInfo(Record, frozen=True):
    container_runtime_version: str = ""


class _NodeStatus(Record, frozen=True):
    allocatable: dict[str, Amount] = msgspec.field(default_factory=dict)
    node_info: _NodeInfo = _NodeInfo()


class Node(Object, frozen=True):
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.labels

    @property
    def offers_hami(self) -> bool:
        return self.labels.get(names.ISOLATION) == names.HAMI_CORE

    @property
    def runs_mps(self) -> bool:
        return any(self.labels.get(key) == names.MPS for key in names.MPS_LABELS)

    def offers(self, resource: str) -> bool:
        return whole(self.status.allocatable.get(resource, 0)) > 0

    def admits(self, rules: NodeRules) -> bool:
        return rules.selects(self.labels) and not (
            self.spec.unschedulable or rules.untolerated(self.spec.taints)
        )
