"""Koordinator's components, found by label in any namespace, and what koordlet says as it starts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tpuctl.cluster.ownership import managing_tool
from tpuctl.concurrency import map_concurrently, start
from tpuctl.errors import TpuctlError
from tpuctl.gpu import names
from tpuctl.gpu.agents import Agents, is_hami, main_container
from tpuctl.gpu.records import Container, Pod, PodSpec
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Metadata, Object, Record
from tpuctl.manifests import Manifest

GKE_WARNING = (
    "Koordinator's shares are not expected to work on stock GKE nodes: they have no NVIDIA container "
    "runtime, so a pod with only a share gets no /dev/nvidia* files. Autopilot cannot run koordlet at all."
)
_LOGS_SAMPLED = 8
_START_UP_BYTES = 512 * 1024
_NRI_GOOD = re.compile("nri mode runtime hook server has started|connect to nri server successfully")
_NRI_BAD = re.compile(
    "nri mode runtime hook server start failed|nri socket path|nri server connection closed"
    "|nri mode runtimehooks is disabled"
)


class _Metadata(Metadata, frozen=True):
    managed_fields: tuple[Manifest, ...] = ()


class _Template(Object, frozen=True):
    spec: PodSpec = PodSpec()


class _Strategy(Record, frozen=True):
    type: str = ""


class _Spec(Record, frozen=True):
    replicas: int | None = None
    template: _Template = _Template()
    update_strategy: _Strategy = _Strategy()


class _Status(Record, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0


class Component(Object, frozen=True):
    """A Deployment or a DaemonSet."""

    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def app(self) -> str:
        return self.spec.template.metadata.labels.get(names.APP, "")

    @property
    def container(self) -> Container:
        return main_container(self.spec.template.spec)

    @property
    def wanted(self) -> int:
        return self.spec.replicas or self.status.desired_number_scheduled

    @property
    def available(self) -> int:
        return self.status.available_replicas or self.status.number_available

    @property
    def updated(self) -> int:
        seen = self.status.observed_generation >= self.metadata.generation
        return (self.status.updated_replicas or self.status.updated_number_scheduled) if seen else 0

    @property
    def owner(self) -> str | None:
        return managing_tool({"metadata": msgspec.to_builtins(self.metadata)})


def read_components(kube: Kube) -> dict[str, Component]:
    """By `koord-app`. The HAMi chart labels only its pods, so no selector finds its DaemonSet."""
    deployments = start(kube.list, resources.DEPLOYMENT, into=Component, labels=names.APP)
    found = [*kube.list(resources.DAEMON_SET, into=Component), *deployments.result()]
    return {names.HAMI_DAEMON if is_hami(each.app) else each.app: each for each in found if each.app}


def read_log(kube: Kube, pod: Pod, container: str, **query: str | int) -> list[str] | None:
    """None if it cannot be read."""
    path = resources.POD.path(pod.name, pod.namespace, "log")
    try:
        with kube.stream(path, {"container": container, **query}, silence=20) as stream:
            return [line.decode(errors="replace") for line in stream]
    except TpuctlError:
        return None


class StartUp(NamedTuple):
    """Start-up lines rotate away, so silence means unknown."""

    nri_connected: bool = False
    nri_failure: str = ""
    nvml_failure: str = ""
    hook_failure: str = ""


def sample_start_ups(kube: Kube, agents: Agents, hosts: Sequence[str]) -> dict[str, StartUp]:
    """Of the first few hosts only, so that a large fleet costs no more requests."""
    sample = [host for host in hosts if host in agents.koordlets][:_LOGS_SAMPLED]
    logs = map_concurrently(lambda host: read_start_up(kube, agents.koordlets[host]), sample)
    return dict(zip(sample, logs, strict=True))


def read_start_up(kube: Kube, koordlet: Pod) -> StartUp:
    name = main_container(koordlet.spec).name
    newest = start(read_log, kube, koordlet, name, tailLines=1000)
    lines = [*(read_log(kube, koordlet, name, limitBytes=_START_UP_BYTES) or ()), *(newest.result() or ())]

    def last(*signs: re.Pattern[str] | str) -> str:
        found = (line for line in reversed(lines) if any(re.search(sign, line) for sign in signs))
        return next(found, "").split("] ", 1)[-1][:200]

    nri = last(_NRI_GOOD, _NRI_BAD)
    failure = nri if _NRI_BAD.search(nri) else ""
    return StartUp(
        bool(nri) and not failure,
        failure,
        last("nvml init failed"),
        last("failed to run hook gpu env inject"),
    )
