"""Everything that `gpu why` can learn about a placed pod, read at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tpuctl.cluster.pods import UNFINISHED
from tpuctl.concurrency import start
from tpuctl.gpu import names
from tpuctl.gpu.agents import Agents
from tpuctl.gpu.install import StartUp, read_log, read_start_up
from tpuctl.gpu.probe import Inside, Probe
from tpuctl.gpu.records import Container, DeviceList, Node, Pod
from tpuctl.gpu.verify import Gpus, read_gpus
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Record
from tpuctl.session import Session

_LOG_LINES = 300


class Cause(NamedTuple):
    name: str
    summary: str
    fix: str


class _PodUsage(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    pod_usage: DeviceList = DeviceList()


class _Usage(Record, frozen=True):
    pods_metric: tuple[_PodUsage, ...] = ()


class _NodeMetric(Record, frozen=True):
    status: _Usage = _Usage()


@dataclass(frozen=True)
class Evidence:
    """None stands for what could not be read."""

    pod: Pod
    container: Container
    probe: Probe
    log: str | None
    node: Node | None
    gpus: Gpus | None
    neighbours: list[Pod] | None
    start_up: StartUp
    usage: Mapping[str, Gpus] | None
    """Measured, by pod."""

    @property
    def agents(self) -> Agents:
        return Agents(self.neighbours or ())

    @property
    def gaps(self) -> list[str]:
        facts = {
            "the pod's log": self.log,
            "its node": self.node,
            "the Device object": self.gpus,
            "the node's other pods": self.neighbours,
        }
        inside = [f"the inside of the container ({self.probe.obstacle})"] if self.probe.obstacle else []
        return inside + [name for name, fact in facts.items() if fact is None]


def gather(session: Session, pod: Pod, container: Container) -> Evidence:
    kube, host = session.kube, pod.spec.node_name
    named = f"metadata.name={host}"
    probe = start(Inside(session, pod, container).probe)
    log = start(_read_logs, kube, pod, container.name)
    nodes = start(kube.list_if_allowed, resources.NODE, into=Node, fields=named)
    devices = start(read_gpus, kube, {host})
    metrics = start(kube.list_if_allowed, names.NODE_METRIC, into=_NodeMetric, fields=named)
    neighbours = kube.list_if_allowed(resources.POD, into=Pod, fields=f"{UNFINISHED},spec.nodeName={host}")
    koordlet = Agents(neighbours or ()).koordlets.get(host)
    start_up = read_start_up(kube, koordlet) if koordlet else StartUp()
    known = devices.result()
    gpus = None if known is None else known.get(host, {})
    usage = {
        f"{each.namespace}/{each.name}": each.pod_usage.gpus
        for metric in metrics.result() or ()
        for each in metric.status.pods_metric
    }
    node = next(iter(nodes.result() or ()), None)
    return Evidence(
        pod, container, probe.result(), log.result(), node, gpus, neighbours, start_up, usage or None
    )


def _read_logs(kube: Kube, pod: Pod, container: str) -> str | None:
    """With the previous run's, which holds the crash."""
    status = pod.state_of(container)
    has_run = status.state.running or status.state.terminated
    lines = read_log(kube, pod, container, tailLines=_LOG_LINES) if has_run else []
    if status.last_state.terminated:
        earlier = read_log(kube, pod, container, tailLines=_LOG_LINES, previous="true")
        lines = earlier + (lines or []) if earlier else lines
    return None if lines is None else "\n".join(lines)
