"""What a pod asks of a node, and whether the node suits it."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cache

import msgspec

from tpuctl.kube import records
from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.objects import Obj, holds, labels_of
from tpuctl.tpu.scheduling import NodeRules, Taint, selector_holds

PREFERRED_AFFINITY = ("affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
_BINARY_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))

Amounts = Counter[str]
"""Resources in thousandths, so that sums stay exact."""


@cache
def _thousandths(quantity: str | float) -> int:
    return math.ceil(records.quantity(quantity) * 1000)


def amounts(quantities: Mapping[str, str | float] | None) -> Amounts:
    return Counter({name: _thousandths(value) for name, value in (quantities or {}).items()})


def quantity(resource: str, thousandths: int) -> str:
    whole, rest = divmod(thousandths, 1000)
    if rest:
        return f"{thousandths}m"
    if whole and resource in ("memory", "ephemeral-storage"):
        for suffix, size in _BINARY_UNITS:
            if whole % size == 0:
                return f"{whole // size}{suffix}"
    return str(whole)


def times(resources: Amounts, count: int) -> Amounts:
    return Counter({name: amount * count for name, amount in resources.items()})


def requests(spec: Obj) -> Amounts:
    """A limit without a request counts as a request."""
    sidecars = [c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always"]
    total: Amounts = Counter()
    for container in (*(spec.get("containers") or ()), *sidecars):
        resources = container.get("resources") or {}
        total += amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})
    return total


def is_schedulable(node: Obj) -> bool:
    return holds(node, "Ready") and not dig(node, "spec", "unschedulable")


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str] | None) -> bool:
    return all(labels.get(key) == value for key, value in (wanted or {}).items())


def preference(spec: Obj, node: Obj) -> int:
    return sum(
        term["weight"]
        for term in dig(spec, *PREFERRED_AFFINITY, default=())
        if selector_holds(term["preference"], labels_of(node))
    )


def exclusion(rules: NodeRules, node: Obj) -> str:
    """Why a pod may not run on the node, in Kueue's words; empty if it may."""
    if taint := rules.untolerated(msgspec.convert(dig(node, "spec", "taints", default=[]), list[Taint])):
        return f'taint "{taint}"'
    if rules.selects(labels_of(node)):
        return ""
    return "affinity" if has_labels(labels_of(node), rules.selector) else "nodeSelector"


def room(wanted: Amounts, node: Obj, used: Amounts) -> tuple[int, str]:
    """How many such pods still fit on the node, and the resource that limits them."""
    offered = dig(node, "status", "allocatable", default={})
    return min(
        (max(_thousandths(offered.get(resource, 0)) - used.get(resource, 0), 0) // amount, resource)
        for resource, amount in {**wanted, "pods": 1000}.items()
    )
