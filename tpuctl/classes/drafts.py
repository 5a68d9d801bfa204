"""Classes to be applied, read or built and then checked, all offline."""

from collections import Counter
from typing import NamedTuple

import msgspec

from tpuctl.classes.authoring import Options, build_class
from tpuctl.classes.lint import class_problems, lint_document
from tpuctl.diffs import portable
from tpuctl.documents import Document, read_documents
from tpuctl.errors import UsageError
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest, format_path
from tpuctl.reports import Finding, has_errors, listed
from tpuctl.tpu import labels


class Drafts(NamedTuple):
    manifests: list[Manifest]
    """Empty if there is an error among the findings."""
    findings: list[Finding]


def draft_from_options(name: str | None, options: Options) -> Drafts:
    if not name or not options.rules:
        fix = "For example: tpuctl classes create batch --rule family=n4,spot --rule family=n4"
        raise UsageError("Give a name and at least one --rule, or -f FILE.", fix=fix)
    manifest = build_class(name, options)
    findings = [
        msgspec.structs.replace(problem.finding, field=format_path(problem.path))
        for problem in class_problems(manifest)
    ]
    return Drafts([] if has_errors(findings) else [as_ours(manifest)], findings)


def drafts_from_files(paths: list[str], name: str | None) -> Drafts:
    documents: list[Document] = []
    for path in paths:
        if not (found := read_documents(path)):
            raise UsageError(f"{path} holds no ComputeClass.", fix="Check the file.")
        documents += found
    for document in documents:
        if (kind := document.body.get("kind")) != COMPUTE_CLASS.kind:
            message = f"{document.source}, line {document.line_of()}: the kind is {kind!r}, not ComputeClass."
            raise UsageError(message, fix="Apply other kinds with kubectl, or `tpuctl submit -f`.")
    findings = [finding for document in documents for finding in lint_document(document)]
    if has_errors(findings):
        return Drafts([], findings)
    names = [document.body["metadata"]["name"] for document in documents]
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Class {twice[0]} is defined twice.", fix="Give each its own name.")
    if name and names != [name]:
        raise UsageError(f"The manifests define {listed(names)}, not just {name}.", fix="Leave the name out.")
    return Drafts([as_ours(document.body) for document in documents], findings)


def as_ours(manifest: Manifest) -> Manifest:
    clean = portable(manifest)
    clean["metadata"].pop("namespace", None)
    clean["metadata"]["labels"] = clean["metadata"].get("labels", {}) | labels.MANAGED_LABELS
    return clean
