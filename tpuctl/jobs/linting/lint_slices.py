"""What the slice webhook would reject or skip, and what would keep a slice from being used."""

from collections.abc import Iterator

from tpuctl.errors import UsageError
from tpuctl.flaws import Flaw
from tpuctl.jobs.submission.request import DEFAULT_QUEUE
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import counted
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS, TPU_TOLERATION, Taint
from tpuctl.tpu.topology import CHIPS_PER_HOST, CUBE, MAX_CUBES, Topology, parse_topology
from tpuctl.tpu.workloads import Path, PodGroup, pod_groups

LWS_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
STATIC_SELECTORS = {
    labels.ACTIVE_TOPOLOGY: "free nodes lack that label, and admission adds the selector itself",
    labels.ACTIVE_SLICE: "Kueue makes and names the job's Slices",
    "cloud.google.com/placement-policy-name": "a placement policy stands for a static pool",
}
TPU_TAINT = Taint(TPU_TOLERATION["key"], TPU_TOLERATION["value"], TPU_TOLERATION["effect"])

_CONVERT = "`tpuctl submit -f FILE --topology {}` converts the manifest."


def tpu_groups(job: Manifest) -> list[PodGroup]:
    return [group for group in pod_groups(job) if group.uses_tpus or group.topology_text is not None]


def outer_metadata(job: Manifest, group: PodGroup) -> list[Path]:
    """Where annotations above a pod template can sit."""
    return [("metadata",), *([(*group.path[:-2], "metadata")] if job["kind"] == "JobSet" else [])]


def count_path(job: Manifest, group: PodGroup) -> Path:
    """The field that says how many pods share a slice."""
    field = {"LeaderWorkerSet": "size", "RayJob": "numOfHosts", "RayCluster": "numOfHosts"}
    return (*group.path[:-1], field.get(job["kind"], "parallelism"))


def demands(group: PodGroup, key: str) -> Iterator[Path]:
    """Each place where the pod insists on a node label. Excluding some of its values is no demand."""
    if key in group.rules.selector:
        yield (*group.path, "spec", "nodeSelector", key)
    for number, term in enumerate(group.rules.terms):
        for index, item in enumerate(term.get("matchExpressions", ())):
            if item.get("key") == key and item.get("operator") in ("In", "Exists"):
                yield (*group.path, "spec", *REQUIRED_TERMS, number, "matchExpressions", index)


def exclusive_placements(job: Manifest, group: PodGroup) -> dict[Path, str]:
    key = LWS_EXCLUSIVE_TOPOLOGY if job["kind"] == "LeaderWorkerSet" else labels.EXCLUSIVE_TOPOLOGY
    paths = ((*place, "annotations", key) for place in outer_metadata(job, group))
    return {path: value for path in paths if (value := dig(job, *path))}


def static_placements(job: Manifest, group: PodGroup) -> list[Path]:
    """Exclusive placement at odds with Kueue's. A LeaderWorkerSet may keep each group to its Slice."""
    allowed = labels.ACTIVE_SLICE if job["kind"] == "LeaderWorkerSet" else None
    return [path for path, value in exclusive_placements(job, group).items() if value != allowed]


def slice_flaws(job: Manifest) -> Iterator[Flaw]:
    groups = tpu_groups(job)
    other = {group.rules.pinned_value(labels.ACCELERATOR) or labels.TPU7X for group in groups}
    if groups and labels.TPU7X not in other and all(group.topology_text is None for group in groups):
        message = f"The job runs on {min(other)}, so the rules of TPU7x slicing were not applied."
        yield Flaw((), "other-accelerator", message, "", "info")
        return
    queued = bool(dig(job, "metadata", "labels", labels.QUEUE_NAME))
    hand_made = not queued and is_hand_made(job)
    if hand_made:
        yield _hand_made(groups[0])
    elif groups and not queued:
        yield _no_queue(job, groups)
    for group in groups:
        yield from _topology(job, group)
        yield from _accelerator(group)
        yield from _counts(job, group)
        if not hand_made:
            yield from _placement(job, group)
    if groups and job["kind"] == "LeaderWorkerSet" and not hand_made:
        yield from _leader_and_workers(job, groups)


def is_hand_made(job: Manifest) -> bool:
    groups = tpu_groups(job)
    return bool(groups) and all(_finds_own_slice(job, group) for group in groups)


def _finds_own_slice(job: Manifest, group: PodGroup) -> bool:
    one_each = labels.ACTIVE_SLICE in exclusive_placements(job, group).values()
    if job["kind"] == "LeaderWorkerSet":
        one_each = one_each and any(demands(group, labels.ACTIVE_TOPOLOGY))
    return one_each or any(demands(group, labels.ACTIVE_SLICE))


def _hand_made(group: PodGroup) -> Flaw:
    name, shape = group.rules.pinned_value(labels.ACTIVE_SLICE), _shape(group) or "SHAPE"
    needs = (
        f"the hand-made Slice {name}" if name else f"{counted(group.replicas, 'hand-made Slice')} of {shape}"
    )
    message = f"The job is written for {needs}. It bypasses Kueue, so nothing makes a Slice for it."
    fix = f"Make what it needs with `tpuctl slices create`, or use the queue: {_CONVERT.format(shape)}"
    return Flaw(
        next(demands(group, labels.ACTIVE_SLICE), ("metadata",)), "hand-made-slice", message, fix, "warning"
    )


def _no_queue(job: Manifest, groups: list[PodGroup]) -> Flaw:
    places = (place for group in groups for place in (*outer_metadata(job, group), (*group.path, "metadata")))
    paths = ((*place, part, labels.QUEUE_NAME) for place in places for part in ("labels", "annotations"))
    if path := next((path for path in paths if dig(job, *path)), None):
        message = "The queue is named in the wrong place, so the slice webhook skips the job."
        return Flaw(
            path, "queue-label-misplaced", message, f"Move it to the {job['kind']}'s own metadata.labels."
        )
    message = "The job has no queue label, so the slice webhook skips it and no Slice is made."
    fix = f"Add the label {labels.QUEUE_NAME}: {DEFAULT_QUEUE}, or submit with --queue."
    return Flaw(("metadata", "labels"), "queue-label-missing", message, fix)


def _shape(group: PodGroup) -> str | None:
    return group.topology_text or group.rules.pinned_value(labels.ACTIVE_TOPOLOGY)


def _topology(job: Manifest, group: PodGroup) -> Iterator[Flaw]:
    path, text = (*group.path, "metadata", "annotations", labels.SLICE_TOPOLOGY), group.topology_text
    as_selector = (*group.path, "spec", "nodeSelector", labels.SLICE_TOPOLOGY)
    if dig(job, *as_selector) and text is not None:
        yield Flaw(as_selector, "topology-misplaced", "No node has this label.", "Remove the selector.")
    if text is None:
        places = (*outer_metadata(job, group), (*group.path, "metadata"))
        paths = [
            (*place, part, labels.SLICE_TOPOLOGY) for place in places for part in ("annotations", "labels")
        ]
        if wrong := next((item for item in (*paths, as_selector) if dig(job, *item)), None):
            message = "The slice webhook reads the topology only from the pod template's annotations."
            yield Flaw(
                wrong, "topology-misplaced", message, "Move it to the pod template's metadata.annotations."
            )
        else:
            shape = _shape(group) or "SHAPE"
            message = "The pods use TPUs but name no slice topology, so no Slice is made for them."
            fix = f"Add the annotation {labels.SLICE_TOPOLOGY}: {shape}. {_CONVERT.format(shape)}"
            yield Flaw(path[:-1], "topology-missing", message, fix)
        return
    try:
        topology = parse_topology(text)
    except UsageError as error:
        yield Flaw(path, "topology-invalid", error.message, error.fix)
        return
    if text != str(topology):
        yield Flaw(path, "topology-invalid", f"The slice webhook cannot read {text!r}.", f"Write {topology}.")
    if topology.warning:
        yield Flaw(path, "topology-large", topology.warning, "Try it before you rely on it.", "warning")


def _accelerator(group: PodGroup) -> Iterator[Flaw]:
    if group.rules.pinned_value(labels.ACCELERATOR) != labels.TPU7X:
        message = f"The pods do not select {labels.TPU7X} alone, so the slice webhook skips them."
        fix = f"Set the node selector {labels.ACCELERATOR}: {labels.TPU7X}."
        yield Flaw((*group.path, "spec", "nodeSelector"), "accelerator-selector", message, fix)


def _chips(group: PodGroup) -> int:
    """Of one pod. The slice webhook adds up limits only."""
    amounts = (
        str(dig(item, "resources", "limits", labels.TPU_RESOURCE))
        for item in group.spec.get("containers", ())
    )
    return sum(int(whole) for amount in amounts if (whole := amount.removesuffix(".0")[:9]).isdecimal())


def _counts(job: Manifest, group: PodGroup) -> Iterator[Flaw]:
    if (chips := _chips(group)) != CHIPS_PER_HOST:
        message = (
            f"A pod's limits come to {counted(chips, 'chip')}, but it must take its node's {CHIPS_PER_HOST}."
        )
        fix = f"Set resources.limits of {labels.TPU_RESOURCE} to 4 in one container, or to 2 in each of two."
        yield Flaw((*group.path, "spec", "containers"), "chips-per-pod", message, fix)
    path, topology = count_path(job, group), group.topology
    written = dig(job, *path)
    # The webhook demands parallelism even where its default of 1 would do.
    pods = written if written is not None or path[-1] == "parallelism" else 1
    if topology and pods != topology.hosts:
        found = "is not set" if written is None else f"is {written:,}"
        message = f"{topology} takes {counted(topology.hosts, 'pod')} of 4 chips, but {path[-1]} {found}."
        yield Flaw(path, "pod-count", message, f"Set {path[-1]} to {topology.hosts}.")
    if path[-1] == "parallelism":
        yield from _completions(job, group, topology)
    if (
        topology
        and job["kind"] != "LeaderWorkerSet"
        and group.replicas * topology.chips > MAX_CUBES * CUBE.chips
    ):
        message = (
            f"{group.replicas:,} x {topology} must lie in one block, which has at most {MAX_CUBES} cubes."
        )
        yield Flaw(
            group.path[:-3],
            "larger-than-a-block",
            message,
            "Spread the replicas over several replicatedJobs or groups.",
        )


def _completions(job: Manifest, group: PodGroup, topology: Topology | None) -> Iterator[Flaw]:
    at = group.path[:-1]
    spec, wanted = dig(job, *at, default={}), topology.hosts if topology else group.pods
    indexed = spec.get("completionMode", "Indexed" if job["kind"] == "JobSet" else "") == "Indexed"
    if spec.get("completions", None if indexed else 1) != wanted:
        found = spec.get("completions", "not set")
        message = f"completions is {found}, but a slice runs {counted(wanted, 'pod')} at once."
        yield Flaw((*at, "completions"), "completions", message, f"Set completions to {wanted}.")
    if not indexed and wanted > 1:
        message = "The pods get no index, so they cannot tell their ranks or find each other."
        yield Flaw((*at, "completionMode"), "not-indexed", message, "Set completionMode: Indexed.", "warning")


def _placement(job: Manifest, group: PodGroup) -> Iterator[Flaw]:
    fix = f"Remove it. {_CONVERT.format(_shape(group) or 'SHAPE')}"
    reasons = dict(STATIC_SELECTORS)
    if group.topology and group.topology.partitions > 1 and group.rules.pinned_value(labels.NODE_POOL):
        reasons[labels.NODE_POOL] = "a pool holds only one cube"
    for key, reason in reasons.items():
        for path in demands(group, key):
            yield Flaw(
                path, "static-selector", f"This selector is for a static or hand-made slice: {reason}.", fix
            )
    for path in static_placements(job, group):
        message = "This ties each replica to a pool or a hand-made Slice, but Kueue chooses the nodes."
        yield Flaw(path, "exclusive-topology", message, fix)
    if group.rules.untolerated([TPU_TAINT]):
        message = f"The pods do not tolerate {TPU_TAINT}, so Kueue finds no node for them."
        fix = f"Add the toleration {{key: {labels.TPU_RESOURCE}, operator: Exists}}."
        yield Flaw((*group.path, "spec", "tolerations"), "toleration-missing", message, fix)


def _leader_and_workers(job: Manifest, groups: list[PodGroup]) -> Iterator[Flaw]:
    both, path = pod_groups(job), groups[0].path[:-1]
    shapes = {group.topology_text for group in groups} - {None}
    if len(groups) < len(both) or len(shapes) > 1:
        message = (
            "The slice webhook serves a LeaderWorkerSet only if leader and workers ask for the same slice."
        )
        yield Flaw(
            path, "leader-differs", message, "Give both templates the same topology, selector and chips."
        )
    if groups[-1].topology and groups[-1].topology.partitions > 1:
        message = "The public slice controller keeps each group within one cube, where this one cannot fit."
        yield Flaw(
            path,
            "group-above-a-cube",
            message,
            "Check that your controller is newer, or use a JobSet.",
            "warning",
        )
