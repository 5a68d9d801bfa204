"""TPU nodes, read into a fleet."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Record
from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Fleet, Host
from tpuctl.tpu.scheduling import Taint

TPU_NODES = f"{labels.ACCELERATOR}={labels.TPU7X}"


class _Metadata(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    creation_timestamp: datetime | None = None


class _Spec(Record, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Condition(Record, frozen=True):
    type: str = ""
    status: str = ""


class _Allocatable(Record, frozen=True):
    chips: str = msgspec.field(default="0", name=labels.TPU_RESOURCE)


class _Status(Record, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    allocatable: _Allocatable = _Allocatable()


class Node(Record, frozen=True):
    """Only what placement needs: nodes are by far the largest list that tpuctl reads."""

    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def host(self) -> Host:
        ready = _Condition("Ready", "True") in self.status.conditions
        chips = self.status.allocatable.chips
        return Host(
            self.metadata.name,
            self.metadata.labels,
            ready,
            self.spec.unschedulable,
            self.spec.taints,
            int(chips) if chips.isdecimal() else 0,
        )


def fleet_of(nodes: Iterable[Node]) -> Fleet:
    return Fleet(node.host for node in nodes)


def read_fleet(kube: Kube) -> Fleet:
    return fleet_of(kube.list(resources.NODE, into=Node, labels=TPU_NODES))
