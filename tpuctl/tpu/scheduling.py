"""Which nodes a pod may run on: selectors, required affinity and tolerations."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

REQUIRED_TERMS = (
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
)
TPU_TOLERATION = {"key": labels.TPU_RESOURCE, "operator": "Equal", "value": "present", "effect": "NoSchedule"}


class Taint(msgspec.Struct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class NodeRules(NamedTuple):
    """The parts of a pod spec that choose nodes."""

    selector: Mapping[str, str]
    terms: Sequence[Manifest]
    tolerations: Sequence[Manifest]

    @classmethod
    def of(cls, pod_spec: Manifest) -> "NodeRules":
        return cls(
            dig(pod_spec, "nodeSelector", default={}),
            dig(pod_spec, *REQUIRED_TERMS, default=[]),
            dig(pod_spec, "tolerations", default=[]),
        )

    @property
    def expressions(self) -> list[Manifest]:
        return [item for term in self.terms for item in dig(term, "matchExpressions", default=[])]

    @property
    def keys(self) -> set[str]:
        """Every node label that the selector or the required affinity mentions."""
        return {*self.selector, *(dig(item, "key", default="") for item in self.expressions)}

    def pinned_value(self, key: str) -> str | None:
        """The one value that the pod demands of a node label, if there is one."""
        demands = [
            item.get("values")
            for item in self.expressions
            if (item.get("key"), item.get("operator")) == (key, "In")
        ]
        return self.selector.get(key) or next(
            (values[0] for values in demands if values and len(values) == 1), None
        )

    def selects(self, node_labels: Mapping[str, str]) -> bool:
        if any(node_labels.get(key) != value for key, value in self.selector.items()):
            return False
        return not self.terms or any(
            all(expression_holds(item, node_labels) for item in dig(term, "matchExpressions", default=[]))
            for term in self.terms
        )

    def untolerated(self, taints: Sequence[Taint]) -> Taint | None:
        for taint in taints:
            if taint.effect != "PreferNoSchedule" and not any(
                _tolerates(item, taint) for item in self.tolerations
            ):
                return taint
        return None


def selector_holds(selector: Manifest, object_labels: Mapping[str, str]) -> bool:
    """A label selector. An empty one selects everything."""
    exact: Mapping[str, str] = dig(selector, "matchLabels", default={})
    return exact.items() <= object_labels.items() and all(
        expression_holds(item, object_labels) for item in dig(selector, "matchExpressions", default=[])
    )


def expression_holds(expression: Mapping[str, Any], object_labels: Mapping[str, str]) -> bool:
    """One entry of `matchExpressions`."""
    actual, values = object_labels.get(expression.get("key", "")), expression.get("values") or []
    match expression.get("operator"):
        case "In":
            return actual in values
        case "NotIn":
            return actual not in values
        case "Exists":
            return actual is not None
        case "DoesNotExist":
            return actual is None
        case "Gt" | "Lt" as operator if actual and values and f"{actual}{values[0]}".isdecimal():
            return int(actual) > int(values[0]) if operator == "Gt" else int(actual) < int(values[0])
    return False


def _tolerates(toleration: Manifest, taint: Taint) -> bool:
    if toleration.get("effect") not in (None, "", taint.effect):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint.key)
    return (toleration.get("key"), toleration.get("value", "")) == (taint.key, taint.value)
