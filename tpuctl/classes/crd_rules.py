"""Combinations of fields that the API server refuses. Each check takes a spec of the right shape."""

import re
from collections.abc import Iterator

from tpuctl.classes.schema import HYPERDISK, RULE
from tpuctl.classes.spec import auto_creates, family_of, rules_of
from tpuctl.flaws import Flaw
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu.workloads import Path

Refusal = tuple[Path, str, str]
"""A field, what is wrong, and the fix."""

_BESIDE_POOLS = {"nodepools", "priorityScore", "allocationStrategy"}
_SHUTDOWN = ("nodeSystemConfig", "kubeletConfig", "shutdownGracePeriodSeconds")
_CONGESTION = ("nodeSystemConfig", "linuxNodeConfig", "sysctls", "net.ipv4.tcp_congestion_control")
_MINIMUM = ("minimumCapacity", "targetNodeCount")
_RESERVED_METADATA = re.compile(
    "cluster-(location|name|uid)|(containerd-)?configure-sh|enable-os-login|instance-template|kube-env"
    "|gci-(ensure-gke-docker|metrics-enabled|update-strategy)|startup-script|windows-startup-script-ps1"
    "|user-data|disable-address-manager|(common|k8s-node-setup|install-ssh|user-profile)-psm1"
)
# By technology: the families allowed, the machine types allowed, and the one GPU of a family.
_CONFIDENTIAL = {
    "SEV": (
        ("n2d", "c2d", "c3d", "c4d"),
        "(n2d|c2d|c3d|c4d)(-.*)?|g4(-standard-48)?",
        {"g4": "rtx-pro-6000"},
    ),
    "SEV_SNP": (("n2d",), "n2d(-.*)?", {}),
    "TDX": (
        ("c3", "c4", "a3", "a4"),
        "c[34]-standard-.*|a3-highgpu-1g|a4-highgpu-8g",
        {"c3": "h100-80gb", "c4": "h100-80gb", "a3": "h100-80gb", "a4": "b200"},
    ),
}


def refusals(spec: Manifest) -> Iterator[Flaw]:
    found = [
        *_whole_class(spec),
        *_autopilot(spec),
        *_confidential(spec),
        *_under(("nodePoolConfig",), _pool_config(spec.get("nodePoolConfig", {}))),
        *_under(("priorityDefaults",), _node_system(spec.get("priorityDefaults", {}))),
    ]
    for index, rule in enumerate(rules_of(spec)):
        for check in (_machine, _supply, _storage, _node_system, _metadata):
            found += _under(("priorities", index), check(rule))
    return (Flaw(("spec", *path), "class-refused", message, fix) for path, message, fix in found)


def _under(parent: Path, found: Iterator[Refusal]) -> Iterator[Refusal]:
    return (((*parent, *path), message, fix) for path, message, fix in found)


def _whole_class(spec: Manifest) -> Iterator[Refusal]:
    rules = rules_of(spec)
    scored = ["priorityScore" in rule for rule in rules]
    if any(scored) and not all(scored):
        message = "Some rules have a priorityScore and this one does not."
        yield ("priorities", scored.index(False)), message, "Score every rule, or none."
    if dig(spec, *_MINIMUM) is not None and not all(map(_has_exact_size, rules)):
        yield _inexact_minimum("every rule")
    if dig(spec, "priorityDefaults", *_SHUTDOWN) is not None and not all(rule.get("spot") for rule in rules):
        message = "A shutdown grace period for all rules needs every rule to be Spot."
        yield ("priorityDefaults", *_SHUTDOWN), message, "Move it into the Spot rules."
    if dig(spec, "nodePoolConfig", "workloadType") == "HIGH_THROUGHPUT" and "nodePoolGroup" not in spec:
        yield ("nodePoolConfig", "workloadType"), "HIGH_THROUGHPUT needs a group.", "Add nodePoolGroup.name."


def _has_exact_size(rule: Manifest) -> bool:
    return bool(rule.keys() & {"machineType", "gpu", "tpu"}) or (
        dig(rule, "reservations", "affinity") == "Specific"
    )


def _inexact_minimum(where: str) -> Refusal:
    fix = f"Give {where} a machineType, gpu, tpu or Specific reservation."
    return _MINIMUM, "A minimum node count needs nodes of a known size.", fix


def _autopilot(spec: Manifest) -> Iterator[Refusal]:
    rules = [(("priorities", index), rule) for index, rule in enumerate(rules_of(spec))]
    if not dig(spec, "autopilot", "enabled"):
        for at, rule in rules:
            if "podFamily" in rule:
                yield (*at, "podFamily"), "podFamily is for Autopilot only.", "Set autopilot.enabled."
        return
    if not auto_creates(spec):
        yield ("autopilot",), "Autopilot needs pool auto-creation.", "Set nodePoolAutoCreation.enabled."
    allowed: dict[Path, object] = {
        ("nodePoolConfig", "imageType"): "cos_containerd",
        ("nodePoolConfig", "loggingConfig", "loggingVariantConfig", "variant"): "DEFAULT",
        ("priorityDefaults", *_CONGESTION): None,
        **{(*at, *field): None for at, _ in rules for field in (("nodepools",), _CONGESTION)},
    }
    for path, value in allowed.items():
        if dig(spec, *path) not in (None, value):
            yield path, f"An Autopilot class cannot set this {path[-1]}.", "Remove it."


def _confidential(spec: Manifest) -> Iterator[Refusal]:
    field = ("nodePoolConfig", "confidentialNodeType")
    technology, rules = dig(spec, *field), rules_of(spec)
    if not technology:
        return
    for index, rule in enumerate(rules):
        if not _can_be_confidential(rule, technology):
            fix = "Name a machine family or type, and any GPU, that supports it."
            yield ("priorities", index), f"This rule cannot make {technology} confidential nodes.", fix
    zoned = dig(spec, "priorityDefaults", "location", "zones") or all(
        dig(rule, "location", "zones") for rule in rules
    )
    if any("gpu" in rule for rule in rules) and not zoned:
        yield field, "Confidential GPU nodes need zones.", "Set priorityDefaults.location.zones."


def _can_be_confidential(rule: Manifest, technology: str) -> bool:
    if technology not in _CONFIDENTIAL:
        return bool(rule.keys() & {"machineFamily", "machineType"})
    families, types, gpus = _CONFIDENTIAL[technology]
    only_gpu = gpus.get(family_of(rule))
    return bool(
        rule.get("machineFamily") in families or re.fullmatch(types, rule.get("machineType", ""))
    ) and (not only_gpu or dig(rule, "gpu", "type") in (None, f"nvidia-{only_gpu}"))


def _pool_config(config: Manifest) -> Iterator[Refusal]:
    if (config.get("imageType") == "custom_containerd") != ("customImageConfig" in config):
        message = "imageType custom_containerd and customImageConfig go together."
        yield ("imageType",), message, "Set both, or neither."
    yield from _seconds_within(config, ("nodeDrainConfig", "graceTerminationDuration"), 0, 86400)
    yield from _seconds_within(config, ("nodeDrainConfig", "pdbTimeoutDuration"), 0, 7 * 86400)
    yield from _metadata(config)


def _seconds_within(parent: Manifest, path: Path, least: int, most: int) -> Iterator[Refusal]:
    text = dig(parent, *path)
    if text and not least <= float(text[:-1]) <= most:
        yield path, f"{text} is out of range.", f"Give {least}s to {most}s."


def _metadata(parent: Manifest) -> Iterator[Refusal]:
    for key, value in parent.get("instanceMetadata", {}).items():
        at = ("instanceMetadata", key)
        if _RESERVED_METADATA.fullmatch(key):
            yield at, f"GKE keeps the metadata key {key} for itself.", "Use another key."
        elif not re.fullmatch(r"[\w-]{1,127}", key, re.ASCII):
            yield at, "This is not a metadata key.", "Use up to 127 letters, digits, - and _."
        if len(value) > 32768:
            yield at, "A metadata value holds at most 32,768 characters.", "Shorten it."


def _machine(rule: Manifest) -> Iterator[Refusal]:
    if not rule:
        yield (), "A rule cannot be empty.", "Give it a field, such as machineFamily."
    if "nodepools" in rule and (others := sorted(rule.keys() & RULE.keys() - _BESIDE_POOLS)):
        message = f"A rule that names pools cannot also set {', '.join(others)}."
        yield ("nodepools",), message, "Make two rules of it."
    for key in ("machineFamily", "minCores", "minMemoryGb"):
        if key in rule and "machineType" in rule:
            yield (key,), f"A machineType leaves no room for {key}.", "Keep one of the two."
    if rule.get("machineFamily") == "ek" or rule.get("machineType", "").startswith("ek"):
        yield (), "The ek machine family cannot be requested.", "Choose another family."
    if "gpuDirect" in rule and "acceleratorNetworkProfile" not in rule:
        yield ("gpuDirect",), "gpuDirect needs a network profile.", "Add acceleratorNetworkProfile."
    linked = rule.get("machineFamily") == "a4x" or dig(rule, "gpu", "type") == "nvidia-gb200"
    if dig(rule, "gpu", "topology") is not None and not (linked and "placement" in rule):
        message = "A GPU topology needs family a4x or GPU nvidia-gb200, and a placement policy."
        yield ("gpu", "topology"), message, "Add those, or remove the topology."
    if dig(rule, *_MINIMUM) is not None and not _has_exact_size(rule):
        yield _inexact_minimum("the rule")


def _supply(rule: Manifest) -> Iterator[Refusal]:
    flex_start = dig(rule, "flexStart", "enabled")
    if flex_start and rule.get("spot"):
        yield ("spot",), "A rule cannot be both Spot and flex-start.", "Make two rules of it."
    if "capacityCheckWaitTimeSeconds" in rule and not (flex_start or "tpu" in rule):
        message = "Only TPU and flex-start rules can wait for capacity."
        yield ("capacityCheckWaitTimeSeconds",), message, "Remove it."
    if dig(rule, *_SHUTDOWN) is not None and not rule.get("spot"):
        yield _SHUTDOWN, "A shutdown grace period is for Spot rules only.", "Remove it, or set spot: true."
    if (dig(rule, "reservations", "affinity") == "Specific") != bool(dig(rule, "reservations", "specific")):
        message = "Affinity Specific and a list of specific reservations go together."
        yield ("reservations",), message, "Set both, or neither."


def _storage(rule: Manifest) -> Iterator[Refusal]:
    storage = rule.get("storage", {})
    if "bootDiskStoragePools" in storage and storage.get("bootDiskType", HYPERDISK) != HYPERDISK:
        yield ("storage", "bootDiskType"), f"Storage pools hold {HYPERDISK} only.", f"Use {HYPERDISK}."
    tuned = storage.keys() & {"bootDiskProvisionedIops", "bootDiskProvisionedThroughput"}
    if tuned and (len(tuned) == 1 or storage.get("bootDiskType") != HYPERDISK):
        message = f"Provisioned IOPS and throughput go together, on bootDiskType {HYPERDISK}."
        yield ("storage", min(tuned)), message, "Set all three."


def _node_system(parent: Manifest) -> Iterator[Refusal]:
    at = ("nodeSystemConfig", "kubeletConfig")
    kubelet = dig(parent, *at, default={})
    low = kubelet.get("imageGcLowThresholdPercent", 80)
    if kubelet.get("imageGcHighThresholdPercent", 100) <= low:
        message = f"The high threshold must be above the low one, which is {low}."
        yield (*at, "imageGcHighThresholdPercent"), message, "Raise it, or lower the other."
    critical = "shutdownGracePeriodCriticalPodsSeconds"
    if kubelet.get(critical, -1) > kubelet.get(_SHUTDOWN[-1], -1):
        message = "The grace period of critical pods is a part of the whole grace period."
        yield (*at, critical), message, f"Set {_SHUTDOWN[-1]} to at least as much."
    yield from _seconds_within(parent, (*at, "containerLogMonitorInterval"), 3, 300)
    swap = ("nodeSystemConfig", "linuxNodeConfig", "swapConfig")
    profiles = ("bootDiskProfile", "ephemeralLocalSsdProfile", "dedicatedLocalSsdProfile")
    sizes = ("swapSizeGib", "swapSizePercent")
    for path, rivals in ((swap, profiles), *(((*swap, profile), sizes) for profile in profiles[:2])):
        if len(given := [key for key in rivals if key in dig(parent, *path, default={})]) > 1:
            yield path, f"{' and '.join(given)} exclude each other.", "Keep one."
