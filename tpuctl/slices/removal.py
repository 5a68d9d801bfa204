"""Deleting Slices without taking one from under a job."""

from collections.abc import Sequence
from typing import NamedTuple

from tpuctl.clock import age, format_duration, now
from tpuctl.cluster.nodes import read_fleet
from tpuctl.cluster.occupancy import Occupancy, holder_of, served_workloads
from tpuctl.cluster.slices import Slice, SliceUse
from tpuctl.cluster.tpu_pods import read_tpu_pods
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import map_concurrently, start
from tpuctl.errors import Conflict, TimedOut, UsageError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.watch import Watcher
from tpuctl.reports import Change, counted, listed
from tpuctl.session import Session
from tpuctl.slices.listing import find_use, read_uses

_TEARDOWN_SECONDS = 15 * 60


class Removal(NamedTuple):
    slice: Slice
    change: Change
    evicts: bool = False


def _job(workload: Workload) -> str:
    return f"job {workload.namespace}/{holder_of(workload).name}"


def _users(kube: Kube) -> list[tuple[SliceUse, str | None]]:
    """Every Slice, and who would be hurt by its deletion. A read that fails raises."""
    # Slices come first. Read the other way round, one made in between would seem to have no owner.
    slices = kube.list(resources.SLICE, into=Slice)
    workloads = start(served_workloads, kube)
    pods = start(read_tpu_pods, kube)
    occupancy = Occupancy(read_fleet(kube), workloads.result(), slices)
    on_node = {pod.spec.node_name: f"pod {pod.namespace}/{pod.name}" for pod in pods.result()}
    # Kueue assigns the nodes a moment before the controller marks the Slice on them as claimed.
    claimed = on_node | {node: _job(workload) for workload in occupancy.workloads for node in workload.nodes}

    def user(use: SliceUse) -> str | None:
        if use.workload:
            return _job(use.workload)
        if use.use in ("in-use", "unknown"):
            return "a job that cannot be seen"
        # One that never formed carries nobody: whatever runs on its nodes runs on another Slice.
        hosts = () if use.slice.state == "SliceCreationFailed" else use.slice.hosts(occupancy.fleet)
        users = on_node if use.use == "hand-made" else claimed
        return next((users[host.name] for host in hosts if host.name in users), None)

    return [(use, user(use)) for use in occupancy.slices]


def plan_delete(session: Session, names: Sequence[str], *, evict: bool) -> list[Removal]:
    found = [(use, None) for use in read_uses(session)] if evict else _users(session.kube)
    users = {use.slice.name: user for use, user in found}
    chosen = [find_use(session.kube, [use for use, _ in found], name) for name in dict.fromkeys(names)]
    plan = []
    for use in chosen:
        item = use.slice
        if (user := users[item.name]) and not item.metadata.deletion_timestamp:
            message = f"Slice {item.name} is in use by {user}. Deleting it stops that job on all its Slices."
            raise UsageError(message, fix="Pass --evict to do so, or end the job with `tpuctl jobs delete`.")
        evicts = evict and use.use != "idle"
        if use.workload:
            detail = f"evicts {_job(use.workload)}"
        else:
            detail = f"{use.use}, stops whatever runs on it" if evicts else use.use
        plan.append(
            Removal(item, Change("Slice", item.name, "deleted", f"{item.spec.topology}, {detail}"), evicts)
        )
    return plan


def plan_prune(kube: Kube, idle_seconds: float) -> list[Removal]:
    """Every idle Slice that Kueue made, as deleted or skipped."""
    plan = []
    for use, user in _users(kube):
        item, since = use.slice, use.slice.released_at
        if use.use != "idle" or item.metadata.deletion_timestamp:
            continue
        idle = f"idle for {age(since)}" if since else "idle"
        if user:
            change = Change("Slice", item.name, "skipped", f"{user} has its nodes")
        elif idle_seconds and not since:
            change = Change("Slice", item.name, "skipped", "idle, but it does not say since when")
        elif idle_seconds and since and (now() - since).total_seconds() < idle_seconds:
            change = Change("Slice", item.name, "skipped", f"{idle}, not {format_duration(idle_seconds)}")
        else:
            change = Change("Slice", item.name, "deleted", f"{item.spec.topology}, {idle}")
        plan.append(Removal(item, change))
    return plan


def remove(session: Session, plan: Sequence[Removal], *, wait: bool) -> list[Change]:
    """The server refuses to delete a Slice that has changed since it was judged, as a claim does."""

    def delete(removal: Removal) -> Change:
        change, judged = removal.change, removal.slice
        if change.action != "deleted" or judged.metadata.deletion_timestamp:
            return change
        uid, version = judged.metadata.uid, judged.metadata.resource_version
        try:
            session.kube.delete(resources.SLICE, change.name, uid=uid, resource_version=version)
        except Conflict:
            current = session.kube.find(resources.SLICE, change.name, into=Slice)
            if not current or current.metadata.deletion_timestamp:  # a retry met its own first try
                return change
            # Consent to an eviction holds for the job that the plan named, whatever state its Slice is in.
            if removal.evicts and (current.metadata.uid, current.claimants) == (uid, judged.claimants):
                return delete(removal._replace(slice=current))
            return Change("Slice", change.name, "skipped", "changed meanwhile, so it may be in use")
        return change

    changes = map_concurrently(delete, plan)
    leaving = {
        removal.slice.metadata.uid
        for removal, change in zip(plan, changes, strict=True)
        if change.action == "deleted"
    }
    if wait and leaving:
        _await_gone(session, leaving)
    return changes


def _await_gone(session: Session, uids: set[str]) -> None:
    """By UID: a job that was evicted gets new Slices under the old names."""
    left: list[Slice] = []
    with Watcher(session.kube) as watcher:
        slices = watcher.follow(resources.SLICE, into=Slice)
        for _ in watcher.changes(session.deadline.or_default(_TEARDOWN_SECONDS)):
            left = [item for item in slices.items if item.metadata.uid in uids]
            if not left:
                return
            session.reporter.status(f"Waiting for GKE to tear down {counted(len(left), 'Slice')}")
    seen = listed(f"{item.name} is {item.state}" for item in left)
    fix = "The teardown goes on: follow it with `tpuctl slices trace NAME`. Do not remove its finalizer."
    raise TimedOut(f"Timed out: {seen}.", fix=fix)
