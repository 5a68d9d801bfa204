"""The defaults of a cluster and its namespaces, at a glance."""

from collections.abc import Iterator

import msgspec

from tpuctl.classes import spec as specs
from tpuctl.classes.gke import optional_cluster
from tpuctl.classes.lint import namespace_problems
from tpuctl.classes.records import ComputeClass, read_classes
from tpuctl.cluster.namespaces import DEFAULT_LABELS, Namespace
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.reports import Finding
from tpuctl.session import Session


class ClusterDefault(msgspec.Struct):
    switch: str
    """on, off or unknown."""
    class_exists: bool | None
    summary: str


class NamespaceDefault(msgspec.Struct):
    namespace: str
    all_pods: str | None
    non_daemonset: str | None


class Defaults(msgspec.Struct):
    cluster: ClusterDefault
    namespaces: list[NamespaceDefault]
    findings: list[Finding]


_CLUSTER_STATES = {
    ("on", True): "Class default applies to every pod that has no other class.",
    ("on", False): "No class is named default, so the switch changes nothing.",
    ("off", True): "Class default exists, but GKE ignores it while the switch is off.",
    ("off", False): "The cluster has no default class.",
    ("unknown", True): "Class default exists, and applies if the switch is on.",
    ("unknown", False): "No class is named default, so the cluster has no default class.",
}


def cluster_default(session: Session, class_exists: bool | None) -> ClusterDefault:
    cluster = optional_cluster(session)
    switch = "unknown" if not cluster else "on" if cluster.default_compute_class_enabled else "off"
    if class_exists is None:
        return ClusterDefault(switch, None, "Not allowed to list ComputeClasses.")
    return ClusterDefault(switch, class_exists, _CLUSTER_STATES[switch, class_exists])


def classes_if_allowed(kube: Kube) -> dict[str, ComputeClass] | None:
    try:
        return read_classes(kube)
    except Forbidden:
        return None


def show_defaults(session: Session, namespace: str | None) -> Defaults:
    """Of one namespace, or of all that have a default and that the caller may see."""
    kube = session.kube
    reading = start(classes_if_allowed, kube)
    found = None if namespace else kube.list_if_allowed(resources.NAMESPACE, into=Namespace)
    if found is None:
        found = [kube.get(resources.NAMESPACE, namespace or session.namespace, into=Namespace)]
    else:
        found = [item for item in found if item.default_classes()]
    classes = reading.result()
    cluster = cluster_default(session, None if classes is None else specs.CLUSTER_DEFAULT in classes)
    findings = [finding for item in found for finding in _misconfigured(item, classes)]
    if (cluster.switch, cluster.class_exists) in (("on", False), ("off", True)):
        fix = "`tpuctl classes default NAME --cluster-wide` sets both; --unset clears both."
        findings.append(Finding("warning", "default-half-set", cluster.summary, fix))
    rows = [NamespaceDefault(item.name, *map(item.metadata.labels.get, DEFAULT_LABELS)) for item in found]
    return Defaults(cluster, rows, findings)


def _misconfigured(namespace: Namespace, classes: dict[str, ComputeClass] | None) -> Iterator[Finding]:
    yield from (problem.finding for problem in namespace_problems(namespace.name, namespace.metadata.labels))
    for name in namespace.default_classes():
        if classes is not None and name not in (*classes, *specs.WITHOUT_OBJECT):
            message = f"The default of namespace {namespace.name} is {name}, and no such class exists."
            fix = f"Create it, or run `tpuctl classes default --unset -n {namespace.name}`."
            yield Finding("error", "class-missing", message, fix)
