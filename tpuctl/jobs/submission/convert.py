"""Turning a manifest for a static or hand-made slice into one for the queue, keeping all else."""

import json
from copy import deepcopy
from typing import Any

from tpuctl.jobs.linting import lint_slices
from tpuctl.manifests import Manifest, dig, format_path
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS, TPU_TOLERATION
from tpuctl.tpu.topology import PARTITION_SHAPES, Topology
from tpuctl.tpu.workloads import Path, PodGroup, pod_groups

_DROPPED_SELECTORS = (
    *lint_slices.STATIC_SELECTORS,
    labels.NODE_POOL,
    labels.SLICE_TOPOLOGY,
    labels.COMPUTE_CLASS,
)


class Editor:
    """A copy of a job, and a line for each change to it."""

    def __init__(self, job: Manifest) -> None:
        self.job = deepcopy(job)
        self.changes: list[str] = []

    def set(self, path: Path, value: Any) -> None:
        before = dig(self.job, *path)
        if before == value:
            return
        parent: Any = self.job
        for step in path[:-1]:
            parent = parent[step] if isinstance(step, int) else parent.setdefault(step, {})
        parent[path[-1]] = value
        was = "" if before is None else f"{json.dumps(before, default=str)} -> "
        self.changes.append(
            f"{'~' if was else '+'} {format_path(path)}: {was}{json.dumps(value, default=str)}"
        )

    def remove(self, path: Path) -> None:
        if (before := dig(self.job, *path)) is not None:
            self.changes.append(f"- {format_path(path)}: {json.dumps(before, default=str)}")
            del dig(self.job, *path[:-1])[path[-1]]


def undo_admission(editor: Editor) -> None:
    """For a job read back from a cluster: what controllers wrote into it would tie it to its earlier run."""
    job = editor.job
    if job["kind"] == "Job" and not dig(job, "spec", "manualSelector"):
        editor.remove(("spec", "selector"))
        for place in (("metadata",), ("spec", "template", "metadata")):
            for key in ("controller-uid", "job-name", labels.JOB_CONTROLLER_UID, labels.JOB_NAME):
                editor.remove((*place, "labels", key))
    if not dig(job, "metadata", "labels", labels.QUEUE_NAME):
        return
    for group in pod_groups(job):
        for part in ("annotations", "labels"):
            for key in list(dig(group.template, "metadata", part, default=())):
                # On pods without a slice, a placement rule is the author's own.
                if key.startswith(labels.KUEUE) and (group.topology or "/podset-" not in key):
                    editor.remove((*group.path, "metadata", part, key))
        for index, gate in reversed(list(enumerate(group.spec.get("schedulingGates", ())))):
            if str(dig(gate, "name")).startswith(labels.KUEUE):
                editor.remove((*group.path, "spec", "schedulingGates", index))
        if group.topology:
            editor.remove((*group.path, "spec", "nodeSelector", labels.ACTIVE_TOPOLOGY))


def convert(editor: Editor, topology: Topology) -> None:
    """Everything but the queue label."""
    job = editor.job
    for group in lint_slices.tpu_groups(job):
        for path in lint_slices.static_placements(job, group):
            editor.remove(path)
        for place in lint_slices.outer_metadata(job, group):
            editor.remove((*place, "annotations", labels.SLICE_TOPOLOGY))
        editor.set((*group.path, "metadata", "annotations", labels.SLICE_TOPOLOGY), str(topology))
        _select_nodes(editor, group, topology)
        count = lint_slices.count_path(job, group)
        editor.set(count, topology.hosts)
        if count[-1] == "parallelism":
            editor.set((*count[:-1], "completions"), topology.hosts)
    if job["kind"] == "RayJob":
        editor.set(("spec", "shutdownAfterJobFinishes"), True)


def _select_nodes(editor: Editor, group: PodGroup, topology: Topology) -> None:
    spec = (*group.path, "spec")
    selector = (*spec, "nodeSelector")
    moved = group.rules.pinned_value(labels.ACCELERATOR) != labels.TPU7X
    for key in (*_DROPPED_SELECTORS, *([labels.ACCELERATOR] if moved else [])):
        # Last first, so that the indexes still to come stay right.
        for path in reversed(list(lint_slices.demands(group, key))):
            editor.remove(path)
    _drop_empty_affinity(editor, group)
    if moved:
        editor.set((*selector, labels.ACCELERATOR), labels.TPU7X)
    # A demand for health means the new shape's own partitions.
    health = labels.partition_state(topology.partition)
    for key in (labels.partition_state(shape) for shape in PARTITION_SHAPES if shape != topology.partition):
        for path in list(lint_slices.demands(group, key)):
            if path[-1] == key:
                editor.set((*selector, health), dig(editor.job, *path))
                editor.remove(path)
            else:
                editor.set((*path, "key"), health)
    if group.rules.untolerated([lint_slices.TPU_TAINT]):
        editor.set((*spec, "tolerations"), [*group.rules.tolerations, dict(TPU_TOLERATION)])


def _drop_empty_affinity(editor: Editor, group: PodGroup) -> None:
    """A term with nothing left would match no node, where it now stands for any node."""
    if any(term.get("matchExpressions") == [] and not term.get("matchFields") for term in group.rules.terms):
        editor.remove((*group.path, "spec", *REQUIRED_TERMS[:-1]))
