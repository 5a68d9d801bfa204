"""The faults that the hardware and the controllers can stage."""

import time
from collections.abc import Callable, Iterable

from tpuctl.clock import parse_duration
from tpuctl.errors import UsageError
from tpuctl.sandbox.cluster.addons import ADDONS, KUEUE
from tpuctl.sandbox.cluster.housekeeping import set_taint
from tpuctl.sandbox.cluster.kueue.workload import assigned_hosts, checks_of, holds_quota
from tpuctl.sandbox.cluster.loop import Loop
from tpuctl.sandbox.cluster.nodes import UNHEALTHY, Nodes, set_ready, without_sub_slices
from tpuctl.sandbox.cluster.objects import Obj, holds, labels_of, name_of, owners_of
from tpuctl.sandbox.cluster.staging import Staging
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.faults import Fault, with_settings
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CUBE, PARTITION_SHAPES

_TARGET = "[job=|pool=|node=]"
_TERMINATION = {"key": labels.TERMINATION_TAINT, "effect": "NoSchedule"}


class Mishaps:
    def __init__(self, store: Store, loop: Loop, nodes: Nodes, staging: Staging) -> None:
        self._store = store
        self._loop = loop
        self._nodes = nodes
        self._staging = staging

    def faults(self) -> dict[str, Fault]:
        table: dict[str, tuple[Callable[..., str], str]] = {
            "degrade-cube": (self._degrade_cube, f"A cube's links degrade; its Slice runs on. {_TARGET}"),
            "fail-cube": (self._fail_cube, f"A cube's links fail, and so does its Slice. {_TARGET}"),
            "fail-host": (self._fail_host, f"A host goes NotReady, and its Slice fails. {_TARGET}"),
            "node-maintenance": (self._maintain, f"A cube is due for maintenance. [after=2h|0] {_TARGET}"),
            "no-sub-slices": (self._no_sub_slices, "Nodes lack sub-slice labels, as on an older GKE."),
            "fail-slice-creation": (self._fail_creation, "New Slices cannot be created. [message=]"),
            "hold-slices": (self._hold_slices, "New Slices stay ACTIVATING."),
            "reject-check": (self._reject_check, "A job's admission check is rejected. [job=]"),
            "crash-controller": (self._crash, f"A controller crash-loops. [name={'|'.join(ADDONS)}]"),
            "repair": (self._repair, "Ends every fault of nodes, Slices and controllers."),
        }
        paused = self._loop.paused()
        return {name: Fault(text, paused(with_settings(stage))) for name, (stage, text) in table.items()}

    def _hosts(self) -> list[Obj]:
        hosts = (node for node in self._store.all("Node") if labels.partition_id(CUBE) in labels_of(node))
        return sorted(hosts, key=lambda node: (labels_of(node).get(labels.NODE_POOL, ""), name_of(node)))

    def _workloads(self, job: str) -> list[Obj]:
        return [
            workload
            for workload in self._store.all("Workload")
            if holds_quota(workload) and job in ("", *(owner["name"] for owner in owners_of(workload)))
        ]

    def _target(self, job: str, pool: str, node: str) -> Obj:
        """Of the hosts that match, a healthy one, and one in a Slice if there is any."""
        placed = {h for w in self._workloads(job) for hosts in assigned_hosts(w).values() for h in hosts}
        matching = [
            host
            for host in self._hosts()
            if node in ("", name_of(host))
            and pool in ("", labels_of(host).get(labels.NODE_POOL))
            and (not job or name_of(host) in placed)
        ]
        if not matching:
            fix = "Run `tpuctl setup` first; `tpuctl pools list` and `tpuctl jobs list` show the names."
            raise UsageError("No TPU node matches. A job has nodes only once it has quota.", fix=fix)

        def unfitness(host: Obj) -> tuple[bool, ...]:
            marks = labels_of(host)
            damaged = marks.get(labels.partition_state(CUBE)) != labels.HEALTHY
            return damaged, name_of(host) not in placed, labels.ACTIVE_SLICE not in marks

        return min(matching, key=unfitness)

    def _cube(self, host: Obj) -> list[Obj]:
        key = labels.partition_id(CUBE)
        return [node for node in self._hosts() if labels_of(node)[key] == labels_of(host)[key]]

    def _change(self, nodes: Iterable[Obj], change: Callable[[Obj], None]) -> None:
        for node in nodes:
            self._store.amend(node, change)

    def _degrade_cube(self, job: str = "", pool: str = "", node: str = "") -> str:
        host = self._target(job, pool, node)
        degraded = {labels.partition_state(CUBE): labels.DEGRADED}
        self._change(self._cube(host), lambda draft: labels_of(draft).update(degraded))
        return f"The cube of pool {_pool(host)} is degraded."

    def _fail_cube(self, job: str = "", pool: str = "", node: str = "") -> str:
        host = self._target(job, pool, node)
        self._change(self._cube(host), lambda draft: _mark_partitions(draft, UNHEALTHY, sharing=draft))
        return f"The cube of pool {_pool(host)} has failed."

    def _fail_host(self, job: str = "", pool: str = "", node: str = "") -> str:
        host = self._target(job, pool, node)
        self._change([host], lambda draft: set_ready(draft, ready=False))
        self._change(self._cube(host), lambda draft: _mark_partitions(draft, UNHEALTHY, sharing=host))
        self._store.event(host, "NodeNotReady", f"Node {name_of(host)} status is now: NodeNotReady")
        return f"Host {name_of(host)} of pool {_pool(host)} has failed."

    def _maintain(self, job: str = "", pool: str = "", node: str = "", after: str = "2h") -> str:
        host, delay = self._target(job, pool, node), parse_duration(after)

        def announce(draft: Obj) -> None:
            labels_of(draft)[labels.MAINTENANCE_TIME] = str(int(time.time() + delay))
            if not delay:
                labels_of(draft)[labels.MAINTENANCE_ACTIVE] = "ONGOING"
                set_taint(draft, _TERMINATION, present=True)

        self._change([host] if node else self._cube(host), announce)
        subject = node or f"pool {_pool(host)}"
        return f"Maintenance of {subject} " + (f"is due in {after}." if delay else "has begun.")

    def _no_sub_slices(self) -> str:
        self._staging.no_sub_slices = True
        self._change(self._hosts(), without_sub_slices)
        return "Nodes now carry only the labels of whole cubes."

    def _fail_creation(self, message: str = "MMIGNotFound") -> str:
        self._staging.slice_creation_error = message
        return "New Slices now go to SliceCreationFailed."

    def _hold_slices(self) -> str:
        self._staging.hold_slices = True
        return "New Slices now stay ACTIVATING."

    def _reject_check(self, job: str = "") -> str:
        if not (workload := next(filter(checks_of, self._workloads(job)), None)):
            raise UsageError("No such job holds quota.", fix="Submit one, and wait until it is forming.")
        verdict = {"state": "Rejected", "message": "Rejected by a sandbox fault"}
        self._store.amend(workload, lambda draft: checks_of(draft)[0].update(verdict))
        return f"The admission check of Workload {name_of(workload)} is rejected."

    def _crash(self, name: str = KUEUE) -> str:
        if name not in ADDONS:
            raise UsageError(f"There is no controller {name!r}.", fix=f"Choose from {', '.join(ADDONS)}.")
        self._staging.crashed.add(name)
        return f"Controller {name} now crash-loops."

    def _repair(self) -> str:
        def mend(draft: Obj) -> None:
            marks = labels_of(draft)
            _mark_partitions(draft, labels.HEALTHY, sharing=draft)
            marks.update(self._nodes.pristine_labels.get(name_of(draft), {}))
            for key in (labels.MAINTENANCE_TIME, labels.MAINTENANCE_ACTIVE):
                marks.pop(key, None)
            set_taint(draft, _TERMINATION, present=False)
            if not holds(draft, "Ready"):
                set_ready(draft, ready=True)

        self._staging.clear()
        self._change(self._hosts(), mend)
        return "Everything is repaired. A Slice that has failed stays failed."


def _pool(host: Obj) -> str | None:
    return labels_of(host).get(labels.NODE_POOL)


def _mark_partitions(draft: Obj, state: str, *, sharing: Obj) -> None:
    marks = labels_of(draft)
    for shape in PARTITION_SHAPES:
        key = labels.partition_id(shape)
        if key in marks and marks[key] == labels_of(sharing).get(key):
            marks[labels.partition_state(shape)] = state
