"""A ComputeClass from the command line: `--rule family=n4,spot` and the options beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpuctl.classes.schema import DO_NOT_SCALE_UP, SCALE_UP_ANYWAY
from tpuctl.classes.shapes import nearest
from tpuctl.classes.spec import CLUSTER_DEFAULT, chips_in, needs_policy
from tpuctl.clock import parse_duration
from tpuctl.errors import UsageError
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_HOST


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise UsageError(f"{text!r} is not a whole number.", fix="Write it in digits.")
    return int(text)


def _seconds(text: str) -> int:
    return round(parse_duration(text))


def _several(text: str) -> list[str]:
    return [part for part in text.split("+") if part]


_SHARING = "gpu.gpuSharing."
# Each key of a rule: the field it sets, and how its value is read. `reservation.` is the one named.
_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "family": ("machineFamily", str),
    "type": ("machineType", str),
    "min-cores": ("minCores", _whole),
    "min-memory-gb": ("minMemoryGb", _whole),
    "pod-family": ("podFamily", str),
    "pools": ("nodepools", _several),
    "gpu": ("gpu.type", str),
    "gpu-count": ("gpu.count", _whole),
    "driver": ("gpu.driverVersion", str),
    "mps": (_SHARING + "maxSharedClientsPerGPU", _whole),
    "time-sharing": (_SHARING + "maxSharedClientsPerGPU", _whole),
    "mig": (_SHARING + "gpuPartitionSize", str),
    "tpu": ("tpu.type", str),
    "topology": ("tpu.topology", str.lower),
    "tpu-count": ("tpu.count", _whole),
    "policy": ("placement.policyName", str),
    "reservation": ("reservation.name", str),
    "reservation-project": ("reservation.project", str),
    "block": ("reservation.reservationBlock.name", str),
    "sub-block": ("reservation.reservationBlock.reservationSubBlock.name", str),
    "zones": ("location.zones", _several),
    "max-run": ("maxRunDurationSeconds", _seconds),
    "recycle": ("flexStart.nodeRecycling.leadTimeSeconds", _seconds),
    "wait": ("capacityCheckWaitTimeSeconds", _seconds),
    "disk-gb": ("storage.bootDiskSize", _whole),
    "disk-type": ("storage.bootDiskType", str),
    "local-ssds": ("storage.localSSDCount", _whole),
    "score": ("priorityScore", _whole),
}
_WORDS: dict[str, tuple[str, Any]] = {
    "spot": ("spot", True),
    "on-demand": ("spot", False),
    "flex-start": ("flexStart.enabled", True),
    "any-reservation": ("reservations.affinity", "AnyThenFail"),
}
_NEEDS = {
    **dict.fromkeys(("gpu-count", "driver", "mps", "time-sharing", "mig"), "gpu"),
    **dict.fromkeys(("topology", "tpu-count"), "tpu"),
    **dict.fromkeys(("reservation-project", "block"), "reservation"),
    "sub-block": "block",
    "recycle": "flex-start",
}
_RIVALS = (("mps", "time-sharing"), ("spot", "on-demand"), ("reservation", "any-reservation"))
_STRATEGIES = {"mps": "MPS", "time-sharing": "TIME_SHARING"}


@dataclass(frozen=True)
class Options:
    """None leaves a setting at its default."""

    rules: tuple[str, ...] = ()
    auto_create: bool | None = None
    when_unsatisfiable: str | None = None
    active_migration: bool = False
    autopilot: bool = False
    consolidation_delay: str | None = None
    consolidation_threshold: int | None = None
    gpu_consolidation_threshold: int | None = None
    description: str | None = None


def build_class(name: str, options: Options) -> Manifest:
    rules = [parse_rule(text) for text in options.rules]
    is_default = name == CLUSTER_DEFAULT
    usual_auto_create = is_default or not all("nodepools" in rule for rule in rules)
    delay = options.consolidation_delay
    fields = {
        "description": options.description,
        "priorities": rules,
        "nodePoolAutoCreation.enabled": usual_auto_create
        if options.auto_create is None
        else options.auto_create,
        # Always written out: GKE changed its default in 1.33.
        "whenUnsatisfiable": options.when_unsatisfiable
        or (SCALE_UP_ANYWAY if is_default else DO_NOT_SCALE_UP),
        "activeMigration.optimizeRulePriority": options.active_migration or None,
        "autopilot.enabled": options.autopilot or None,
        "autoscalingPolicy.consolidationDelayMinutes": None if delay is None else _minutes(delay),
        "autoscalingPolicy.consolidationThreshold": options.consolidation_threshold,
        "autoscalingPolicy.gpuConsolidationThreshold": options.gpu_consolidation_threshold,
    }
    spec: Manifest = {}
    for field, value in fields.items():
        if value is not None:
            _put(spec, field, value)
    return COMPUTE_CLASS.manifest(name, spec=spec)


def _minutes(text: str) -> int:
    minutes, rest = divmod(parse_duration(f"{text}m" if text.isdecimal() else text), 60)
    if rest:
        raise UsageError(f"The consolidation delay {text} is not whole minutes.", fix="Write it like 10m.")
    return int(minutes)


def parse_rule(text: str) -> Manifest:
    given = _split(text)
    rule: Manifest = {}
    for key, value in given.items():
        if key in _WORDS:
            _put(rule, *_WORDS[key])
        else:
            _put(rule, _KEYS[key][0], _KEYS[key][1](value))
        if key in _STRATEGIES:
            _put(rule, _SHARING + "sharingStrategy", _STRATEGIES[key])
    if reservation := rule.pop("reservation", None):
        if zones := dig(rule.pop("location", None), "zones"):
            reservation["zones"] = zones
        rule["reservations"] = {"affinity": "Specific", "specific": [reservation]}
    if "gpu" in rule:
        rule["gpu"].setdefault("count", 1)
    if tpu := rule.get("tpu"):
        tpu.setdefault("count", 1 if chips_in(tpu.get("topology")) == 1 else CHIPS_PER_HOST)
    if needs_policy(rule):
        rule.setdefault("placement", {"policyName": policy_name(rule["tpu"]["topology"])})
    return rule


def policy_name(topology: str) -> str:
    return f"tpuctl-{labels.TPU7X}-static-{topology}"


def _split(text: str) -> dict[str, str]:
    def refuse(problem: str, fix: str) -> UsageError:
        return UsageError(f"In the rule {text!r}: {problem}.", fix=fix)

    given: dict[str, str] = {}
    for term in text.split(","):
        key, equals, value = (part.strip() for part in term.partition("="))
        if key not in _KEYS and key not in _WORDS:
            guess = nearest(key, [*_KEYS, *_WORDS])
            fix = f"Use {', '.join([*(f'{key}=' for key in _KEYS), *_WORDS])}. Join several values with +."
            raise refuse(f"unknown key {key!r}", f"Did you mean {guess}?" if guess else fix)
        if key in given:
            raise refuse(f"{key} appears twice", "Give each fallback its own --rule.")
        if key in _WORDS and equals:
            raise refuse(f"{key} takes no value", f"Write {key} alone, or leave it out.")
        if key in _KEYS and not value.strip("+"):
            raise refuse(f"{key} needs a value", f"Write {key}=VALUE.")
        given[key] = value
    for key in given:
        if _NEEDS.get(key, key) not in given:
            raise refuse(f"{key} needs {_NEEDS[key]}", f"Add {_NEEDS[key]} to the rule.")
    for one, other in _RIVALS:
        if one in given and other in given:
            raise refuse(f"{one} and {other} exclude each other", "Give each fallback its own --rule.")
    return given


def _put(target: Manifest, field: str, value: Any) -> None:
    *parents, last = field.split(".")
    for parent in parents:
        target = target.setdefault(parent, {})
    target[last] = value
