"""What each controller's webhooks do to a new object. Anything not listed here is allowed."""

import re
from collections.abc import Callable
from math import prod

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import JOBSET, KUEUE, SLICE_CONTROLLER, Addons
from tpuctl.sandbox.cluster.kueue.jobs import FRAMEWORKS, is_queued
from tpuctl.sandbox.cluster.kueue.workload import PREFIX
from tpuctl.sandbox.cluster.matching import (
    PREFERRED_AFFINITY,
    amounts,
)
from tpuctl.sandbox.cluster.objects import Obj, annotations_of, ensure, labels_of, name_of
from tpuctl.sandbox.cluster.podsets import pod_sets
from tpuctl.sandbox.cluster.slices import shape
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS, NodeRules
from tpuctl.tpu.topology import PARTITION_SHAPES, Topology
from tpuctl.tpu.workloads import PodGroup

_LONGEST_POD_NAME = 63


class Refusal(Exception):
    def __init__(self, message: str, code: int = 403, reason: str = "Forbidden") -> None:
        super().__init__(message)
        self.status = {"message": message, "code": code, "reason": reason}


def review(addons: Addons, addon: str, verb: str, obj: Obj) -> None:
    """Edits `obj` in place, or raises. `verb` is `mutate` or `validate`."""
    hooks: dict[tuple[str, str], Callable[[Addons, Obj], None]] = {
        (KUEUE, "mutate"): _suspend_if_queued,
        (JOBSET, "mutate"): _default_jobset,
        (JOBSET, "validate"): _check_jobset_name,
        (SLICE_CONTROLLER, "mutate"): _prepare_for_slices,
    }
    if obj["kind"] in FRAMEWORKS and (addon, verb) in hooks:
        hooks[addon, verb](addons, obj)


def _suspend_if_queued(addons: Addons, job: Obj) -> None:
    if is_queued(addons, job) and job["kind"] != "LeaderWorkerSet":
        job["spec"]["suspend"] = True


def _default_jobset(_: Addons, jobset: Obj) -> None:
    spec = jobset["spec"]
    spec.setdefault("successPolicy", {"operator": "All"})
    spec.setdefault("startupPolicy", {"startupPolicyOrder": "AnyOrder"})
    for key in ("enableDNSHostnames", "publishNotReadyAddresses"):
        ensure(spec, "network").setdefault(key, True)
    for replicated in spec.get("replicatedJobs") or ():
        replicated.setdefault("replicas", 1)
        replicated.setdefault("groupName", "default")
        job = replicated["template"]["spec"]
        job.setdefault("completionMode", "Indexed")
        job["template"]["spec"].setdefault("restartPolicy", "OnFailure")


def _check_jobset_name(_: Addons, jobset: Obj) -> None:
    for position, each in enumerate(pod_sets(jobset)):
        job = f"{jobset['metadata'].get('name', '')}-{each.name}-{each.replicas - 1}"
        if len(f"{job}-{each.pods - 1}-abcde") > _LONGEST_POD_NAME:
            raise Refusal(
                f'JobSet.jobset.x-k8s.io "{name_of(jobset)}" is invalid: '
                f'spec.replicatedJobs[{position}].name: Invalid value: "{job}": JobSet name is too '
                "long, pod names generated for this JobSet will exceed 63 characters",
                422,
                "Invalid",
            )


def slice_topology(template: Obj) -> str | None:
    """What a pod template asks the slice controller for; None if it is no concern of its."""
    rules = NodeRules.of(template["spec"])
    if rules.pinned_value(labels.ACCELERATOR) != labels.TPU7X:
        return None
    names_health = any(labels.partition_state(each) in rules.selector for each in PARTITION_SHAPES)
    return annotations_of(template).get(labels.SLICE_TOPOLOGY, "" if names_health else None)


def _prepare_for_slices(addons: Addons, job: Obj) -> None:
    if labels.QUEUE_NAME not in labels_of(job):
        return
    flags, sets = addons.launches[SLICE_CONTROLLER].flags, pod_sets(job)
    topologies = [slice_topology(each.template) for each in sets]
    is_group = job["kind"] == "LeaderWorkerSet"
    for pod_set, topology in zip(sets, topologies, strict=True):
        if topology is None or (is_group and None in topologies):
            continue
        _check_topology(topology)
        notes = ensure(pod_set.template, "metadata", "annotations")
        notes |= _group_notes(shape(topology), sets) if is_group else _notes(job, pod_set, shape(topology))
        _add_affinity(pod_set.template["spec"], shape(topology), flags)


def _check_topology(topology: str) -> None:
    if not re.fullmatch(r"\d{1,9}x\d{1,9}x\d{1,9}", topology):
        raise Refusal(f"invalid topology format: {topology}, expected 3 dimensions")
    if shape(topology).is_sub_slice:
        return
    sides = list(shape(topology))
    if not prod(sides):
        raise Refusal(f"topology dimensions cannot be zero: {topology}")
    if any(side % 4 for side in sides):
        raise Refusal(f"topology dimensions must be divisible by 4: {topology}")
    if sides != sorted(sides):
        raise Refusal(f"topology dimensions must be in non-decreasing order: {topology}")


def _notes(job: Obj, pod_set: PodGroup, topology: Topology) -> dict[str, str]:
    partition, size = topology.partition, pod_set.pods // topology.partitions
    limits = (dig(each, "resources", "limits") for each in pod_set.template["spec"]["containers"])
    asked = size * sum(amounts(each)[labels.TPU_RESOURCE] for each in limits) // 1000
    if asked != partition.chips:
        raise Refusal(
            f'invalid {job["kind"].lower()} "{job["metadata"].get("name", "")}": configuration '
            f"results in {asked} TPUs requested, but must be exactly {partition.chips} TPUs "
            "(full utilization)"
        )
    return {
        f"{PREFIX}podset-required-topology": labels.BLOCK,
        f"{PREFIX}podset-slice-required-topology": labels.partition_id(partition),
        f"{PREFIX}podset-slice-size": str(size),
    }


def _group_notes(topology: Topology, sets: list[PodGroup]) -> dict[str, str]:
    notes = {
        "cloud.google.com/skip-tpu-webhook-check": "true",
        f"{PREFIX}podset-required-topology": labels.partition_id(topology.partition),
    }
    return notes | ({f"{PREFIX}podset-group-name": "lws-super-slice-group"} if sets[1:] else {})


def _add_affinity(spec: Obj, topology: Topology, flags: dict[str, str]) -> None:
    key = labels.partition_state(topology.partition)
    if key not in NodeRules.of(spec).keys:
        strict = flags.get("default-slice-health-node-affinity") == "HEALTHY"
        states = [labels.HEALTHY] if strict else [labels.HEALTHY, labels.DEGRADED]
        terms = dig(spec, *REQUIRED_TERMS) or [{}]
        for term in terms:
            healthy = {"key": key, "operator": "In", "values": states}
            term["matchExpressions"] = [*(term.get("matchExpressions") or ()), healthy]
        ensure(spec, *REQUIRED_TERMS[:-1])[REQUIRED_TERMS[-1]] = terms
    if flags.get("add-preferred-node-affinity") == "true":
        formed = {"key": labels.ACTIVE_TOPOLOGY, "operator": "In", "values": [str(topology)]}
        preferred = ensure(spec, *PREFERRED_AFFINITY[:-1]).setdefault(PREFERRED_AFFINITY[-1], [])
        preferred.append({"weight": 100, "preference": {"matchExpressions": [formed]}})
