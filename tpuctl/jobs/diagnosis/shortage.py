"""Whether there are cubes and quota for all of a job's pod sets, and what to do if not."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tpuctl.cluster.occupancy import Holder, Occupancy, holder_of
from tpuctl.cluster.queues import ClusterQueue, Queues
from tpuctl.cluster.room import Room, find_room
from tpuctl.cluster.workloads import Workload
from tpuctl.jobs.diagnosis.admission import chip_limit, chips_wanted, requests_of, without_label
from tpuctl.jobs.diagnosis.reasons import Reason
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest
from tpuctl.reports import listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, place
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.workloads import MAX_POD_SETS


def shortage(
    job: Manifest, occupancy: Occupancy, queues: Queues, queue: ClusterQueue, workload: Workload | None = None
) -> Reason | None:
    """What can never pass comes first, then quota, which Kueue checks before it looks for cubes."""
    cubes = _lack_of_cubes(job, occupancy, queues, queue, workload)
    if cubes and cubes.cause != "no-capacity":
        return cubes
    return _quota_in_use(job, occupancy, queue, workload) or cubes


def requests_by_flavor(
    job: Manifest, queues: Queues, queue: ClusterQueue, *, whole: bool
) -> Iterator[list[Request]]:
    """The job's requests as each of the queue's flavors would have them placed."""
    for flavor in queues.flavors_of(queue) or ():
        topology = (queues.topologies or {}).get(flavor.spec.topology_name)
        levels = frozenset(level.node_label for level in topology.spec.levels) if topology else frozenset()
        yield [item._replace(levels=levels) for item in requests_of(job, flavor, whole=whole)]


def _lack_of_cubes(
    job: Manifest, occupancy: Occupancy, queues: Queues, queue: ClusterQueue, workload: Workload | None
) -> Reason | None:
    """None if the job fits now in any of the queue's flavors, or if they may not be read."""
    if workload:  # Slices left from before an eviction are about to go.
        mine = (workload.namespace, workload.name)
        others = (use for use in occupancy.slices if mine not in use.slice.claimants[:1])
        occupancy = occupancy.narrowed(occupancy.fleet, others)
    reasons = []
    for requests in requests_by_flavor(job, queues, queue, whole=not workload):
        if not (reason := _judge(occupancy, requests, workload.pending_text if workload else "")):
            return None
        reasons.append(reason)
    return min(reasons, key=lambda reason: reason.cause != "no-capacity", default=None)


def _quota_in_use(
    job: Manifest, occupancy: Occupancy, queue: ClusterQueue, workload: Workload | None
) -> Reason | None:
    """None if enough is left, or if that cannot be told."""
    limits = [chip_limit(queue, flavor) for flavor in queue.tpu_flavors]
    if not limits or None in limits or not occupancy.complete:
        return None
    users: Counter[Holder] = Counter()
    for other in occupancy.workloads:
        admission, own = other.status.admission, workload and other.metadata.uid == workload.metadata.uid
        if admission and admission.cluster_queue == queue.name and not (other.finished or own):
            for item in admission.pod_set_assignments:
                users[holder_of(other)] += int(quantity(item.resource_usage.get(labels.TPU_RESOURCE, 0)))
    limit, wanted = int(sum(item or 0 for item in limits)), chips_wanted(job)
    if wanted <= (left := limit - users.total()):
        return None
    names = (holder.name for holder, chips in users.most_common() if chips)
    return Reason(
        "quota",
        f"The job needs {wanted:,} chips, and ClusterQueue {queue.name} has {max(left, 0):,} of its "
        f"{limit:,} left; the rest is used by {listed(names, 3)}.",
        "Wait for those to end, or have the queue's nominalQuota raised.",
    )


class _Misfit(NamedTuple):
    left: Occupancy
    request: Request
    has_siblings: bool

    def room(self) -> Room:
        room = find_room(self.left, self.request)
        beside = f"Beside the job's other slices, {room.summary}"
        return replace(room, summary=beside) if self.has_siblings else room


def _misfit(occupancy: Occupancy, requests: list[Request]) -> _Misfit | None:
    """The first request that finds no room beside those before it."""
    taken: set[str] = set()
    for request in requests:
        if taken:
            rest = Fleet(host for name, host in occupancy.fleet.hosts.items() if name not in taken)
            occupancy = occupancy.narrowed(rest)
        placed = place(occupancy.fleet, request, occupancy.holders)
        if placed is None:
            return _Misfit(occupancy, request, bool(taken))
        taken |= {host.name for replica in placed for partition in replica for host in partition.hosts}
    return None


def _judge(occupancy: Occupancy, requests: list[Request], kueue_says: str) -> Reason | None:
    if not (misfit := _misfit(occupancy, requests)):
        return None
    idle = Occupancy(occupancy.fleet, (), ())
    if never := _misfit(idle, requests):
        return _never(idle, requests, never.room())
    now = misfit.room()
    hand_made = {use.slice.name for use in occupancy.slices if use.use == "hand-made"}
    if "Pending the preemption" in kueue_says:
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
    if not room.blocks:
        return Reason("never-fits", room.summary, "Run `tpuctl doctor`; `tpuctl setup` makes the node pools.")
    kinds = {item.kind for block in room.blocks for item in block.unusable}
    if "taint" in kinds and not any(block.free for block in room.blocks):
        anything = [{"operator": "Exists"}]
        if not _misfit(
            idle, [item._replace(rules=item.rules._replace(tolerations=anything)) for item in requests]
        ):
            return Reason("taint", room.summary, "Have the taint removed, or tolerate it and submit again.")
    largest = max((block.free + len(block.unusable) for block in room.blocks), default=0)
    less = "fewer replicas or a smaller topology" if room.replicas > 1 else "a smaller topology"
    fix = f"Choose {less}; `tpuctl capacity` shows the largest that fits."
    if kinds and largest >= requests[0].needed_per_block:
        remedy = "Loosen the node selector" if "selector" in kinds else "Have the unusable cubes repaired"
        fix = f"{remedy}, or choose {less}; `tpuctl capacity` shows both."
    return Reason("never-fits", room.summary, _way_round(idle, requests) or fix)


def _way_round(occupancy: Occupancy, requests: list[Request]) -> str | None:
    """A looser request that would fit where these do not."""
    apart = [request._replace(across_blocks=True) for request in requests]
    if len(apart) < sum(item.replicas for item in apart) <= MAX_POD_SETS and not _misfit(occupancy, apart):
        return "Submitted with --across-blocks it would fit: all replicas of one replicatedJob share a block."
    lenient = [
        item._replace(
            healthy_only=False,
            rules=without_label(item.rules, labels.partition_state(item.topology.partition)),
        )
        for item in requests
    ]
    if lenient != requests and not _misfit(occupancy, lenient):
        return "Submitted without --healthy-only it would fit, on degraded cubes."
    return None
