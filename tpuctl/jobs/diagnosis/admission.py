"""What keeps a job from ever being admitted, judged from its manifest and the queues alone.

A fact that the caller may not read is skipped: unknown is not absent.
"""

from collections.abc import Iterator
from decimal import Decimal

from tpuctl.cluster.queues import ClusterQueue, Flavor, FlavorQuotas, Queues
from tpuctl.jobs.diagnosis.reasons import Reason, sentence
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import counted, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.scheduling import NodeRules, selector_holds
from tpuctl.tpu.topology import CUBE
from tpuctl.tpu.workloads import MAX_POD_SETS, PodGroup, pod_groups, slice_groups

_RUNNING = ("", "None")
# Kueue passes over such a node whatever a job tolerates.
_TAINTS_OF_A_NODE_THAT_IS_DOWN = {
    f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")
}


def blockers(
    manifest: Manifest,
    namespace: str,
    queues: Queues,
    fleet: Fleet | None = None,
    namespace_labels: dict[str, str] | None = None,
) -> list[Reason]:
    """Everything in the way, in the order in which Kueue would meet it."""
    marks = dig(manifest, "metadata", "labels", default={})
    if not (name := marks.get(labels.QUEUE_NAME)):
        return []
    found = [*_priority(marks.get(labels.PRIORITY_CLASS), queues), *_queue(name, namespace, queues)]
    if queue := queues.behind(name):
        if not _admits(queue.spec.namespace_selector, namespace_labels):
            found.append(namespace_refused(queue.name, namespace))
        found += _resources(manifest, queue)
        found += _slicing(manifest, queue, queues)
        found += _quota(manifest, queue)
    if fleet and fleet.hosts:
        flavors = queues.flavors_of(queue) if queue else None
        found += (reason for request in requests_of(manifest) for reason in _size(request, fleet))
        for group in slice_groups(manifest):
            found += _taint(group, flavors, fleet) if flavors else ()
    return list(dict.fromkeys(found))


def requests_of(manifest: Manifest, flavor: Flavor | None = None, *, whole: bool = False) -> list[Request]:
    """What Kueue has to place for one Workload, or for the `whole` job, the largest first.

    Like pod sets of one slice each are one request across blocks.
    """
    requests = [_request_of(group, flavor) for group in slice_groups(manifest)]
    if manifest.get("kind") == "LeaderWorkerSet":  # each group is a Workload of its own
        return [
            request._replace(replicas=request.replicas if whole else 1, across_blocks=True)
            for request in requests
        ]
    if len(requests) > 1 and requests[0].replicas == 1 and all(item == requests[0] for item in requests):
        return [requests[0]._replace(replicas=len(requests), across_blocks=True)]
    return sorted(requests, key=lambda item: -item.needed_per_block * item.topology.partition.chips)


def _request_of(group: PodGroup, flavor: Flavor | None) -> Request:
    """The flavor adds its own labels and tolerations."""
    # Both labels are on a node only while a Slice is, so they say nothing of an idle fleet.
    rules = without_label(without_label(group.rules, labels.ACTIVE_TOPOLOGY), labels.ACTIVE_SLICE)
    if flavor:
        tolerations = [*rules.tolerations, *flavor.spec.tolerations]
        rules = NodeRules({**flavor.spec.node_labels, **rules.selector}, rules.terms, tolerations)
    shape = group.topology or CUBE
    healthy_only = rules.pinned_value(labels.partition_state(shape.partition)) == labels.HEALTHY
    return Request(shape, group.replicas, healthy_only, rules=rules)


def without_label(rules: NodeRules, key: str) -> NodeRules:
    terms = [
        {
            "matchExpressions": [
                item for item in dig(term, "matchExpressions", default=[]) if item.get("key") != key
            ]
        }
        for term in rules.terms
    ]
    return NodeRules(
        {name: value for name, value in rules.selector.items() if name != key}, terms, rules.tolerations
    )


def chips_wanted(manifest: Manifest) -> int:
    """Of one Workload: a LeaderWorkerSet has one for each group."""
    apart = manifest.get("kind") == "LeaderWorkerSet"
    return sum(
        group.topology.chips * (1 if apart else group.replicas)
        for group in slice_groups(manifest)
        if group.topology
    )


def chip_limit(queue: ClusterQueue, flavor: FlavorQuotas) -> Decimal | None:
    """The most chips the queue can hold in a flavor; None where only its cohort limits it."""
    quota = next((item for item in flavor.resources if item.name == labels.TPU_RESOURCE), None)
    if not quota or not queue.spec.cohort_name:
        return quantity(quota.nominal_quota if quota else 0)
    if quota.borrowing_limit is None:
        return None
    return quantity(quota.nominal_quota) + quantity(quota.borrowing_limit)


def _priority(name: str | None, queues: Queues) -> Iterator[Reason]:
    if name and queues.priority_classes is not None and name not in queues.priority_classes:
        choices = listed(sorted(queues.priority_classes))
        yield Reason(
            "priority-class-missing",
            f"The WorkloadPriorityClass {name} does not exist, so Kueue makes no Workload for the job.",
            f"Create it, or submit with {f'one of: {choices}' if choices else 'no priority'}.",
            permanent=True,
        )


def _queue(name: str, namespace: str, queues: Queues) -> Iterator[Reason]:
    if queues.local_queues is None:
        return
    if not (local := queues.local_queue(name)):
        choices = listed(sorted(queue.name for queue in queues.local_queues))
        fix = f"Pick one that exists with --queue: {choices}." if choices else ""
        yield Reason(
            "queue-missing",
            f"There is no LocalQueue {name} in namespace {namespace}.",
            fix or f"Choose another namespace, or create one with `tpuctl setup -n {namespace}`.",
            permanent=True,
        )
        return
    target, queue = local.spec.cluster_queue, queues.behind(name)
    active = (queue or local).status.condition("Active")
    unseen = queues.cluster_queues is None
    if not queue and (not unseen or (active and active.reason == "ClusterQueueDoesNotExist")):
        summary = f"LocalQueue {name} feeds ClusterQueue {target}, which does not exist."
        yield Reason("queue-missing", summary, "Run `tpuctl setup`, or use another queue.", permanent=True)
    elif stopped := next(
        (item for item in (local, queue) if item and item.spec.stop_policy not in _RUNNING), None
    ):
        yield Reason(
            "queue-inactive",
            f"{type(stopped).__name__} {stopped.name} is stopped (stopPolicy {stopped.spec.stop_policy}).",
            "Ask its administrator to set spec.stopPolicy to None; the job keeps its place.",
        )
    elif active and active.status == "False":
        yield Reason(
            "queue-inactive",
            sentence(f"ClusterQueue {target} is inactive: {active.message or active.reason}"),
            "Run `tpuctl doctor`; the job starts once the queue is repaired.",
        )


def _admits(selector: Manifest | None, marks: dict[str, str] | None) -> bool:
    if selector is None or marks is None:
        return selector is not None
    return selector_holds(selector, marks)


def namespace_refused(queue: str, namespace: str) -> Reason:
    return Reason(
        "queue-inactive",
        f"The namespaceSelector of ClusterQueue {queue} does not admit namespace {namespace}.",
        "Label the namespace to match, or widen the selector; `{}` admits every namespace.",
        permanent=True,
    )


def _resources(manifest: Manifest, queue: ClusterQueue) -> Iterator[Reason]:
    wanted = {name for group in pod_groups(manifest) for name in group.resources}
    if missing := sorted(wanted - queue.covered):
        yield uncovered(listed(missing), queue.name)


def uncovered(names: str, queue: str) -> Reason:
    return Reason(
        "resource-not-in-queue",
        f"The job requests {names}, which ClusterQueue {queue} does not cover.",
        f"Drop the request, or add {names} to the queue's TPU resource group.",
        permanent=True,
    )


def _slicing(manifest: Manifest, queue: ClusterQueue, queues: Queues) -> Iterator[Reason]:
    shapes = [group.topology for group in slice_groups(manifest) if group.topology]
    levels = queues.levels_of(queue)
    for shape in shapes if levels else ():
        wanted = (labels.BLOCK, labels.partition_id(shape.partition))
        if level := next((level for level in wanted if level not in (levels or ())), None):
            yield level_missing(f"{shape} needs the level {level}", queue.name)
    if shapes and queues.is_slicing(queue) is False:
        names = {rule.name for rule in queue.spec.admission_checks_strategy.admission_checks}
        # A check that is named but missing makes the queue inactive, which is said already.
        if names <= (queues.checks or {}).keys():
            yield Reason(
                "not-a-slice-job",
                f"ClusterQueue {queue.name} has no slice admission check, so nothing makes the job's Slices.",
                "Submit to a slicing queue; `tpuctl setup` creates one.",
                permanent=True,
            )
    flavors = queues.flavors_of(queue)
    if shapes and flavors and not any(flavor.spec.topology_name for flavor in flavors):
        yield level_missing("A slice is placed by block and cube", queue.name)


def level_missing(need: str, queue: str) -> Reason:
    return Reason(
        "topology-level-missing",
        f"{need}, and ClusterQueue {queue} has no Topology with that level.",
        f"Use a queue with a seven-level Topology; three levels place only {CUBE} and up.",
        permanent=True,
    )


def _quota(manifest: Manifest, queue: ClusterQueue) -> Iterator[Reason]:
    limits = [chip_limit(queue, flavor) for flavor in queue.tpu_flavors]
    wanted = chips_wanted(manifest)
    # Each pod set may take another flavor.
    combine = max if len(slice_groups(manifest)) == 1 else sum
    if limits and None not in limits and wanted > (most := int(combine([item or 0 for item in limits]))):
        yield Reason(
            "quota",
            f"The job needs {wanted:,} chips, and ClusterQueue {queue.name} never grants more than {most:,}.",
            "Ask for fewer chips, or have the queue's nominalQuota raised.",
            permanent=True,
        )


def _size(request: Request, fleet: Fleet) -> Iterator[Reason]:
    """Counts hardware whatever its health: a damaged cube may be repaired, but a block does not grow."""
    sizes = fleet.block_sizes()

    def room(item: Request) -> int:
        """In replicas."""
        chips = item.needed_per_block * item.topology.partition.chips
        return sum(size * CUBE.chips // chips for size in sizes.values()) * item.replicas // item.groups

    if not (sizes and request.replicas) or room(request) >= request.replicas:
        return
    apart = room(request._replace(across_blocks=True))
    if request.groups > 1 and apart:
        summary = f"The fleet has room for {apart} x {request.topology}, not {request.replicas}."
    else:
        largest = max(sizes, key=sizes.__getitem__)
        needed = -(-request.needed_per_block * request.topology.partition.chips // CUBE.chips)
        summary = (
            f"{request} needs {counted(needed, 'cube')} in one block, "
            f"and the largest, {fleet.block_name(largest)}, has {sizes[largest]}."
        )
    if request.replicas <= min(apart, MAX_POD_SETS):
        fix = "Submit with --across-blocks, which places each slice by itself."
    else:
        less = "fewer replicas or a smaller topology" if apart else "a smaller topology"
        fix = f"Choose {less}; `tpuctl capacity` shows the largest that fits."
    yield Reason("never-fits", summary, fix, permanent=True)


def _taint(group: PodGroup, flavors: list[Flavor], fleet: Fleet) -> Iterator[Reason]:
    tolerations = [
        *group.rules.tolerations,
        *(item for flavor in flavors for item in flavor.spec.tolerations),
    ]
    rules = NodeRules({}, (), tolerations)
    everywhere = set.intersection(*(set(host.taints) for host in fleet.hosts.values()))
    everywhere = {taint for taint in everywhere if taint.key not in _TAINTS_OF_A_NODE_THAT_IS_DOWN}
    if taint := rules.untolerated(sorted(everywhere, key=str)):
        yield Reason(
            "taint",
            f"Every TPU node has the taint {taint}, which the job does not tolerate.",
            "Add that toleration to the pod template and submit again, or have the taint removed.",
            # Any other taint is an outage or a quarantine, and will be lifted.
            permanent=taint.key == labels.TPU_RESOURCE,
        )
