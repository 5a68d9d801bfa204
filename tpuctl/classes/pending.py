"""Why a pod that has a class still has no node."""

import re
from collections.abc import Iterator

from tpuctl.classes import spec as specs
from tpuctl.classes.records import ComputeClass
from tpuctl.classes.schema import SCALE_UP_ANYWAY
from tpuctl.cluster.events import Event
from tpuctl.cluster.pods import Pod
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, Severity
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import Taint
from tpuctl.tpu.workloads import PodGroup

_GPU = labels.GPU_RESOURCE
_CORES = re.compile(r"\w+-(?:standard|highmem|highcpu)-([0-9]+)")
_AUTOSCALER_EVENTS: dict[str, tuple[Severity, str]] = {
    "TriggeredScaleUp": ("info", "A node is on its way."),
    "FailedScaleUp": ("warning", "GKE rests that rule for 5 minutes and tries the next."),
    "NotTriggerScaleUp": ("error", "The log cluster-autoscaler-visibility, in Cloud Logging, has the cause."),
}
_AUTOSCALER_IDS = {
    "ccc.not.found": "Create the class that the pod names.",
    "ccc.pod.incompatible": "No rule makes a node that fits the pod's requests and selectors: change either.",
    "ccc.autoprovisioning.disabled": "Turn on pool auto-creation in the class.",
    "pod.missing.placement.policy": "Give the rule a placement policy.",
    "pod.unusable.reservation": "Check the reservation's name, project, zone and machine shape.",
}


def unmet_requests(group: PodGroup, item: ComputeClass) -> Iterator[Finding]:
    """Judged only where every rule spells its accelerators out; a machine type or a pool may hide some."""
    rules = specs.rules_of(item.spec)
    for resource, block in ((labels.TPU_RESOURCE, "tpu"), (_GPU, "gpu")):
        wanted = _requested(group, resource)
        offers = [_offer(rule, block) for rule in rules]
        if not wanted or not offers or None in offers:
            continue
        if block == "gpu" and specs.when_unsatisfiable(item.spec) == SCALE_UP_ANYWAY:
            continue
        most = max(offer or 0 for offer in offers)
        if wanted > most:
            message = (
                f"The pod asks for {wanted} {resource}, and no rule of {item.name} gives more than {most}."
            )
            yield Finding("error", "class-too-small", message, "Ask for less, or add a rule that has enough.")
    yield from _too_few_cores(group, item)
    yield from _mixed_disks(group, rules)
    gpu_only = rules and all("gpu" in rule for rule in rules)
    if (
        gpu_only
        and not _requested(group, _GPU)
        and group.rules.untolerated([Taint(_GPU, "present", "NoSchedule")])
    ):
        message = f"Every node of {item.name} has the {_GPU} taint, which the pod does not tolerate."
        yield Finding("warning", "class-gpu-taint", message, "Request a GPU, or add the toleration.")


def _too_few_cores(group: PodGroup, item: ComputeClass) -> Iterator[Finding]:
    sizes = [_CORES.fullmatch(rule.get("machineType", "")) for rule in specs.rules_of(item.spec)]
    if sizes and all(sizes) and specs.when_unsatisfiable(item.spec) != SCALE_UP_ANYWAY:
        wanted, most = sum(map(quantity, _amounts(group, "cpu"))), max(int(size[1]) for size in sizes if size)
        if wanted >= most:  # the system keeps part of every node
            message = f"The pod asks for {wanted:g} CPUs; the largest machine has {most}, less the system's."
            yield Finding("error", "class-too-small", message, "Ask for less, or add a larger machine.")


def _mixed_disks(group: PodGroup, rules: list[Manifest]) -> Iterator[Finding]:
    families = set(map(specs.family_of, rules))
    claims = any("persistentVolumeClaim" in volume for volume in dig(group.spec, "volumes", default=[]))
    if claims and families & {"n4", "c4"} and families & {"n2", "c2"}:
        message = (
            "The class mixes Hyperdisk and Persistent Disk families: a fallback may not attach the volume."
        )
        yield Finding("warning", "class-mixed-disks", message, "Keep to families of one disk generation.")


def _offer(rule: Manifest, block: str) -> int | None:
    if block in rule:
        count: int | None = None if "gpuSharing" in rule[block] else rule[block].get("count")
        return count
    # Only the accelerator-optimized and TPU families come with accelerators built in.
    family = specs.family_of(rule)
    return None if not family or family.startswith(("a", "g", "ct", "tpu", "n1")) else 0


def _amounts(group: PodGroup, resource: str) -> list[str]:
    """A limit without a request counts as a request."""
    sections = (container.get("resources", {}) for container in dig(group.spec, "containers", default=[]))
    asked = (section.get("limits", {}) | section.get("requests", {}) for section in sections)
    return [str(amounts[resource]) for amounts in asked if resource in amounts]


def _requested(group: PodGroup, resource: str) -> int:
    return sum(int(amount) for amount in _amounts(group, resource) if amount.isdecimal() and len(amount) < 10)


def waiting_findings(pod: Pod, events: list[Event]) -> Iterator[Finding]:
    if gates := [gate.name for gate in pod.spec.scheduling_gates]:
        message = f"The scheduling gate {', '.join(gates)} holds it, so the autoscaler does not see it yet."
        yield Finding("warning", "pod-gated", message, "If Kueue holds it, see `tpuctl jobs why`.")
        return
    if problem := pod.problem:
        yield Finding("info", "pod-unschedulable", f"The scheduler says: {problem.message}", "")
    latest = next((event for event in reversed(events) if event.reason in _AUTOSCALER_EVENTS), None)
    if latest:
        severity, fix = _AUTOSCALER_EVENTS[latest.reason]
        known = (text for key, text in _AUTOSCALER_IDS.items() if f"no.scale.up.nap.{key}" in latest.message)
        yield Finding(severity, latest.reason, f"The autoscaler says: {latest.message}", next(known, fix))
    else:
        fix = "Give it a minute; then see the log cluster-autoscaler-visibility, in Cloud Logging."
        yield Finding("unknown", "pod-waiting", "No event shows what the autoscaler made of this pod.", fix)
