"""Whether the fleet has cubes for all of a job's pod sets, and what to do if not."""

from collections.abc import Iterable

from msgspec.structs import replace

from tpuctl.cluster.jobs import Job
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.queues import ClusterQueue, Queues
from tpuctl.cluster.room import Room, find_room
from tpuctl.cluster.slices import SliceUse
from tpuctl.cluster.workloads import Workload
from tpuctl.jobs.admission import request_of, without_label
from tpuctl.jobs.reasons import Reason
from tpuctl.reports import listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, place
from tpuctl.tpu.fleet import Fleet


def shortage(
    job: Job, workload: Workload, occupancy: Occupancy, queues: Queues, queue: ClusterQueue
) -> Reason | None:
    """None if the job fits now in any of the queue's flavors, or if they may not be read."""
    # Slices left from before an eviction are about to go.
    others = _with(
        occupancy, occupancy.fleet, (use for use in occupancy.slices if not _serves(use, workload))
    )
    reasons = []
    for flavor in queues.flavors_of(queue) or ():
        topology = (queues.topologies or {}).get(flavor.spec.topology_name)
        levels = frozenset(level.node_label for level in topology.spec.levels) if topology else frozenset()
        requests = [
            request_of(job.manifest, group, flavor)._replace(levels=levels) for group in job.slice_groups
        ]
        if job.kind == "LeaderWorkerSet":  # each group is a Workload of its own
            requests = [request._replace(replicas=1) for request in requests]
        if not (reason := _judge(others, _merged(requests), workload)):
            return None
        reasons.append(reason)
    return min(reasons, key=lambda reason: reason.cause != "no-capacity", default=None)


def _serves(use: SliceUse, workload: Workload) -> bool:
    return (workload.namespace, workload.name) in use.slice.claimants[:1]


def _with(occupancy: Occupancy, fleet: Fleet, uses: Iterable[SliceUse]) -> Occupancy:
    # The job's own Workload would be among them, so having none means that they are hidden.
    return Occupancy(fleet, occupancy.workloads or None, (use.slice for use in uses))


def _merged(requests: list[Request]) -> list[Request]:
    """Like pod sets of one slice each are one request across blocks. The largest is placed first."""
    if len(requests) > 1 and requests[0].replicas == 1 and all(item == requests[0] for item in requests):
        return [requests[0]._replace(replicas=len(requests), across_blocks=True)]
    return sorted(requests, key=lambda item: -item.needed_per_block * item.topology.partition.chips)


def _misfit(occupancy: Occupancy, requests: list[Request]) -> Room | None:
    """The first request that finds no room beside those before it."""
    for index, request in enumerate(requests):
        placed = place(occupancy.fleet, request, occupancy.holders)
        if placed is None:
            room = find_room(occupancy, request)
            return replace(room, summary=f"Beside the job's other slices, {room.summary}") if index else room
        taken = {host.name for replica in placed for partition in replica for host in partition.hosts}
        rest = Fleet(host for name, host in occupancy.fleet.hosts.items() if name not in taken)
        occupancy = _with(occupancy, rest, occupancy.slices)
    return None


def _judge(occupancy: Occupancy, requests: list[Request], workload: Workload) -> Reason | None:
    if not (now := _misfit(occupancy, requests)):
        return None
    idle = Occupancy(occupancy.fleet, (), ())
    if never := _misfit(idle, requests):
        return _never(idle, requests, never)
    hand_made = {use.slice.name for use in occupancy.slices if use.use == "hand-made"}
    if "Pending the preemption" in workload.pending_text:
        fix = "Wait: Kueue is preempting other jobs to make room."
    elif lone := [
        holder.name for holder in now.in_the_way if not holder.namespace and holder.name in hand_made
    ]:
        fix = f"A hand-made Slice does not end by itself: ask the owner of {listed(lone, 3)} to delete it."
    else:
        other = _way_round(occupancy, requests) or "`tpuctl capacity` shows the largest shape that fits now."
        fix = f"Wait: it starts once there is room. {other}"
    return Reason("no-capacity", now.summary, fix)


def _never(idle: Occupancy, requests: list[Request], room: Room) -> Reason:
    kinds = {item.kind for block in room.blocks for item in block.unusable}
    if "taint" in kinds and not any(block.free for block in room.blocks):
        anything = [{"operator": "Exists"}]
        if not _misfit(
            idle, [item._replace(rules=item.rules._replace(tolerations=anything)) for item in requests]
        ):
            return Reason("taint", room.summary, "Have the taint removed, or tolerate it and submit again.")
    largest = max((block.free + len(block.unusable) for block in room.blocks), default=0)
    fix = "Choose a smaller topology; `tpuctl capacity` shows the largest that fits."
    if kinds and largest >= requests[0].needed_per_block:
        remedy = "Loosen the node selector" if "selector" in kinds else "Have the unusable cubes repaired"
        fix = f"{remedy}, or choose a smaller topology; `tpuctl capacity` shows both."
    return Reason("never-fits", room.summary, _way_round(idle, requests) or fix)


def _way_round(occupancy: Occupancy, requests: list[Request]) -> str | None:
    """A looser request that would fit."""
    if not _misfit(occupancy, [request._replace(across_blocks=True) for request in requests]):
        return "Submitted with --across-blocks it would fit: all replicas of one replicatedJob share a block."
    lenient = [
        item._replace(
            healthy_only=False,
            rules=without_label(item.rules, labels.partition_state(item.topology.partition)),
        )
        for item in requests
    ]
    if not _misfit(occupancy, lenient):
        return "Submitted without --healthy-only it would fit, on degraded cubes."
    return None
