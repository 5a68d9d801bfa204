"""Offline checks of jobs and their companion documents."""

from collections.abc import Iterator
from difflib import get_close_matches

from tpuctl.documents import Document
from tpuctl.flaws import Flaw, located
from tpuctl.jobs import names
from tpuctl.jobs.linting.lint_pods import label_flaws, structure_flaws
from tpuctl.jobs.linting.lint_slices import slice_flaws
from tpuctl.jobs.linting.lint_types import type_flaws, with_quotes_mended
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig, find_placeholders, format_path
from tpuctl.reports import Finding
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import JOB_KINDS, WORKLOAD_KINDS, pod_templates

_LINTED_KINDS = (*WORKLOAD_KINDS, resources.COMPUTE_CLASS.kind)
_API_VERSIONS = {kind: version for version, kind in resources.KNOWN if kind in _LINTED_KINDS}
# What a shell or a program reads later, and may well expand itself.
_PROGRAM_FIELDS = {"command", "args", "entrypoint", "rayStartParams", "runtimeEnvYAML", "data"}
_FREE_TEXT_FIELDS = {"value", "annotations", "stringData"}


def lint_document(document: Document) -> list[Finding]:
    if document.body.get("kind") == resources.COMPUTE_CLASS.kind:
        return []  # The class linter checks all of it, placeholders and metadata too.
    placeholders = list(_placeholders(document.body))
    # Whatever else is wrong with a placeholder's field goes away when it is filled in.
    unfilled = {flaw.path for flaw in placeholders if flaw.severity == "error"}
    flaws = placeholders + [flaw for flaw in _flaws(document.body) if flaw.path not in unfilled]
    return located(document, flaws)


def shape_flaws(manifest: Manifest) -> list[Flaw]:
    """What keeps a document from being read any further."""
    if flaws := type_flaws(manifest):
        return flaws
    name = (
        "metadata",
        "generateName"
        if dig(manifest, "metadata", "generateName") and dig(manifest, "metadata", "name") is None
        else "name",
    )
    return [
        Flaw(
            path,
            "field-missing",
            f"The document has no {format_path(path)}.",
            "Add it; check the indentation.",
        )
        for path in (("apiVersion",), ("kind",), name)
        if not dig(manifest, *path)
    ]


def _flaws(manifest: Manifest) -> Iterator[Flaw]:
    if flaws := shape_flaws(manifest):
        yield from flaws
        if shape_flaws(manifest := with_quotes_mended(manifest)):
            return
    kind, metadata = manifest["kind"], manifest["metadata"]
    yield from label_flaws(manifest, ())
    if metadata.get("namespace") and not names.is_dns_label(metadata["namespace"]):
        yield Flaw(
            ("metadata", "namespace"), "name-invalid", "This is not a namespace's name.", names.JOB_NAME_RULE
        )
    if kind not in JOB_KINDS:
        yield from _not_a_job(manifest)
        return
    if manifest["apiVersion"] != _API_VERSIONS[kind]:
        message = f"The slice webhook serves {kind} in {_API_VERSIONS[kind]} only."
        yield Flaw(("apiVersion",), "api-version", message, f"Write {_API_VERSIONS[kind]}.")
    yield from _name(manifest)
    yield from structure_flaws(manifest)
    yield from slice_flaws(manifest)


def _misspelt_kind(manifest: Manifest) -> Iterator[Flaw]:
    """Such a document would pass, since no linter takes it for its own."""
    written = manifest["kind"]
    # Another API may well have a kind with a like name.
    alike = get_close_matches(written.lower(), [kind.lower() for kind in _API_VERSIONS], n=1, cutoff=0.8)
    for kind, version in _API_VERSIONS.items():
        near = kind.lower() in alike and manifest["apiVersion"] == version
        if near or written.lower() in (kind.lower(), f"{kind.lower()}s"):
            yield Flaw(("kind",), "kind-unsupported", f"There is no kind {written}.", f"Write {kind}.")
            return
    if not (written.isascii() and written.isalnum()):
        yield Flaw(("kind",), "kind-unsupported", f"There is no kind {written}.", "Correct its spelling.")


def _not_a_job(manifest: Manifest) -> Iterator[Flaw]:
    if manifest["kind"] not in _LINTED_KINDS:
        yield from _misspelt_kind(manifest)
    for group in pod_templates(manifest):
        if group.topology_text and dig(manifest, "metadata", "labels", labels.QUEUE_NAME):
            message = f"The slice webhook does not serve a {manifest['kind']}, so no Slice is made for it."
            yield Flaw(("kind",), "kind-unsupported", message, f"Use one of: {', '.join(JOB_KINDS)}.")


def _name(job: Manifest) -> Iterator[Flaw]:
    field = "name" if "name" in job["metadata"] else "generateName"
    name = job["metadata"][field] + ("" if field == "name" else "xxxxx")
    if not (names.is_object_name(name) if job["kind"] == "Job" else names.is_job_name(name)):
        yield Flaw(("metadata", field), "name-invalid", f"{name!r} is not a job name.", names.JOB_NAME_RULE)
    if problem := names.length_problem(job | {"metadata": {"name": name}}):
        yield Flaw(("metadata", field), "name-too-long", *problem)


def _placeholders(manifest: Manifest) -> Iterator[Flaw]:
    fix = "Fill it in first, for example with envsubst."
    for path, text in find_placeholders(manifest, _PROGRAM_FIELDS):
        if _FREE_TEXT_FIELDS.isdisjoint(path[-2:]) or path[-1] == labels.SLICE_TOPOLOGY:
            yield Flaw(path, "placeholder", f"{text} was never expanded.", fix)
        elif text.startswith("${"):  # the other forms may be meant
            # Nothing is quoted, as this may be part of a secret.
            message = "This text holds a ${...}, which Kubernetes passes on as it is."
            yield Flaw(path, "placeholder", message, fix, "warning")
