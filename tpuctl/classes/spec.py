"""Reading a ComputeClass spec: its rules, their order, and each in plain words."""

import math
import re
from collections.abc import Iterator, Mapping

from tpuctl.classes.schema import DO_NOT_SCALE_UP, SCALE_UP_ANYWAY
from tpuctl.clock import format_duration
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

CLUSTER_DEFAULT = "default"
BUILT_IN = ("autopilot", "autopilot-spot", "autopilot-arm")
# Autopilot accepts these in a selector, though no object stands behind them.
WITHOUT_OBJECT = ("Balanced", "Scale-Out", "Performance", "Accelerator")
NAME_PATTERN = r"(?=.{1,63}$)[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*"


def rules_of(spec: Manifest) -> list[Manifest]:
    return list(dig(spec, "priorities", default=[]))


def auto_creates(spec: Manifest) -> bool:
    return bool(dig(spec, "nodePoolAutoCreation", "enabled"))


def migrates(spec: Manifest) -> bool:
    return bool(dig(spec, "activeMigration", "optimizeRulePriority"))


def when_unsatisfiable(spec: Manifest) -> str:
    return str(spec.get("whenUnsatisfiable", DO_NOT_SCALE_UP))


def last_resort(name: str, spec: Manifest) -> str:
    if when_unsatisfiable(spec) == SCALE_UP_ANYWAY:
        source = (
            "as the pod's selectors ask" if name == CLUSTER_DEFAULT else "from its pools, or a new E2 one"
        )
        return f"GKE adds a node outside the class's rules, {source}."
    return "Pods stay Pending until a rule can be met; a failed rule is tried again after 5 minutes."


def ranks(spec: Manifest) -> list[int]:
    """For each rule, the turn at which GKE tries it, from 1. Rules of equal score share a turn."""
    scores = [rule.get("priorityScore", -index) for index, rule in enumerate(rules_of(spec))]
    turns = {score: turn for turn, score in enumerate(sorted(set(scores), reverse=True), 1)}
    return [turns[score] for score in scores]


def family_of(rule: Manifest) -> str:
    return str(rule.get("machineFamily") or rule.get("machineType", "").partition("-")[0])


def zones_of(rule: Manifest, spec: Manifest) -> list[str]:
    """A rule's own location replaces the inherited one whole."""
    location = rule.get("location", dig(spec, "priorityDefaults", "location"))
    return [] if "nodepools" in rule else list(dig(location, "zones", default=[]))


def chips_in(topology: object) -> int | None:
    match = re.fullmatch(r"[1-9][0-9]{0,3}(?:x[1-9][0-9]{0,3}){1,2}", str(topology))
    return math.prod(map(int, match[0].split("x"))) if match else None


def needs_policy(rule: Manifest) -> bool:
    """Whether the rule makes TPU7x slices of several hosts."""
    tpu = rule.get("tpu", {})
    return bool(
        tpu.get("type") == labels.TPU7X and (chips_in(tpu.get("topology")) or 0) > tpu.get("count", 4)
    )


def could_have_made(rule: Manifest, node_labels: Mapping[str, str]) -> bool:
    """Whether a node fits a rule, as far as its labels show."""
    if "nodepools" in rule:
        return node_labels.get(labels.NODE_POOL) in rule["nodepools"]
    machine_type = node_labels.get(labels.INSTANCE_TYPE, "")
    demands = (
        (rule.get("machineFamily"), node_labels.get(labels.MACHINE_FAMILY, machine_type.partition("-")[0])),
        (rule.get("machineType"), machine_type),
        (dig(rule, "gpu", "type"), node_labels.get(labels.GPU_TYPE)),
        (dig(rule, "tpu", "type"), node_labels.get(labels.ACCELERATOR)),
        (rule.get("spot", False), node_labels.get(labels.SPOT) == "true"),
    )
    return all(wanted in (None, actual) for wanted, actual in demands)


def summarise(rule: Manifest, spec: Manifest) -> str:
    if "nodepools" in rule:
        return f"pool {', '.join(rule['nodepools'])}"
    zones = zones_of(rule, spec)
    parts = [*_hardware(rule), *_supply(rule), *([f"in {' '.join(zones)}"] if zones else [])]
    return ", ".join(parts)


def _hardware(rule: Manifest) -> Iterator[str]:
    if tpu := rule.get("tpu"):
        yield f"{tpu.get('type', 'TPU')} {tpu.get('topology', '')}".strip()
    if gpu := rule.get("gpu"):
        yield f"{gpu.get('count', 1)} x {gpu.get('type', 'GPU')}"
        sharing = gpu.get("gpuSharing", {})
        if "gpuPartitionSize" in sharing:
            yield f"MIG {sharing['gpuPartitionSize']}"
        if "sharingStrategy" in sharing:
            how = "MPS" if sharing["sharingStrategy"] == "MPS" else "time sharing"
            yield f"{how} by {sharing.get('maxSharedClientsPerGPU', '?')}"
    wording = {
        "machineType": "{}",
        "machineFamily": "family {}",
        "podFamily": "Autopilot {}",
        "minCores": "{}+ cores",
        "minMemoryGb": "{}+ GB",
    }
    yield from (text.format(rule[key]) for key, text in wording.items() if key in rule)


def _supply(rule: Manifest) -> Iterator[str]:
    affinity = dig(rule, "reservations", "affinity")
    if affinity == "Specific":
        for entry in dig(rule, "reservations", "specific", default=[]):
            block = entry.get("reservationBlock")
            steps = (entry.get("name"), dig(block, "name"), dig(block, "reservationSubBlock", "name"))
            yield f"reservation {'/'.join(step for step in steps if step)}"
    elif affinity in ("AnyBestEffort", "AnyThenFail"):
        yield "any reservation" + (", else on-demand" if affinity == "AnyBestEffort" else "")
    elif dig(rule, "flexStart", "enabled"):
        yield "flex-start"
    else:
        yield "Spot" if rule.get("spot") else "on-demand"
    if "maxRunDurationSeconds" in rule:
        yield f"for {format_duration(rule['maxRunDurationSeconds'])}"
    if policy := dig(rule, "placement", "policyName"):
        yield f"policy {policy}"
