"""Carrying out a plan's pool steps side by side. One failure does not stop the others."""

import threading
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from tpuctl.cloud.failures import Busy
from tpuctl.cloud.pool_operations import PoolOperations
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Denied, TimedOut, TpuctlError, Unreachable
from tpuctl.provision.hardware.pool_plan import PoolStep, idle_step
from tpuctl.provision.hardware.pool_state import pool_users
from tpuctl.provision.teardown.tenants import read_all_use
from tpuctl.reports import Change, counted, listed
from tpuctl.session import Session

RESUME = "The operations go on at Google. Run the same command again to pick them up."


def refuse_busy_pools(session: Session, steps: Sequence[PoolStep]) -> list[PoolStep]:
    """Turn each deletion under a job or a Slice into a failure. A failed read raises: unknown is not idle."""
    if not any(step.work in ("delete", "recreate") for step in steps):
        return list(steps)
    users = pool_users(read_all_use(session.kube))
    return [
        idle_step(step.name, "failed", f"not deleted: in use by {listed(users[step.name])}")
        if step.work in ("delete", "recreate") and step.name in users
        else step
        for step in steps
    ]


def report_busy(session: Session, busy: Busy) -> None:
    session.reporter.status(f"Backing off. {busy.message}")


def apply_steps(session: Session, steps: Sequence[PoolStep], parallel: int, results: list[Change]) -> None:
    """Each pool joins `results` as it ends, so an error does not hide those that were done by then."""
    # A job may have started while the plan waited for consent.
    checked = refuse_busy_pools(session, steps)
    for step in checked:
        if step.change.action == "failed":
            results.append(step.change)
            session.reporter.changed(step.change)
    if work := [step for step in checked if step.work]:
        _Run(session, work, results).finish(parallel)


class _Run:
    def __init__(self, session: Session, steps: list[PoolStep], results: list[Change]) -> None:
        self._reporter = session.reporter
        self._steps = steps
        self._results = results
        self._pools = PoolOperations(session.google, session.cluster_ref, partial(report_busy, session))
        self._lock = threading.Lock()
        self._done: set[str] = set()
        self._unreachable: list[Unreachable] = []

    def finish(self, parallel: int) -> None:
        self._report_progress()
        try:
            map_concurrently(self._carry_out, self._steps, limit=parallel)
        except TimedOut as error:
            with self._lock:
                left = [step.name for step in self._steps if step.name not in self._done]
            message = f"Timed out with {len(left)} of {counted(len(self._steps), 'pool')} unfinished."
            detail = f"Unfinished: {listed(left)}.\n{error.message}\n{error.detail}"
            raise TimedOut(message, fix=RESUME, detail=detail) from error
        finally:
            self._reporter.status("")
        if len(self._unreachable) == len(self._steps):
            raise self._unreachable[0]

    def _carry_out(self, step: PoolStep) -> None:
        change = step.change
        try:
            self._work(step)
        except (Denied, TimedOut):
            raise
        except TpuctlError as error:
            if isinstance(error, Unreachable):
                self._unreachable.append(error)
            change = replace(change, action="failed", detail=f"{error.message} {error.detail}".strip())
        with self._lock:
            self._done.add(step.name)
            self._results.append(change)
            self._reporter.changed(change)
            self._report_progress()

    def _work(self, step: PoolStep) -> None:
        if step.work == "delete":
            self._pools.delete(step.name)
        elif step.work == "await":
            self._pools.await_running(step.name)
        elif step.spec:
            (self._pools.replace if step.work == "recreate" else self._pools.create)(step.spec)

    def _report_progress(self) -> None:
        # Counted in tens, since a pipe gets a line for each new text.
        done = len(self._done) // 10 * 10
        if len(self._done) < len(self._steps):
            waiting = f"Waiting for {counted(len(self._steps), 'node pool')}"
            self._reporter.status(f"{waiting}: {done}+ done" if done else waiting)
