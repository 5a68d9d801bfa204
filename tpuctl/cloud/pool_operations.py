"""Creating and deleting node pools from many threads. Each call can follow a crash, or race its twin."""

import threading
from collections.abc import Callable
from contextlib import suppress

from tpuctl.clock import Deadline
from tpuctl.cloud.client import CONTAINER, Google
from tpuctl.cloud.failures import Busy, OperationFailed
from tpuctl.cloud.operations import STILL_RUNNING, ClusterOperations, GkeOperation
from tpuctl.cloud.pools import NodePool, PoolSpec, find_pool, pools_path
from tpuctl.errors import AlreadyExists, Conflict, NotFound, TimedOut
from tpuctl.settings import ClusterRef

_POOL_SECONDS = 3600
# A refused writer keeps its turn while it backs off, which holds all of them under GKE's write quota.
_WRITERS = 8


class _Overtaken(Exception):
    """Another run got to the pool first."""


class PoolOperations:
    def __init__(self, google: Google, cluster: ClusterRef, on_busy: Callable[[Busy], None]) -> None:
        self._google = google
        self._cluster = cluster
        self._on_busy = on_busy
        self._operations = ClusterOperations(google, cluster)
        self._turn = threading.Semaphore(_WRITERS)

    def create(self, spec: PoolSpec) -> None:
        """Return once the pool runs, whether this call, a repeat of its request or another run made it."""
        try:
            self._write("POST", "", spec.body(self._cluster), self._on_busy)
        except AlreadyExists:
            existing = find_pool(self._google, self._cluster, spec.name)
            if existing and existing.target[1:] != spec.target[1:]:
                raise Conflict(f"The name is taken by a pool that is not on {spec.target}.") from None
        self.await_running(spec.name)

    def await_running(self, name: str) -> None:
        pool = self._settled(name)
        if not pool:
            raise OperationFailed("It was deleted while it was being created.")
        if pool.in_error:
            raise OperationFailed(f"It is in {pool.status}.", detail=pool.problem)

    def replace(self, spec: PoolSpec) -> None:
        """Make a pool again that is in error or on its way out. One that another run has mended stays."""

        def look_again(busy: Busy) -> None:
            current = find_pool(self._google, self._cluster, spec.name)
            if not (current and current.in_error):
                raise _Overtaken
            self._on_busy(busy)

        while pool := self._settled(spec.name):
            if not pool.in_error:
                return
            with suppress(_Overtaken, NotFound):
                self._write("DELETE", f"/{spec.name}", None, look_again)
                break
        self.create(spec)

    def delete(self, name: str) -> None:
        with suppress(NotFound):
            self._write("DELETE", f"/{name}", None, self._on_busy)

    def _settled(self, name: str) -> NodePool | None:
        """The pool once it is neither being created nor deleted; None if it is gone."""
        deadline = self._google.deadline.or_default(_POOL_SECONDS)
        while pool := find_pool(self._google, self._cluster, name):
            if pool.status not in ("PROVISIONING", "STOPPING"):
                return pool
            if deadline.expired:
                raise TimedOut(f"Timed out while pool {name} was {pool.status}.", fix=STILL_RUNNING)
            for operation in self._operations.fresh().values():
                if operation.pool == name and not operation.done:
                    self._finish(operation, deadline)
        return None

    def _write(self, method: str, suffix: str, body: object, on_busy: Callable[[Busy], None]) -> None:
        deadline, path = self._google.deadline.or_default(_POOL_SECONDS), pools_path(self._cluster) + suffix
        with self._turn:
            if deadline.expired:
                raise TimedOut("Timed out before the request was sent.", fix=STILL_RUNNING)
            operation = self._google.call(
                CONTAINER, method, path, body=body, into=GkeOperation, patience=deadline, on_busy=on_busy
            )
        self._finish(operation, deadline)

    def _finish(self, operation: GkeOperation, deadline: Deadline) -> None:
        if failure := self._operations.finished(operation, deadline).failure:
            raise OperationFailed(failure)
