"""The manifests of `submit -f`: read, converted if asked, and linted."""

from dataclasses import dataclass, field, replace

from tpuctl.diffs import portable
from tpuctl.documents import Document, read_documents
from tpuctl.errors import UsageError
from tpuctl.jobs.linting.lint import lint_document, shape_flaws
from tpuctl.jobs.linting.lint_slices import is_hand_made, tpu_groups
from tpuctl.jobs.submission.convert import Editor, convert, undo_admission
from tpuctl.jobs.submission.request import DEFAULT_QUEUE
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, listed
from tpuctl.tpu import labels
from tpuctl.tpu.topology import Topology
from tpuctl.tpu.workloads import JOB_KINDS

_QUEUE = ("metadata", "labels", labels.QUEUE_NAME)


@dataclass(frozen=True)
class FileRequest:
    paths: list[str]
    topology: Topology | None = None
    queue: str | None = None
    """Replaces the file's own."""
    default_queue: str | None = None
    priority: str | None = None
    namespace: str | None = None


@dataclass
class Prepared:
    manifests: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    queueless: list[Manifest] = field(default_factory=list)
    """Jobs whose queue label is only a default."""
    well_formed: bool = True


def prepare_files(request: FileRequest) -> Prepared:
    prepared = Prepared()
    for document in (document for path in request.paths for document in read_documents(path)):
        if shape_flaws(document.body):
            prepared.well_formed = False
        else:
            _place(document, request.namespace)
            is_job, body = document.body["kind"] in JOB_KINDS, document.body
            document = replace(document, body=_edit(body, request, prepared) if is_job else portable(body))
        prepared.manifests.append(document.body)
        prepared.findings += lint_document(document)
    if prepared.well_formed:
        _require_jobs(prepared.manifests, request)
    return prepared


def _place(document: Document, namespace: str | None) -> None:
    metadata = document.body["metadata"]
    if namespace and (own := metadata.get("namespace") or namespace) != namespace:
        line = document.line_of(("metadata", "namespace"))
        message = f"{document.source}, line {line} names namespace {own}, not {namespace}."
        raise UsageError(message, fix="Leave out -n, or change the file.")
    known = resources.KNOWN.get((document.body["apiVersion"], document.body["kind"]))
    if namespace and known and known.namespaced:
        metadata["namespace"] = namespace


def _edit(job: Manifest, request: FileRequest, prepared: Prepared) -> Manifest:
    editor, uses_tpus = Editor(portable(job)), bool(tpu_groups(job))
    if "uid" in job["metadata"]:
        undo_admission(editor)
    converting = request.topology if uses_tpus else None
    if converting:
        convert(editor, converting)
    if request.queue:
        editor.set(_QUEUE, request.queue)
    elif not dig(job, *_QUEUE) and (
        converting or (request.default_queue and uses_tpus and not is_hand_made(job))
    ):
        editor.set(_QUEUE, request.default_queue or DEFAULT_QUEUE)
        prepared.queueless += [] if request.default_queue else [editor.job]
    if request.priority:
        editor.set(("metadata", "labels", labels.PRIORITY_CLASS), request.priority)
    if editor.changes:
        name = job["metadata"].get("name") or job["metadata"]["generateName"]
        prepared.changes += [f"Changes to {job['kind']} {name}:", *(f"  {line}" for line in editor.changes)]
    return editor.job


def _require_jobs(manifests: list[Manifest], request: FileRequest) -> None:
    jobs = [item for item in manifests if item["kind"] in JOB_KINDS]
    if not jobs:
        raise UsageError(
            f"There is no job in {listed(request.paths)}.", fix=f"Give one of: {', '.join(JOB_KINDS)}."
        )
    if request.topology and not any(map(tpu_groups, jobs)):
        fix = f"Give a container a limit of {labels.TPU_RESOURCE}, or leave out --topology."
        raise UsageError("No pod in the file uses TPUs, so there is nothing to convert.", fix=fix)
    seen = set()
    for item in manifests:
        key = (
            item["kind"],
            item["metadata"].get("name") or item["metadata"]["generateName"],
            item["metadata"].get("namespace"),
        )
        if key in seen:
            raise UsageError(f"{key[0]} {key[1]} is given twice.", fix="Remove or rename one.")
        seen.add(key)
