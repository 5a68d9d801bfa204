"""Following a job or a Slice from watches."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from tpuctl.clock import now
from tpuctl.cluster.events import Event
from tpuctl.cluster.jobs import Job, JobObject, read_jobs
from tpuctl.cluster.nodes import TPU_NODES, Node, fleet_of
from tpuctl.cluster.occupancy import holder_of
from tpuctl.cluster.slices import Slice, join_slices
from tpuctl.cluster.workloads import Workload
from tpuctl.errors import NotFound, TimedOut
from tpuctl.kube import resources, watch
from tpuctl.reports import listed
from tpuctl.session import Session
from tpuctl.slices.timeline import MILESTONES, Entry, SliceHistory, event_entry, node_entry, workload_entries

_STUCK_CHECK_SECONDS = 5
# The cluster's times are cut to the second. Within one, this is the order; None stands for all the rest.
_ORDER = (
    "Queued",
    "QuotaReserved",
    "Created",
    "SlicesCreated",
    "ACTIVATING",
    "ACTIVE",
    None,
    "Finished",
    "Released",
)


def trace(session: Session, name: str, *, follow: bool) -> Iterator[list[Entry]]:
    """What the cluster remembers, then each change until the job or the Slice has ended."""
    named_slice = session.kube.find(resources.SLICE, name, into=Slice)
    namespace = (
        next((space for space, _ in named_slice.claimants), None) if named_slice else session.namespace
    )
    with watch.Watcher(session.kube) as watcher:
        tracer = _Tracer(watcher, name, namespace, is_job=not named_slice)
        for step, events in enumerate(watcher.changes(session.deadline, tick=_STUCK_CHECK_SECONDS)):
            entries = tracer.advance(events, live=step > 0)
            if step == 0 and not (named_slice or tracer.workloads):
                entries.append(tracer.await_workload(_queued_job(session, name)))
            yield entries
            if not follow or tracer.has_ended():
                return
    seen = listed(f"{item.name} is {item.state}" for item in tracer.slices()) or "it has no Slice"
    raise TimedOut(f"Timed out tracing {name}: {seen}.", fix="Run the command again to pick it up.")


def _queued_job(session: Session, name: str) -> Job:
    jobs, _ = read_jobs(session.kube, session.namespace)
    if job := next((job for job in jobs if job.name == name and job.queue), None):
        return job
    message = f"There is no Slice {name}, and no queued job of that name in namespace {session.namespace}."
    raise NotFound(message, fix="`tpuctl slices list` shows Slices and their jobs; pass -n for a job.")


def _chronology(entry: Entry) -> tuple[datetime, int]:
    return entry.time, _ORDER.index(entry.event if entry.event in _ORDER else None)


class _Tracer:
    def __init__(self, watcher: watch.Watcher, name: str, namespace: str | None, *, is_job: bool) -> None:
        self._watcher, self._name, self._is_job = watcher, name, is_job
        self._job: watch.Mirror[JobObject] | None = None
        self._history = SliceHistory()
        self._hosts: set[str] = set()
        self.workloads: set[tuple[str, str]] = set()
        """(namespace, name) of each Workload that is part of the story."""
        self._slices = watcher.follow(resources.SLICE, into=Slice)
        self._workloads = watcher.follow(resources.WORKLOAD, namespace, into=Workload, optional=not is_job)
        self._nodes = watcher.follow(resources.NODE, into=Node, labels=TPU_NODES, optional=True)
        for kind, scope in (("Workload", namespace), ("Node", None)):
            about = f"involvedObject.kind={kind}"
            watcher.follow(resources.EVENT, scope, into=Event, fields=about, optional=True)

    def await_workload(self, job: Job) -> Entry:
        """Kueue has yet to make one, refuses to, or has removed it, so the job may end without one."""
        self._job = self._watcher.follow(
            job.resource, job.namespace, into=JobObject, fields=f"metadata.name={job.name}", since=job.object
        )
        detail = f"it has {job.state}" if job.finished else f"see `{job.command('why')}`"
        return Entry(now(), job.kind, job.name, job.uid, "NoWorkload", detail)

    def slices(self) -> list[Slice]:
        return [item for item in self._slices.items if item.metadata.uid in self._history.told]

    def has_ended(self) -> bool:
        """Nothing more can happen: no Workload lives, and no Slice is left but a job's idle ones."""
        alive = [item for key in self.workloads if (item := self._workloads.objects.get(key))]
        waiting = [item for item in alive if not item.finished]
        if self._job and not self.workloads:
            resource = self._job.resource
            return self._job.synced and all(Job(resource, item, []).finished for item in self._job.items)
        if self._is_job:
            return not waiting and all(item.released and not item.in_transition for item in self.slices())
        # A reusable Slice's name is random, so only one named after its Workload can come back.
        return not self.slices() and (not waiting or self._name.startswith("s-"))

    def advance(self, events: list[watch.Event], *, live: bool) -> list[Entry]:
        self._widen(events)
        entries = [entry for event in events for entry in self._entries(event, live)]
        for item in self.slices():  # time alone makes one stuck
            entries += self._history.seen(item, self._user(item), live=live)
        if live:
            return entries
        # An event and the condition it announces say the same, but events also recall earlier attempts.
        announced = {
            (event.after.subject.name, milestone)
            for event in events
            if isinstance(event.after, Event)
            for milestone in MILESTONES
            if event.after.reason.startswith(milestone)
        }
        told = [event_entry(item, live=False) for item in self._past_events(events)]
        kept = [entry for entry in entries if (entry.name, entry.event) not in announced]
        return sorted(kept + told, key=_chronology)

    def _widen(self, events: list[watch.Event]) -> None:
        """Take in the Workloads and nodes that the story now touches."""
        changed = [event.after for event in events]
        for item in changed:
            if self._is_job and isinstance(item, Workload) and holder_of(item).name == self._name:
                self.workloads.add((item.namespace, item.name))
            elif not self._is_job and isinstance(item, Slice) and item.name == self._name:
                self.workloads.update(item.claimants)
        if slices := [item for item in changed if isinstance(item, Slice) and self._concerns(item)]:
            fleet = fleet_of(self._nodes.items)
            self._hosts.update(host.name for item in slices for host in item.hosts(fleet))

    def _concerns(self, item: Slice) -> bool:
        if not self._is_job:
            return item.name == self._name
        return item.metadata.uid in self._history.told or not self.workloads.isdisjoint(item.claimants)

    def _user(self, item: Slice) -> Workload | None:
        return join_slices([item], self._workloads.items)[0].workload

    def _entries(self, event: watch.Event, live: bool) -> Iterator[Entry]:
        _, before, after = event
        item: Any = after or before
        if isinstance(item, Slice):
            yield from self._slice_entries(before, after, live)
        elif isinstance(item, Workload) and (item.namespace, item.name) in self.workloads:
            yield from workload_entries(before, after, live=live)
        elif isinstance(item, Node) and item.metadata.name in self._hosts:
            yield from filter(None, [node_entry(before, after)])
        elif live and isinstance(after, Event) and self._is_news(after):
            yield event_entry(after, live=True)

    def _slice_entries(self, before: Slice | None, after: Slice | None, live: bool) -> Iterator[Entry]:
        replaced = before and (not after or after.metadata.uid != before.metadata.uid)
        if before and replaced and before.metadata.uid in self._history.told:
            yield self._history.gone(before)
        if after and self._concerns(after):
            yield from self._history.seen(after, self._user(after), live=live)
            if self._is_job and after.claimants and self.workloads.isdisjoint(after.claimants):
                del self._history.told[after.metadata.uid]  # it is another job's now

    def _past_events(self, events: list[watch.Event]) -> list[Event]:
        found = (event.after for event in events if isinstance(event.after, Event))
        return [item for item in found if self._is_about_us(item)]

    def _is_news(self, event: Event) -> bool:
        return self._is_about_us(event) and not event.reason.startswith(MILESTONES)

    def _is_about_us(self, event: Event) -> bool:
        if event.subject.kind == "Node":
            # Each node's start-up leaves several events, which would bury the story.
            return event.subject.name in self._hosts and not self._is_before_story(event)
        return (event.namespace, event.subject.name) in self.workloads

    def _is_before_story(self, event: Event) -> bool:
        workloads = (self._workloads.objects.get(key) for key in self.workloads)
        births = (item.metadata.creation_timestamp for item in (*workloads, *self.slices()) if item)
        beginning = min(filter(None, births), default=None)
        return bool(beginning and event.time and event.time < beginning)
