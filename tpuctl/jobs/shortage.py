"""Whether the fleet has cubes for all of a job's pod sets, and what to do if not."""

from msgspec.structs import replace

from tpuctl.cluster.jobs import Job
from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.queues import ClusterQueue, Queues
from tpuctl.cluster.room import Room, find_room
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
    others = Occupancy(
        occupancy.fleet,
        (item for item in occupancy.workloads if item.metadata.uid != workload.metadata.uid),
        (use.slice for use in occupancy.slices),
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
        occupancy = Occupancy(rest, occupancy.workloads, (use.slice for use in occupancy.slices))
    return None


def _judge(occupancy: Occupancy, requests: list[Request], workload: Workload) -> Reason | None:
    if not (now := _misfit(occupancy, requests)):
        return None
    idle = Occupancy(occupancy.fleet, (), ())
    if never := _misfit(idle, requests):
        kinds = {item.kind for block in never.blocks for item in block.unusable}
        if "taint" in kinds and not any(block.free for block in never.blocks):
            tolerant = [
                item._replace(rules=item.rules._replace(tolerations=[{"operator": "Exists"}]))
                for item in requests
            ]
            if not _misfit(idle, tolerant):
                return Reason(
                    "taint", never.summary, "Have the taint removed, or tolerate it and submit again."
                )
        fix = "Have the unusable cubes repaired, or choose" if kinds - {"selector"} else "Choose"
        fix += " a smaller topology; `tpuctl capacity` shows the largest that fits."
        return Reason("never-fits", never.summary, _way_round(idle, requests) or fix)
    if "Pending the preemption" in workload.pending_text:
        return Reason("no-capacity", now.summary, "Wait: Kueue is preempting other jobs to make room.")
    if lone := [holder.name for holder in now.in_the_way if not holder.namespace]:
        fix = (
            f"Slice {listed(lone, 3)} belongs to no job and will not end by itself: see `tpuctl slices list`."
        )
        return Reason("no-capacity", now.summary, fix)
    fix = _way_round(occupancy, requests) or "`tpuctl capacity` shows the largest shape that fits now."
    return Reason("no-capacity", now.summary, f"Wait: it starts once there is room. {fix}")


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
