"""A job's pods as numbered workers. A number outlives the pod: its replacement takes the same one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tpuctl.cluster.jobs import Job
from tpuctl.cluster.pods import ContainerStatus, Pod
from tpuctl.errors import NotFound, UsageError
from tpuctl.jobs.pods import attempt_of, first_failure
from tpuctl.kube import resources
from tpuctl.reports import counted, listed
from tpuctl.tpu import labels


class Source(NamedTuple):
    """One container's log."""

    worker: int
    pod: Pod
    container: str

    @property
    def status(self) -> ContainerStatus:
        return next((item for item in self.pod.containers if item.name == self.container), ContainerStatus())

    @property
    def started(self) -> bool:
        state = self.status.state
        if state.running or state.terminated or self.status.last_state.terminated:
            return True
        return not state.waiting and self.pod.status.phase not in ("", "Pending")


@dataclass(frozen=True)
class Choice:
    """Whose logs. With nothing set, worker 0."""

    workers: tuple[int, ...] = ()
    pod: str | None = None
    everyone: bool = False
    failed: bool = False
    container: str | None = None

    def check(self, job: Job) -> None:
        count = job.pod_count + (job.resource == resources.RAY_JOB)
        if beyond := [number for number in self.workers if number >= count]:
            message = f"{job.name} has {counted(count, 'worker')}, so there is no worker {beyond[0]}."
            raise UsageError(message, fix=f"Choose from 0 to {count - 1}.")

    def require_pod(self, job: Job, pods: Iterable[Pod]) -> None:
        """A pod that is named must exist: most names end at random, so none can be waited for."""
        if self.pod and self.pod not in (names := sorted(pod.name for pod in pods if job.owns(pod))):
            waiting = "It has none now; --worker N -f waits for one."
            fix = f"Choose from: {listed(names, 3)}." if names else waiting
            raise NotFound(f"{job.name} has no pod {self.pod}.", fix=fix)

    def sources(self, job: Job, pods: Iterable[Pod]) -> list[Source]:
        numbered = _numbered(job, [pod for pod in pods if job.owns(pod)])
        if self.failed:
            culprit = first_failure(pod for _, pod in numbered)
            chosen = [(number, pod) for number, pod in numbered if pod is culprit]
        elif self.pod:
            chosen = [(number, pod) for number, pod in numbered if pod.name == self.pod]
        else:
            # Of a worker's pods, the newest stays in the dictionary.
            newest = dict(numbered).items()
            chosen = [
                (number, pod) for number, pod in newest if self.everyone or number in (self.workers or (0,))
            ]
        found = [Source(number, pod, name) for number, pod in chosen for name in self._containers(job, pod)]
        if chosen and not found and self.container not in _declared_containers(job):
            names = listed(sorted(_declared_containers(job)))
            raise UsageError(f"{job.name} has no container {self.container}.", fix=f"Choose from: {names}.")
        return found

    def _containers(self, job: Job, pod: Pod) -> list[str]:
        names = [item.name for item in pod.spec.containers]
        if self.container:
            if self.container not in (names := names + [item.name for item in pod.spec.init_containers]):
                if self.everyone:
                    return []
                message = f"Pod {pod.name} has no container {self.container}."
                raise UsageError(message, fix=f"Choose from: {listed(names)}.")
            return [self.container]
        if self.failed and pod.failed_container:
            return [pod.failed_container.name]
        # Leaves out injected sidecars, which may come first.
        declared = _declared_containers(job)
        own = [name for name in names if name in declared] or names
        return own if self.everyone else own[:1]


def _declared_containers(job: Job) -> set[str]:
    return {str(item.get("name")) for group in job.groups for item in group.containers}


def parse_workers(texts: Iterable[str]) -> tuple[int, ...]:
    """Numbers and ranges, such as `3` and `16-31`."""
    numbers: set[int] = set()
    for text in texts:
        found = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise UsageError(f"{text!r} is not a worker.", fix="Give numbers or ranges, such as 0,16-31.")
        numbers.update(span)
    return tuple(sorted(numbers))


def pod_selectors(job: Job) -> list[str]:
    """A RayJob's own output is that of the Job that submits it."""
    submitter = [f"{labels.JOB_NAME}={job.name}"] if job.resource == resources.RAY_JOB else []
    return [*submitter, job.pod_selector]


def _numbered(job: Job, pods: list[Pod]) -> list[tuple[int, Pod]]:
    def age(pod: Pod) -> tuple[int, float]:
        created = pod.metadata.creation_timestamp
        return attempt_of(pod), created.timestamp() if created else 0

    numbers = [_number(job, pod) for pod in pods]
    if None not in numbers:
        pairs = [(number or 0, pod) for number, pod in zip(numbers, pods, strict=True)]
        return sorted(pairs, key=lambda pair: (pair[0], age(pair[1])))

    def rank(pod: Pod) -> tuple[bool, bool, bool, bool, str]:
        marks = pod.metadata.labels
        leaving = pod.metadata.deletion_timestamp is not None
        head = marks.get(labels.RAY_NODE_TYPE) == "head"
        return leaving, labels.RAY_CLUSTER in marks, not head, pod.status.phase == "Failed", pod.name

    return list(enumerate(sorted(pods, key=rank)))


def _number(job: Job, pod: Pod) -> int | None:
    """Counts through the replicas of each group in turn, TPU groups first. None for pods with no index."""
    marks = pod.metadata.annotations | pod.metadata.labels

    def index(key: str) -> int | None:
        return int(marks[key]) if marks.get(key, "").isdecimal() else None

    if job.resource == resources.LWS:
        group, worker = index(labels.LWS_GROUP_INDEX), index(labels.LWS_WORKER_INDEX)
        return (
            None
            if group is None or worker is None
            else group * sum(item.pods for item in job.groups) + worker
        )
    if (worker := index(labels.COMPLETION_INDEX)) is None or job.resource != resources.JOBSET:
        return worker
    for each in sorted(job.groups, key=lambda item: not item.uses_tpus):
        if each.name == marks.get(labels.JOBSET_REPLICATED_JOB):
            return worker + (index(labels.JOBSET_JOB_INDEX) or 0) * each.pods
        worker += each.replicas * each.pods
    return None
