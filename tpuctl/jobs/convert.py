"""Turning a manifest for a static or hand-made slice into one for the queue, keeping all else."""

import json
from copy import deepcopy
from typing import Any

from tpuctl.documents import Manifest, dig, format_path
from tpuctl.jobs import lint_slices
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS, TPU_TOLERATION
from tpuctl.tpu.topology import PARTITION_SHAPES, Topology
from tpuctl.tpu.workloads import Path, PodGroup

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
    for shape in PARTITION_SHAPES:
        if shape != topology.partition and (state := group.rules.selector.get(labels.partition_state(shape))):
            editor.remove((*selector, labels.partition_state(shape)))
            editor.set((*selector, labels.partition_state(topology.partition)), state)
    if group.rules.untolerated([lint_slices.TPU_TAINT]):
        editor.set((*spec, "tolerations"), [*group.rules.tolerations, dict(TPU_TOLERATION)])


def _drop_empty_affinity(editor: Editor, group: PodGroup) -> None:
    """A term with nothing left would match no node, where it now stands for any node."""
    if any(term.get("matchExpressions") == [] and not term.get("matchFields") for term in group.rules.terms):
        editor.remove((*group.path, "spec", *REQUIRED_TERMS[:-1]))
