"""Waiting for long-running operations. A failed one also ends as DONE, so each is checked for an error."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tpuctl.clock import Deadline
from tpuctl.cloud.client import COMPUTE, CONTAINER, Google
from tpuctl.cloud.failures import OperationFailed
from tpuctl.cloud.records import Record, StatusCondition, segment_after
from tpuctl.concurrency import Task, start
from tpuctl.errors import TimedOut, Unreachable
from tpuctl.settings import ClusterRef

T = TypeVar("T")

STILL_RUNNING = "It goes on at Google. Run the same command again to pick it up."
_LONGEST_OUTAGE_SECONDS = 180
_COMPUTE_SECONDS = 600
_COMPUTE_WAIT_SECONDS = 150  # the server holds a `wait` for up to two minutes


class _Problem(Record, frozen=True):
    message: str = ""


class GkeOperation(Record, frozen=True):
    name: str = ""
    status: str = ""
    target_link: str = ""
    status_message: str = ""
    error: _Problem = _Problem()
    nodepool_conditions: tuple[StatusCondition, ...] = ()

    @property
    def done(self) -> bool:
        return self.status == "DONE"

    @property
    def pool(self) -> str:
        return segment_after("nodePools", self.target_link)

    @property
    def failure(self) -> str:
        conditions = "; ".join(condition.message for condition in self.nodepool_conditions)
        return self.error.message or self.status_message or conditions


class _GkeOperations(Record, frozen=True):
    operations: tuple[GkeOperation, ...] = ()


class _Pace:
    """Polls that stay within 2.5% of the time waited so far, and outlast a short outage."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._started = time.monotonic()

    def rest(self) -> None:
        interval = min(max(0.1, (time.monotonic() - self._started) / 40), 5)
        time.sleep(min(interval, max(0.1, self._deadline.remaining)))

    def read(self, call: Callable[[], T]) -> T:
        outage = Deadline(min(_LONGEST_OUTAGE_SECONDS, self._deadline.remaining))
        while not outage.expired:
            with suppress(Unreachable):
                return call()
            self.rest()
        return call()


def _operations_path(cluster: ClusterRef) -> str:
    return f"v1/projects/{cluster.project}/locations/{cluster.location}/operations"


def _timed_out(name: str, status: str) -> TimedOut:
    return TimedOut(f"Timed out while operation {name} was {status}.", fix=STILL_RUNNING)


def finish_gke_operation(
    google: Google, cluster: ClusterRef, operation: GkeOperation, deadline: Deadline
) -> None:
    pace, path = _Pace(deadline), f"{_operations_path(cluster)}/{operation.name}"
    while not operation.done:
        if deadline.expired:
            raise _timed_out(operation.name, operation.status)
        pace.rest()
        operation = pace.read(lambda: google.get(CONTAINER, path, into=GkeOperation))
    if operation.failure:
        raise OperationFailed(f"Operation {operation.name} failed.", detail=operation.failure)


class ClusterOperations:
    """One list request a round, shared by any number of threads that each wait for an operation."""

    def __init__(self, google: Google, cluster: ClusterRef) -> None:
        self._google = google
        self._cluster = cluster
        self._pace = _Pace(google.deadline)
        self._joining = threading.Lock()
        self._polling = threading.Lock()
        self._next_round: Task[dict[str, GkeOperation]] | None = None

    def fresh(self) -> dict[str, GkeOperation]:
        """The cluster's operations, by name, from a request that was sent after this call began."""
        # Callers share a result and do not queue for a turn: locks are unfair, and one would starve the rest.
        with self._joining:
            joined = self._next_round = self._next_round or start(self._round)
        return joined.result()

    def finished(self, operation: GkeOperation, deadline: Deadline) -> GkeOperation:
        path = f"{_operations_path(self._cluster)}/{operation.name}"
        while not operation.done:
            if deadline.expired:
                raise _timed_out(operation.name, operation.status)
            listed = self.fresh().get(operation.name)
            operation = listed or self._google.get(CONTAINER, path, into=GkeOperation)
        return operation

    def _round(self) -> dict[str, GkeOperation]:
        with self._polling:
            self._pace.rest()
            with self._joining:
                self._next_round = None
            return self._pace.read(self._list)

    def _list(self) -> dict[str, GkeOperation]:
        listed = self._google.get(CONTAINER, _operations_path(self._cluster), into=_GkeOperations)
        name = self._cluster.name
        return {op.name: op for op in listed.operations if segment_after("clusters", op.target_link) == name}


class _ComputeProblem(Record, frozen=True):
    code: str = ""
    message: str = ""


class _ComputeProblems(Record, frozen=True):
    errors: tuple[_ComputeProblem, ...] = ()


class _ComputeOperation(Record, frozen=True):
    name: str = ""
    status: str = ""
    error: _ComputeProblems = _ComputeProblems()


def compute_write(google: Google, method: str, scope: str, path: str, body: object = None) -> None:
    """Change `scope/path` and wait for the result. `scope` is `projects/P/zones/Z` or `.../regions/R`."""
    import uuid

    deadline = google.deadline.or_default(_COMPUTE_SECONDS)
    query = {"requestId": str(uuid.uuid4())}  # a repeated request then counts once
    operation = google.call(
        COMPUTE, method, f"{scope}/{path}", query=query, body=body, into=_ComputeOperation
    )
    pace, wait = _Pace(deadline), f"{scope}/operations/{operation.name}/wait"
    while operation.status != "DONE":
        if deadline.expired:
            raise _timed_out(operation.name, operation.status)
        pace.rest()
        operation = pace.read(
            lambda: google.call(
                COMPUTE, "POST", wait, into=_ComputeOperation, read_seconds=_COMPUTE_WAIT_SECONDS
            )
        )
    if problems := operation.error.errors:
        detail = "\n".join(f"{problem.code}: {problem.message}" for problem in problems)
        raise OperationFailed(f"Operation {operation.name} failed.", detail=detail)
