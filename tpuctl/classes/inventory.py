"""Listing and describing classes, with the nodes and workloads that depend on each."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from tpuctl.classes import spec as specs
from tpuctl.classes.consumers import Census, take_census
from tpuctl.classes.records import ComputeClass, Health, read_classes, require_class
from tpuctl.cluster.namespaces import Namespace
from tpuctl.concurrency import start
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
from tpuctl.reports import Finding
from tpuctl.tpu import labels

_OUTSIDE_RULES = {
    "ccc_scale_up_anyway": "scale-up-anyway",
    "ccc_no_rule_matching": "no-rule-matching",
    "ccc_deleted": "class-deleted",
}


class Rule(msgspec.Struct):
    index: int
    order: int
    summary: str
    score: int | None
    state: str | None
    nodes: int | None


class User(msgspec.Struct):
    kind: str
    namespace: str
    name: str
    pods: int


class ClassView(msgspec.Struct):
    """None stands for what the caller may not see."""

    name: str
    built_in: bool
    managed: bool
    description: str
    health: Health
    problems: list[Finding]
    rules: list[Rule]
    when_unsatisfiable: str
    if_all_fail: str
    auto_create_pools: bool
    active_migration: bool
    consolidation: dict[str, int | None]
    nodes: int | None
    fallback_nodes: int | None
    other_nodes: dict[str, int] | None
    utilization: dict[str, int]
    namespaces: list[str] | None
    workloads: list[User] | None


@dataclass(frozen=True)
class Inventory:
    classes: dict[str, ComputeClass]
    nodes: list[Object] | None
    namespaces: list[Namespace] | None
    census: Census

    def view(self, item: ComputeClass) -> ClassView:
        spec, placed = item.spec, self._nodes_by_rule(item.name)
        rules = rules_in_order(item, placed)
        policy = spec.get("autoscalingPolicy", {})
        others = Counter(placed)
        for rule in rules:
            del others[str(rule.index)]
        beyond = sum(rule.nodes or 0 for rule in rules if rule.order > 1) + others["scale-up-anyway"]
        return ClassView(
            name=item.name,
            built_in=item.built_in,
            managed=item.managed,
            description=spec.get("description", ""),
            health=item.health,
            problems=item.findings,
            rules=rules,
            when_unsatisfiable=specs.when_unsatisfiable(spec),
            if_all_fail=specs.last_resort(item.name, spec),
            auto_create_pools=specs.auto_creates(spec),
            active_migration=specs.migrates(spec),
            consolidation={
                "delay_minutes": policy.get("consolidationDelayMinutes"),
                "threshold": policy.get("consolidationThreshold"),
                "gpu_threshold": policy.get("gpuConsolidationThreshold"),
            },
            nodes=None if placed is None else placed.total(),
            fallback_nodes=None if placed is None else beyond,
            other_nodes=None if placed is None else dict(others),
            utilization={
                info.name: info.current_utilization_percentage
                for info in item.status.resource_info
                if info.current_utilization_percentage is not None
            },
            namespaces=None if self.namespaces is None else self._defaulting_to(item.name),
            workloads=None if self.census.unknown else self._users(item.name),
        )

    def _nodes_by_rule(self, name: str) -> Counter[str] | None:
        if self.nodes is None:
            return None
        marks = (
            node.metadata.annotations.get(labels.CLASS_RULE_INDEX, "not-evaluated")
            for node in self.nodes
            if node.metadata.labels.get(labels.COMPUTE_CLASS) == name
        )
        return Counter(_OUTSIDE_RULES.get(mark, mark) for mark in marks)

    def _defaulting_to(self, name: str) -> list[str]:
        return [namespace.name for namespace in self.namespaces or () if name in namespace.default_classes()]

    def _users(self, name: str) -> list[User]:
        return [User(*each.key, each.pods[name]) for each in self.census.consumers if name in each.classes]


def rules_in_order(item: ComputeClass, placed: Counter[str] | None = None) -> list[Rule]:
    rules = [
        Rule(
            index,
            order,
            specs.summarise(rule, item.spec),
            rule.get("priorityScore"),
            item.state_of_rule(index),
            None if placed is None else placed[str(index)],
        )
        for index, (order, rule) in enumerate(
            zip(specs.ranks(item.spec), specs.rules_of(item.spec), strict=True)
        )
    ]
    return sorted(rules, key=lambda rule: rule.order)


def read_nodes(kube: Kube, selector: str) -> list[Object] | None:
    return kube.list_if_allowed(resources.NODE, into=Object, labels=selector, metadata_only=True)


def read_inventory(kube: Kube) -> Inventory:
    nodes = start(read_nodes, kube, labels.COMPUTE_CLASS)
    namespaces = start(kube.list_if_allowed, resources.NAMESPACE, into=Namespace)
    census = start(take_census, kube, None)
    return Inventory(read_classes(kube), nodes.result(), namespaces.result(), census.result())


def list_classes(kube: Kube) -> list[ClassView]:
    inventory = read_inventory(kube)
    ordered = sorted(inventory.classes.values(), key=lambda item: (item.built_in, item.name))
    return [inventory.view(item) for item in ordered]


def describe_class(kube: Kube, name: str) -> ClassView:
    inventory = read_inventory(kube)
    return inventory.view(require_class(inventory.classes, name, kube))
