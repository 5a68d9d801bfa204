"""Pods, and what keeps one from running."""

from datetime import datetime

import msgspec

from tpuctl.kube.records import Object, Record, Status

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# Waiting reasons that every healthy container passes through.
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")


class Waiting(Record, frozen=True):
    reason: str = ""
    message: str = ""


class Running(Record, frozen=True):
    started_at: datetime | None = None


class Terminated(Record, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class ContainerState(Record, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Record, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def failure(self) -> Terminated | None:
        """How it last ended, if badly and it has not run since."""
        ended = self.state.terminated or (self.last_state.terminated if self.state.waiting else None)
        return ended if ended and ended.exit_code else None


class Container(Record, frozen=True):
    name: str = ""
    image: str = ""


class _Gate(Record, frozen=True):
    name: str = ""


class PodSpec(Record, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()


class PodStatus(Status, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return bool(self.status.holds("Ready"))

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.status.container_statuses + self.status.init_container_statuses

    @property
    def problem(self) -> Waiting | None:
        """Why it is not starting, in the kubelet's or the scheduler's words."""
        for container in self.containers:
            if (waiting := container.state.waiting) and waiting.reason not in _ON_ITS_WAY:
                return waiting
        scheduled = self.status.condition("PodScheduled")
        if scheduled and scheduled.status == "False" and scheduled.reason != "SchedulingGated":
            return Waiting(scheduled.reason, scheduled.message)
        return None

    @property
    def failed_container(self) -> ContainerStatus | None:
        return next((container for container in self.containers if container.failure), None)
