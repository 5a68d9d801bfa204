"""Which class a pod gets and why, what GKE then tries, and why the pod waits."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import msgspec

from tpuctl.classes import spec as specs
from tpuctl.classes.defaults import ClusterDefault, classes_if_allowed, cluster_default
from tpuctl.classes.inventory import Rule, rules_in_order
from tpuctl.classes.lint import class_problems
from tpuctl.classes.pending import unmet_requests, waiting_findings
from tpuctl.classes.records import ComputeClass
from tpuctl.classes.selection import own_class, require_workload, selection_problems, templates_in
from tpuctl.cluster.events import read_events
from tpuctl.cluster.namespaces import Namespace, read_namespace
from tpuctl.cluster.pods import Pod
from tpuctl.documents import Document
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig, format_path
from tpuctl.reports import Finding
from tpuctl.session import Session
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import PodGroup, pod_templates

Source = Literal["own", "namespace", "cluster", "none", "unknown"]


class Explanation(msgspec.Struct):
    kind: str
    namespace: str
    name: str
    template: str | None
    compute_class: str | None
    source: Source
    why: str
    rules: list[Rule] = msgspec.field(default_factory=list)
    if_all_fail: str | None = None
    phase: str | None = None
    node: str | None = None
    findings: list[Finding] = msgspec.field(default_factory=list)


class _World:
    """Classes and namespaces as a file defines them. The cluster is asked only for the rest."""

    def __init__(self, session: Session, documents: list[Document]) -> None:
        self._session = session
        self._defined: dict[str, ComputeClass] = {}
        self._namespaces: dict[str, Namespace | None] = {}
        for document in documents:
            body, place = document.body, f"{document.source}, line {document.line_of()}"
            if body.get("kind") == resources.COMPUTE_CLASS.kind:
                for problem in class_problems(body):
                    if problem.severity == "error":
                        message = f"{place}, {format_path(problem.path)}: {problem.message}"
                        raise UsageError(message, fix=problem.fix)
            try:
                if body.get("kind") == resources.COMPUTE_CLASS.kind:
                    self._defined[body["metadata"]["name"]] = msgspec.convert(body, ComputeClass)
                elif body.get("kind") == resources.NAMESPACE.kind:
                    namespace = msgspec.convert(body, Namespace)
                    self._namespaces[namespace.name] = namespace
            except msgspec.ValidationError as error:
                raise UsageError(f"{place}: {error}.", fix="Correct the manifest.") from error

    @cached_property
    def live_classes(self) -> dict[str, ComputeClass] | None:
        return classes_if_allowed(self._session.kube)

    def find_class(self, name: str) -> ComputeClass | None:
        return self._defined.get(name) or (self.live_classes or {}).get(name)

    def namespace(self, name: str) -> Namespace | None:
        if name not in self._namespaces:
            self._namespaces[name] = read_namespace(self._session.kube, name)
        return self._namespaces[name]

    @cached_property
    def cluster_default(self) -> ClusterDefault | None:
        """None if there is no class of that name, whatever the switch says."""
        if self.find_class(specs.CLUSTER_DEFAULT):
            return cluster_default(self._session, True)
        return cluster_default(self._session, None) if self.live_classes is None else None


def explain_pod(session: Session, name: str) -> Explanation:
    kube, namespace = session.kube, session.namespace
    manifest = kube.get(resources.POD, name.removeprefix("pod/"), namespace, into=Manifest)
    pod, world = msgspec.convert(manifest, Pod), _World(session, [])
    [group] = pod_templates(manifest)
    daemon = any(owner.kind == resources.DAEMON_SET.kind for owner in pod.metadata.owner_references)
    found = world.namespace(namespace)
    defaults = found.default_classes(daemon_set=daemon) if found else []
    own = own_class(group.rules)
    if own and own in defaults:
        choice: _Choice = (own, "namespace", f"It selects {own}, the default of namespace {namespace}.")
    else:
        choice = _own(own) if own else _from_cluster(world)
    result = Explanation("Pod", namespace, pod.name, None, *choice, phase=pod.status.phase or None)
    result.node = pod.spec.node_name or None
    if defaults and not own:
        message = f"It lacks the selector of the namespace's default, {defaults[0]}: only new pods get that."
        result.findings.append(Finding("info", "default-new-pods", message, "Recreate the pod to move it."))
    _add_class(result, group, world)
    if not pod.spec.node_name and not pod.finished:
        result.findings += waiting_findings(pod, read_events(kube, namespace, uid=pod.metadata.uid) or [])
    return result


def explain_documents(session: Session, documents: list[Document]) -> list[Explanation]:
    require_workload(documents)
    return list(_explain_templates(session, documents))


def _explain_templates(session: Session, documents: list[Document]) -> Iterator[Explanation]:
    world = _World(session, documents)
    for document in documents:
        groups, metadata = templates_in(document), document.body.get("metadata")
        for group in groups:
            kind, name = (
                document.body["kind"],
                dig(metadata, "name") or dig(metadata, "generateName", default=""),
            )
            namespace = str(dig(metadata, "namespace") or session.namespace)
            own = own_class(group.rules)
            choice = _own(own) if own else _inherited(world, namespace, kind == resources.DAEMON_SET.kind)
            result = Explanation(kind, namespace, str(name), group.name if len(groups) > 1 else None, *choice)
            _add_class(result, group, world)
            yield result


_Choice = tuple[str | None, Source, str]


def _own(name: str) -> _Choice:
    return name, "own", f"It selects {labels.COMPUTE_CLASS}={name} itself."


def _inherited(world: _World, namespace: str, daemon_set: bool) -> _Choice:
    found = world.namespace(namespace)
    if found is None:
        return None, "unknown", f"It selects no class, and you may not read namespace {namespace}."
    match found.default_classes(daemon_set=daemon_set):
        case [name]:
            return (
                name,
                "namespace",
                f"It selects no class, so GKE adds the default of namespace {namespace}.",
            )
        case [one, other]:
            return None, "unknown", f"Namespace {namespace} names both {one} and {other}; either may win."
    return _from_cluster(world)


def _from_cluster(world: _World) -> _Choice:
    state, opening = world.cluster_default, "It has no class from itself or its namespace."
    if state is None or state.switch == "off":
        summary = state.summary if state and state.class_exists else "The cluster has no default class."
        return None, "none", f"{opening} {summary}"
    source: Source = "cluster" if state.switch == "on" and state.class_exists else "unknown"
    return specs.CLUSTER_DEFAULT if state.class_exists else None, source, f"{opening} {state.summary}"


def _add_class(result: Explanation, group: PodGroup, world: _World) -> None:
    name = result.compute_class
    inherited = name if result.source == "namespace" else None
    result.findings += (problem.finding for problem in selection_problems(group, inherited))
    if not name or name in specs.WITHOUT_OBJECT:
        return
    if group.topology_text is not None and result.source not in ("own", "namespace"):
        message = "Kueue places slice jobs on the slicing pools, so the cluster's default plays no part."
        result.findings.append(Finding("info", "class-on-slice-job", message, "See `tpuctl jobs why`."))
        return
    if item := world.find_class(name):
        result.rules, result.if_all_fail = rules_in_order(item), specs.last_resort(name, item.spec)
        result.findings += item.findings
        if not result.node and group.topology_text is None:
            result.findings += unmet_requests(group, item)
    elif world.live_classes is None:
        message = f"Not allowed to list ComputeClasses, so the rules of {name} are unknown."
        result.findings.append(Finding("unknown", "class-hidden", message, "Ask for the right to list them."))
    else:
        message = f"No ComputeClass is named {name}, so GKE adds no node for it."
        fix = "Create it, or choose one that `tpuctl classes list` shows."
        result.findings.append(Finding("error", "class-missing", message, fix))
