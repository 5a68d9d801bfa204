"""Offline checks of ComputeClasses, and of the workloads and namespaces that choose one."""

import re
from collections.abc import Iterator

from tpuctl.classes.crd_rules import refusals
from tpuctl.classes.gke_rules import objections
from tpuctl.classes.schema import SPEC
from tpuctl.classes.selection import selection_problems, templates_in
from tpuctl.classes.shapes import Needed, Pairs, Text, check_shape
from tpuctl.classes.spec import BUILT_IN, NAME_PATTERN
from tpuctl.documents import Document
from tpuctl.errors import UsageError
from tpuctl.flaws import Flaw, located
from tpuctl.kube.resources import COMPUTE_CLASS, NAMESPACE
from tpuctl.manifests import Manifest, dig, find_placeholders
from tpuctl.reports import Finding
from tpuctl.tpu import labels

_SYSTEM_NAMESPACE = re.compile("kube-system|gke-managed-.*|(gke-)?gmp-system|gkebackup")
_FREE_TEXT = ("annotations", "description", "instanceMetadata", "args", "status")
_LABEL_PART = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_PART}"
_METADATA = {"name": Needed(Text()), "labels": Pairs(), "annotations": Pairs()}
_CLASS = {
    "apiVersion": Needed((COMPUTE_CLASS.api_version,)),
    "kind": Text(),
    "metadata": Needed(_METADATA),
    "spec": Needed(SPEC),
    "status": {},
}


def lint_document(document: Document) -> list[Finding]:
    return located(document, _problems(document))


def _problems(document: Document) -> list[Flaw]:
    manifest = document.body
    if manifest.get("kind") == COMPUTE_CLASS.kind:
        return class_problems(manifest)
    if manifest.get("kind") == NAMESPACE.kind:
        found = dig(manifest, "metadata", "labels")
        name = str(dig(manifest, "metadata", "name"))
        return list(namespace_problems(name, found)) if isinstance(found, dict) else []
    try:
        return [problem for group in templates_in(document) for problem in selection_problems(group)]
    except UsageError:
        return []  # The shape of a workload is not this linter's to judge.


def class_problems(manifest: Manifest) -> list[Flaw]:
    """In stages, since each stage trusts what the one before has checked."""
    if placeholders := list(_placeholders(manifest)):
        return placeholders
    problems = [
        problem
        for problem in check_shape(manifest, _CLASS)
        # What a cluster writes into an object is unknown to the model, and no mistake.
        if problem.severity == "error" or problem.path[0] not in ("metadata", "status")
    ]
    if any(problem.severity == "error" for problem in problems):
        return problems
    metadata, spec = manifest["metadata"], manifest["spec"]
    return [*_metadata_problems(metadata), *problems, *refusals(spec), *objections(metadata["name"], spec)]


def _placeholders(manifest: Manifest) -> Iterator[Flaw]:
    for path, text in find_placeholders(manifest, _FREE_TEXT):
        message = f"{text} is an unexpanded placeholder."
        yield Flaw(path, "placeholder", message, "Fill it in, for example with envsubst.")


def _metadata_problems(metadata: Manifest) -> Iterator[Flaw]:
    name, at = metadata["name"], ("metadata", "name")
    if not re.fullmatch(NAME_PATTERN, name):
        fix = "Use at most 63 lower-case letters, digits and hyphens: the name becomes a label value."
        yield Flaw(at, "class-name", f"{name!r} is not a valid name for a class.", fix)
    # A built-in class read back from a cluster is not a mistake.
    elif name.startswith(("gke", "autopilot")) and not (name in BUILT_IN and "uid" in metadata):
        yield Flaw(at, "class-name", "Names that start with gke or autopilot are GKE's.", "Rename it.")
    for field in ("labels", "annotations"):
        for key, value in metadata.get(field, {}).items():
            bad_value = field == "labels" and value and not re.fullmatch(_LABEL_PART, value, re.ASCII)
            if bad_value or not re.fullmatch(_LABEL_KEY, key, re.ASCII):
                fix = "Use at most 63 letters, digits, -, _ and . in a key's name and in a label's value."
                yield Flaw(("metadata", field, key), "class-field", f"Not valid among {field}: {key}.", fix)


def is_system_namespace(name: str) -> bool:
    return bool(_SYSTEM_NAMESPACE.fullmatch(name))


def namespace_problems(name: str, namespace_labels: Manifest) -> Iterator[Flaw]:
    at = ("metadata", "labels", labels.DEFAULT_CLASS)
    for_all = namespace_labels.get(labels.DEFAULT_CLASS)
    if for_all and is_system_namespace(name):
        message = (
            f"{name} is a system namespace: a default for all its pods takes GKE's agents off other nodes."
        )
        fix = f"Leave it alone, or use {labels.DEFAULT_CLASS_NON_DAEMONSET} (--skip-daemonsets)."
        yield Flaw(at, "default-system-namespace", message, fix)
    if for_all and namespace_labels.get(labels.DEFAULT_CLASS_NON_DAEMONSET, for_all) != for_all:
        message = f"The two default labels of {name} name different classes; GKE does not say which wins."
        yield Flaw(at, "default-ambiguous", message, "Keep one label.", "warning")
