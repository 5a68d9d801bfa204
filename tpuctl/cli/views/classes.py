"""ComputeClasses, defaults and explanations as lines."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tpuctl.cli.layout import Cell, diff_lines, fields, finding_lines, table
from tpuctl.cli.terminal import Line
from tpuctl.reports import counted, listed

if TYPE_CHECKING:
    from tpuctl.classes.defaults import Defaults
    from tpuctl.classes.explain import Explanation
    from tpuctl.classes.inventory import ClassView, Rule
    from tpuctl.classes.plans import Plan

_HEALTH_STYLES = {"healthy": "green", "unhealthy": "bold red"}
_CONSOLIDATION = {
    "delay_minutes": "after {}m",
    "threshold": "below {}% use",
    "gpu_threshold": "GPUs below {}%",
}


def _known(count: int | None) -> Cell:
    return "unknown" if count is None else count


def class_table(views: list[ClassView], width: int | None) -> list[Line]:
    rows = [
        (
            view.name + " (built-in)" * view.built_in,
            (view.health, _HEALTH_STYLES.get(view.health, "")),
            len(view.rules),
            _known(view.nodes),
            _known(view.fallback_nodes),
            "unknown" if view.workloads is None else len(view.workloads),
            "unknown" if view.namespaces is None else listed(view.namespaces, 3) or None,
            view.rules[0].summary if view.rules else None,
        )
        for view in views
    ]
    return table(
        ("NAME", "HEALTH", "RULES", "NODES", "ON FALLBACK", "WORKLOADS", "DEFAULT OF?", "FIRST RULE?"),
        rows,
        width,
    )


def _rule_table(rules: list[Rule], width: int | None) -> list[Line]:
    columns: dict[str, list[Cell]] = {
        "TRY": [rule.order for rule in rules],
        "RULE": [rule.index for rule in rules],
        "SCORE": [rule.score for rule in rules],
        "MAKES": [rule.summary for rule in rules],
        "NODES": [rule.nodes for rule in rules],
        "STATE": [rule.state for rule in rules],
    }
    shown = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    return table(list(shown), zip(*shown.values(), strict=True), width) if rules else []


def _sections(*sections: list[Line]) -> list[Line]:
    lines: list[Line] = []
    for section in filter(None, sections):
        lines += ["", *section]
    return lines[1:]


def class_details(view: ClassView, width: int | None) -> list[Line]:
    nodes = [f"{view.nodes}", *([f"{view.fallback_nodes} on fallbacks"] if view.nodes else [])]
    nodes += [f"{count} {reason}" for reason, count in (view.other_nodes or {}).items()]
    settings = (
        _CONSOLIDATION[key].format(value) for key, value in view.consolidation.items() if value is not None
    )
    users = [
        f"{user.kind} {user.namespace}/{user.name} ({counted(user.pods, 'pod')})"
        for user in view.workloads or ()
    ]
    header = (
        ("Name", view.name + " (built into GKE)" * view.built_in),
        ("Description", view.description),
        ("Health", "not evaluated yet" if view.health == "unknown" else view.health),
        ("Pools", "created automatically" if view.auto_create_pools else "existing ones only"),
        ("If all rules fail", view.if_all_fail),
        ("Active migration", "on" if view.active_migration else "off"),
        ("Consolidation", ", ".join(settings)),
        ("Nodes", "unknown" if view.nodes is None else ", ".join(nodes)),
        (
            "Default of",
            "unknown" if view.namespaces is None else ", ".join(view.namespaces) or "no namespace",
        ),
        ("Utilization", ", ".join(f"{name} {percent}%" for name, percent in view.utilization.items())),
        ("Workloads", "unknown" if view.workloads is None else "\n".join(users) or "none"),
    )
    return _sections(
        fields(header, width), _rule_table(view.rules, width), finding_lines(view.problems, width)
    )


def default_lines(defaults: Defaults, width: int | None) -> list[Line]:
    header = (("GKE switch", defaults.cluster.switch), ("Cluster", defaults.cluster.summary))
    rows = [(row.namespace, row.all_pods, row.non_daemonset) for row in defaults.namespaces]
    namespaces = table(("NAMESPACE", "ALL PODS", "ALL BUT DAEMONSETS"), rows, width)
    return _sections(
        fields(header, width),
        namespaces if rows else ["No namespace has a default class."],
        finding_lines(defaults.findings, width),
    )


def explanation_lines(results: list[Explanation], width: int | None) -> list[Line]:
    sections = []
    for result in results:
        header = (
            (result.kind, f"{result.namespace}/{result.name}"),
            ("Template", result.template),
            ("Phase", result.phase),
            ("Node", result.node),
            ("Class", result.compute_class or result.source),
            ("Why", result.why),
            ("If all rules fail", result.if_all_fail),
        )
        sections += [
            fields(header, width),
            _rule_table(result.rules, width),
            finding_lines(result.findings, width),
        ]
    return _sections(*sections)


def question(plan: Plan) -> str:
    verbs = {"created": "create", "configured": "change", "deleted": "delete"}
    steps = ", then ".join(
        f"{verbs[change.action]} {change.kind} {change.name}" + f" ({change.detail})" * bool(change.detail)
        for change in plan.changes
        if change.action in verbs
    )
    return f"{steps[:1].upper()}{steps[1:]}?"


def preview(plan: Plan, width: int | None, *, new_objects: bool) -> list[Line]:
    diffs = [diff_lines(step.diff) for step in plan.steps if new_objects or step.change.action != "created"]
    return _sections(*diffs, finding_lines(plan.findings, width))
