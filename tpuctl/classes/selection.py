"""How a pod chooses a class, and what it may not select beside one."""

import copy
import re
from collections.abc import Iterator

from tpuctl.classes.shapes import Many, Pairs, Text, check_shape
from tpuctl.classes.spec import NAME_PATTERN, WITHOUT_OBJECT
from tpuctl.documents import Document
from tpuctl.errors import UsageError
from tpuctl.flaws import Flaw
from tpuctl.manifests import Manifest, dig, format_path
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS, NodeRules
from tpuctl.tpu.workloads import WORKLOAD_KINDS, Path, PodGroup, pod_templates

_PREFERRED_TERMS = ("affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
_EXPRESSIONS = Many({"key": Text(), "operator": Text(), "values": Many(Text())})
_SELECTION = {
    "nodeSelector": Pairs(),
    "tolerations": Many({}),
    "volumes": Many({}),
    "affinity": {
        "nodeAffinity": {
            REQUIRED_TERMS[2]: {REQUIRED_TERMS[3]: Many({"matchExpressions": _EXPRESSIONS})},
            _PREFERRED_TERMS[2]: Many({"preference": {"matchExpressions": _EXPRESSIONS}}),
        }
    },
    **dict.fromkeys(("containers", "initContainers"), Many({"resources": {"limits": {}, "requests": {}}})),
}


def own_class(rules: NodeRules) -> str | None:
    """The class a pod names. Where selector and affinity differ, the autoscaler believes the affinity."""
    by_affinity = rules._replace(selector={}).pinned_value(labels.COMPUTE_CLASS)
    return by_affinity or rules.selector.get(labels.COMPUTE_CLASS)


def conflicting_keys(rules: NodeRules) -> list[str]:
    """The labels for which GKE rejects a pod once it has a class."""
    return sorted(rules.keys & labels.CLASS_FIELD_OF_SELECTOR.keys())


def templates_in(document: Document) -> list[PodGroup]:
    """The pod templates of a user's manifest, checked as far as choosing a class reads them."""
    try:
        groups = pod_templates(document.body)
    except TypeError as error:
        message = f"{document.source}, line {document.line_of()}: a list of pod groups is not a list."
        raise UsageError(message, fix="Correct the manifest.") from error
    for group in groups:
        spec = dig(document.body, *group.path, "spec")
        for problem in check_shape(spec, _SELECTION, (*group.path, "spec")):
            if problem.severity == "error":
                place = f"{document.source}, line {document.line_of(problem.path)}"
                raise UsageError(f"{place}, {format_path(problem.path)}: {problem.message}", fix=problem.fix)
    return groups


def require_workload(documents: list[Document]) -> None:
    if not any(map(templates_in, documents)):
        raise UsageError("The file holds no workload.", fix=f"Give one of: {', '.join(WORKLOAD_KINDS)}.")


def selection_problems(group: PodGroup, inherited: str | None = None) -> Iterator[Flaw]:
    """`inherited` is the class that the namespace would write into the pod."""
    rules, at = group.rules, (*group.path, "spec")
    name = own_class(rules)
    yield from _ineffective(group, name, at)
    if not (name := name or inherited):
        return
    selector = (*at, "nodeSelector", labels.COMPUTE_CLASS)
    if name not in WITHOUT_OBJECT and not re.fullmatch(NAME_PATTERN, name):
        message = f"No ComputeClass can be named {name}."
        yield Flaw(selector, "class-name", message, "Name one that `tpuctl classes list` shows.")
    if rules.selector.get(labels.COMPUTE_CLASS, name) != name:
        message = f"The affinity asks for class {name} and the selector for another; no node has both."
        yield Flaw(selector, "class-selector-conflict", message, "Keep one of the two.")
    # Autopilot's older selector values are meant to be combined with these labels.
    for key in [] if name in WITHOUT_OBJECT else conflicting_keys(rules):
        where = ("nodeSelector", key) if key in rules.selector else REQUIRED_TERMS
        message = f"GKE rejects a pod that has a ComputeClass ({name}) and also selects {key}."
        fix = f"Remove it, and set {labels.CLASS_FIELD_OF_SELECTOR[key]} in the class."
        yield Flaw((*at, *where), "class-selector-conflict", message, fix)
    if group.topology_text is not None:
        message = f"No slicing node belongs to class {name}: a class makes static slices only."
        fix = "Run slice jobs without a class."
        yield Flaw(selector, "class-on-slice-job", message, fix, "warning")


def _ineffective(group: PodGroup, name: str | None, at: Path) -> Iterator[Flaw]:
    preferred = [
        expression
        for term in dig(group.spec, *_PREFERRED_TERMS, default=[])
        for expression in dig(term, "preference", "matchExpressions", default=[])
    ]
    if not name and any(
        expression.get("key") == labels.COMPUTE_CLASS and expression.get("operator") in ("In", "Exists")
        for expression in (*group.rules.expressions, *preferred)
    ):
        message = "This selects no ComputeClass: only a required affinity with In and one value does."
        fix = f"Use the nodeSelector {labels.COMPUTE_CLASS}, and put the fallbacks in the class."
        yield Flaw((*at, "affinity"), "class-not-selected", message, fix, "warning")


def with_class(documents: list[Document], name: str) -> list[Manifest]:
    """Every document, with each pod template selecting the class. Refuses what would then not run."""
    require_workload(documents)
    if not name:
        raise UsageError("The name of the class is empty.", fix="Name one that `tpuctl classes list` shows.")
    manifests = []
    for document in documents:
        manifest = copy.deepcopy(document.body)
        for group in templates_in(document):
            spec = dig(manifest, *group.path, "spec")
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | {labels.COMPUTE_CLASS: name}
        for group in pod_templates(manifest):
            for problem in selection_problems(group):
                place = f"{document.source}, line {document.line_of(problem.path)}"
                raise UsageError(f"{place}: {problem.message}", fix=problem.fix)
        manifests.append(manifest)
    return manifests
