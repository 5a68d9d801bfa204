"""What happened to a job's Slices, as entries made from objects and their changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from tpuctl.clock import age, now
from tpuctl.cluster.events import Event
from tpuctl.cluster.nodes import Node
from tpuctl.cluster.slices import Slice
from tpuctl.cluster.workloads import Workload
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, host_obstacle
from tpuctl.tpu.topology import CUBE

MILESTONES = ("QuotaReserved", "Admitted", "Evicted", "Finished")
"""Workload conditions. Kueue also writes an event whose reason starts with each."""


class Entry(msgspec.Struct, frozen=True):
    time: datetime
    kind: str
    name: str
    uid: str
    event: str
    detail: str = ""
    problem: bool = False
    took_seconds: float | None = None
    """Since the Slice's previous step."""


@dataclass
class _Told:
    """What has been said of one Slice so far."""

    state: str
    since: datetime
    message: str = ""
    claim: str | None = None
    stuck: bool = False


class SliceHistory:
    """Follows Slices by UID: after a failure they are all made again under the same names."""

    def __init__(self) -> None:
        self.told: dict[str, _Told] = {}
        self._names: set[str] = set()

    def seen(self, item: Slice, workload: Workload | None, *, live: bool) -> Iterator[Entry]:
        """Unless `live`, the times are those that the Slice has recorded."""
        if item.metadata.uid not in self.told:
            yield self._first_sight(item, live)
        told = self.told[item.metadata.uid]
        if (item.state, item.message) != (told.state, told.message):
            told.state, told.message, told.stuck = item.state, item.message, False
            detail = item.message + _hidden_by_check(item, workload)
            yield self._step(
                item, None if live else item.state_since, item.state, detail, problem=item.failed
            )
        if told.claim != (claim := _claim(item)) and claim:
            if claim == "idle":
                yield self._step(item, None if live else item.released_at, "Released", "kept for reuse")
            elif told.claim:
                yield self._step(item, None, "Reused", f"by Workload {claim}")
            elif workload and _is_older(item, workload):
                in_use = item.status.condition(labels.IN_USE_CONDITION)
                time = in_use.last_transition_time if in_use and not live else None
                yield self._step(item, time, "Reused", f"by Workload {claim}")
            told.claim = claim
        if item.stuck and not told.stuck:
            told.stuck = True
            since = item.metadata.deletion_timestamp or item.state_since
            yield _entry(item, now(), "Stuck", f"{item.state} for {age(since)}", problem=True)

    def gone(self, item: Slice) -> Entry:
        entry = self._step(item, None, "Deleted", f"lived {age(item.metadata.creation_timestamp)}")
        del self.told[item.metadata.uid]
        return entry

    def _first_sight(self, item: Slice, live: bool) -> Entry:
        created = item.metadata.creation_timestamp or now()
        event = "Remade" if item.name in self._names else "Created"
        self._names.add(item.name)
        if live and (now() - created).total_seconds() < 2:
            created = now()  # the cluster's times are cut to the second
        self.told[item.metadata.uid] = _Told("CREATED", created)
        return _entry(item, created, event, item.spec.topology)

    def _step(
        self, item: Slice, time: datetime | None, event: str, detail: str, *, problem: bool = False
    ) -> Entry:
        told = self.told[item.metadata.uid]
        before, told.since = told.since, max(told.since, time or now())
        entry = _entry(item, told.since, event, detail, problem=problem)
        return msgspec.structs.replace(entry, took_seconds=round((told.since - before).total_seconds(), 1))


def _entry(
    item: Slice | Workload, time: datetime, event: str, detail: str, *, problem: bool = False
) -> Entry:
    return Entry(time, type(item).__name__, item.name, item.metadata.uid, event, detail, problem)


def _claim(item: Slice) -> str | None:
    return "idle" if item.released else next((name for _, name in item.claimants), None)


def _is_older(item: Slice, workload: Workload) -> bool:
    made, queued = item.metadata.creation_timestamp, workload.metadata.creation_timestamp
    return bool(made and queued and made < queued)


def _hidden_by_check(item: Slice, workload: Workload | None) -> str:
    retried = item.metadata.annotations.get(labels.RETRY_ON_FAILURE) == "true"
    hidden = workload and retried and item.state == "SliceCreationFailed"
    return " (the admission check counts this as ACTIVATING)" if hidden else ""


def workload_entries(before: Workload | None, after: Workload | None, *, live: bool) -> Iterator[Entry]:
    if before and not after:
        yield _entry(before, now(), "Deleted", "")
    if not after:
        return
    if not before:
        created = None if live else after.metadata.creation_timestamp
        yield _entry(after, created or now(), "Queued", f"in {after.spec.queue_name}")
    for type_ in MILESTONES:
        if (condition := after.status.holds(type_)) and not (before and before.status.holds(type_)):
            time = (None if live else condition.last_transition_time) or now()
            problem = type_ == "Evicted" or condition.reason == "Failed"
            yield _entry(after, time, type_, condition.message, problem=problem)


def event_entry(event: Event, *, live: bool) -> Entry:
    subject, time = event.subject, (None if live else event.time) or now()
    problem = event.type == "Warning" or event.reason.startswith("Evicted")
    return Entry(time, subject.kind, subject.name, subject.uid, event.reason, event.message, problem)


def node_entry(before: Node | None, after: Node | None) -> Entry | None:
    """A node's change for the worse or the better; on first sight, only trouble."""
    node = after or before
    was, is_now = before and _node_trouble(before), _node_trouble(after) if after else "is gone"
    if not node or was == is_now:
        return None
    event = "Unusable" if is_now else "Recovered"
    return Entry(now(), "Node", node.metadata.name, "", event, is_now or "", bool(is_now))


def _node_trouble(node: Node) -> str | None:
    found = host_obstacle(node.host, Request(CUBE))
    return found and found.detail
