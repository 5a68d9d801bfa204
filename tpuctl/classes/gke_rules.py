"""What the API server lets through, but GKE refuses or does not do as the author hoped."""

import re
from collections import Counter
from collections.abc import Iterator

from tpuctl.classes.schema import HYPERDISK, SCALE_UP_ANYWAY
from tpuctl.classes.shapes import nearest
from tpuctl.classes.spec import (
    CLUSTER_DEFAULT,
    auto_creates,
    chips_in,
    needs_policy,
    ranks,
    rules_of,
    when_unsatisfiable,
    zones_of,
)
from tpuctl.flaws import Flaw
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

CHIPS_PER_NODE = {
    **dict.fromkeys((labels.TPU7X, "tpu7"), (1, 4)),
    **dict.fromkeys(("tpu-v6e-slice", "tpu-v5-lite-podslice", "tpu-v5-lite-device"), (1, 4, 8)),
    **dict.fromkeys(("tpu-v5p-slice", "tpu-v4-podslice", "tpu-v4-lite-device"), (4,)),
    **dict.fromkeys(("tpu-v3-slice", "tpu-v3-device"), (4,)),
}
_MOST_EQUAL_SCORES = 3
_MOST_USEFUL_TURNS = 10
_MOST_MPS_CLIENTS = 48
_BUILT_IN_SSDS = re.compile("(a2-ultragpu|a3|a4|a4x)-.*|.*lssd")
_DROPPED_LABELS = ("cloud.google.com/", "kubernetes.io/", "gke.io/", "k8s.io/")


def objections(name: str, spec: Manifest) -> Iterator[Flaw]:
    found = [*_order(spec), *_pools(spec), *(_cluster_default(spec) if name == CLUSTER_DEFAULT else ())]
    turns = ranks(spec)
    for index, rule in enumerate(rules_of(spec)):
        has_fallback = turns[index] < max(turns)
        own = (*_tpu(rule, spec), *_reservation(rule, spec, has_fallback), *_nodes(rule, spec))
        found += (problem.under("priorities", index) for problem in own)
    return (problem.under("spec") for problem in found)


def _order(spec: Manifest) -> Iterator[Flaw]:
    scores = Counter(rule["priorityScore"] for rule in rules_of(spec) if "priorityScore" in rule)
    for score, count in scores.items():
        if count > _MOST_EQUAL_SCORES:
            message = f"{count} rules have the score {score}; GKE allows {_MOST_EQUAL_SCORES}."
            yield Flaw(("priorities",), "class-equal-scores", message, "Give some another score.")
    if max(ranks(spec), default=0) > _MOST_USEFUL_TURNS:
        message = "A failed rule rests for 5 minutes, so the first may wake before the last is ever tried."
        fix = f"Keep to about {_MOST_USEFUL_TURNS} rules."
        yield Flaw(("priorities",), "class-many-rules", message, fix, "warning")


def _pools(spec: Manifest) -> Iterator[Flaw]:
    if not auto_creates(spec) and any("nodepools" not in rule for rule in rules_of(spec)):
        message = (
            "Pool auto-creation is off, so only autoscaled pools with the class's label and taint serve it."
        )
        fix = "Set nodePoolAutoCreation.enabled, unless you make those pools yourself."
        yield Flaw(("nodePoolAutoCreation",), "class-no-auto-creation", message, fix, "info")
    for key in dig(spec, "nodePoolConfig", "nodeLabels", default={}):
        if key.startswith(_DROPPED_LABELS):
            at, message = ("nodePoolConfig", "nodeLabels", key), f"The autoscaler drops the label {key}."
            yield Flaw(at, "class-dropped-label", message, "Use a prefix of your own.", "warning")


def _cluster_default(spec: Manifest) -> Iterator[Flaw]:
    if not auto_creates(spec):
        message = "As the cluster's default, this turns pool auto-creation off for every pod without a class."
        fix = "Set nodePoolAutoCreation.enabled."
        yield Flaw(("nodePoolAutoCreation",), "default-no-auto-creation", message, fix, "warning")
    if when_unsatisfiable(spec) != SCALE_UP_ANYWAY:
        message = "As the cluster's default, this leaves pods Pending that select a family outside its rules."
        fix = f"Set whenUnsatisfiable: {SCALE_UP_ANYWAY}, unless you mean to enforce the rules."
        yield Flaw(("whenUnsatisfiable",), "default-leaves-pending", message, fix, "warning")


def _tpu(rule: Manifest, spec: Manifest) -> Iterator[Flaw]:
    if (tpu := rule.get("tpu")) is None:
        return
    if missing := [key for key in ("type", "count", "topology") if not tpu.get(key)]:
        message = f"The tpu block lacks {' and '.join(missing)}."
        yield Flaw(("tpu",), "class-tpu-incomplete", message, "Give type, count (chips a node) and topology.")
        return
    yield from _tpu_shape(tpu["type"], tpu["count"], tpu["topology"])
    if needs_policy(rule) and "placement" not in rule:
        message = f"A TPU7x slice of several hosts ({tpu['topology']}) needs a workload policy."
        fix = "Add placement.policyName; `tpuctl classes create` makes the policy if it is missing."
        yield Flaw(("tpu",), "class-tpu-policy", message, fix)
    if dig(rule, "reservations", "affinity") in ("AnyBestEffort", "AnyThenFail"):
        message = "TPU reservations work only with affinity Specific."
        yield Flaw(("reservations",), "class-tpu-reservation", message, "Name the reservation.")
    if tpu["type"] == labels.TPU7X and dig(rule, "storage", "bootDiskType") not in (None, HYPERDISK):
        message = f"TPU7x boots from {HYPERDISK} only."
        yield Flaw(("storage", "bootDiskType"), "class-tpu-disk", message, "Remove bootDiskType.")
    if when_unsatisfiable(spec) == SCALE_UP_ANYWAY and rule is rules_of(spec)[0]:
        message = f"{SCALE_UP_ANYWAY} finds no TPU for a pod that does not select an accelerator itself."
        yield Flaw(("tpu",), "class-tpu-fallback", message, "Add rules for each fallback instead.", "info")


def _tpu_shape(kind: str, count: int, topology: str) -> Iterator[Flaw]:
    counts, chips = CHIPS_PER_NODE.get(kind), chips_in(topology)
    if not counts:
        message = f"Unknown TPU type {kind}. GKE would call the class healthy and never scale it."
        guess = nearest(kind, CHIPS_PER_NODE)
        fix = f"Did you mean {guess}?" if guess else f"Known types: {', '.join(CHIPS_PER_NODE)}."
        yield Flaw(("tpu", "type"), "class-tpu-type", message, fix, "warning")
    if counts and count not in counts:
        message = f"count is the chips in one node, and no {kind} node has {count}."
        yield Flaw(("tpu", "count"), "class-tpu-shape", message, f"Use {' or '.join(map(str, counts))}.")
    elif not chips or chips % count:
        message = f"{topology} is not a topology that nodes of {count} chips can form."
        yield Flaw(("tpu", "topology"), "class-tpu-shape", message, "Write it like 2x2x2, or 2x4.")
    elif kind == labels.TPU7X and (topology.count("x") != 2 or (count == 1 and chips > 1)):
        message = "A TPU7x topology has three sizes, and all but 1x1x1 have 4 chips a node."
        yield Flaw(("tpu",), "class-tpu-shape", message, "Write it like count: 4, topology: 2x2x2.")


def _reservation(rule: Manifest, spec: Manifest, has_fallback: bool) -> Iterator[Flaw]:
    affinity, at = dig(rule, "reservations", "affinity"), ("reservations",)
    if affinity in (None, "None"):
        return
    if affinity == "Specific" and zones_of(rule, spec):
        message = "location.zones, the rule's own or inherited, clashes with a Specific reservation."
        yield Flaw(at, "class-reservation-zones", message, "Use specific[].zones instead.", "warning")
    if "tpu" in rule:
        return
    if auto_creates(spec) and not rule.keys() & {"machineType", "machineFamily"}:
        message = "GKE creates a pool on a reservation only if the rule names the machine."
        yield Flaw(at, "class-reservation-machine", message, "Add machineType or machineFamily.")
    if affinity == "AnyBestEffort" and has_fallback:
        message = "With no free reservation this rule buys on-demand nodes, before any later rule is tried."
        yield Flaw(at, "class-best-effort", message, "Use AnyThenFail or Specific to move on.", "warning")
    if _BUILT_IN_SSDS.fullmatch(rule.get("machineType", "")) and not dig(rule, "storage", "localSSDCount"):
        message = f"{rule['machineType']} has local SSDs; without their count it matches no reservation."
        yield Flaw(at, "class-reservation-ssds", message, "Set storage.localSSDCount.", "warning")


def _nodes(rule: Manifest, spec: Manifest) -> Iterator[Flaw]:
    shared = spec.get("nodePoolConfig", {})
    for field in ("nodeLabels", "taints"):
        if both := sorted(_keys(rule, field) & _keys(shared, field)):
            message = f"nodePoolConfig.{field} sets {', '.join(both)} too."
            yield Flaw((field,), "class-overlap", message, "Set each key in one place.")
    if dig(rule, "storage", "localSSDCount") and "machineType" not in rule:
        message = "Local SSDs need a machineType."
        yield Flaw(("storage",), "class-local-ssds", message, "Name the machine type.", "warning")
    sharing = dig(rule, "gpu", "gpuSharing", default={})
    clients = sharing.get("maxSharedClientsPerGPU", 0)
    if sharing.get("sharingStrategy") == "MPS" and clients > _MOST_MPS_CLIENTS:
        message = f"MPS serves at most {_MOST_MPS_CLIENTS} clients a card."
        yield Flaw(("gpu", "gpuSharing"), "class-gpu-sharing", message, "Lower the number.", "warning")
    if "sharingStrategy" in sharing and clients < 2:
        message, fix = "Nothing is shared among fewer than two clients.", "Set maxSharedClientsPerGPU."
        yield Flaw(("gpu", "gpuSharing"), "class-gpu-sharing", message, fix, "warning")


def _keys(parent: Manifest, field: str) -> set[str]:
    return {entry["key"] if isinstance(entry, dict) else entry for entry in parent.get(field, ())}
