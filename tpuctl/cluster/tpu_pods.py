"""The pods that hold TPU chips, whoever scheduled them."""

import msgspec

from tpuctl.cluster.pods import UNFINISHED
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record
from tpuctl.tpu import labels


class _Resources(Record, frozen=True):
    limits: dict[str, str | int] = msgspec.field(default_factory=dict)


class _Container(Record, frozen=True):
    resources: _Resources = _Resources()


class _Spec(Record, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class TpuPod(Object, frozen=True):
    spec: _Spec = _Spec()


def read_tpu_pods(kube: Kube) -> list[TpuPod]:
    """In every namespace, on a node and not finished."""
    return [
        pod
        for pod in kube.list(resources.POD, into=TpuPod, fields=UNFINISHED)
        if pod.spec.node_name
        and any(labels.TPU_RESOURCE in each.resources.limits for each in pod.spec.containers)
    ]
