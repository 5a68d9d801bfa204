"""Setting the default class of a namespace, and what that would do to its workloads."""

import re
from collections.abc import Iterator
from functools import partial

import msgspec

from tpuctl.classes import spec as specs
from tpuctl.classes import versions
from tpuctl.classes.consumers import Consumer, take_census
from tpuctl.classes.effects import unhealthy, unseen
from tpuctl.classes.lint import is_system_namespace, namespace_problems
from tpuctl.classes.pending import unmet_requests
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.records import ComputeClass, read_classes, require_class
from tpuctl.classes.selection import conflicting_keys, own_class
from tpuctl.cluster.namespaces import DEFAULT_LABELS, Namespace
from tpuctl.cluster.queues import Queues, read_queues
from tpuctl.concurrency import start
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.reports import Change, Finding, listed
from tpuctl.tpu import labels

_JUDGED = {labels.GPU_RESOURCE, labels.TPU_RESOURCE}
_ON_ANY_NODE = re.compile(r"(beta\.)?kubernetes\.io/(os|arch)|topology\.kubernetes\.io/(zone|region)")


def plan_namespace_default(kube: Kube, namespace: str, name: str | None, *, skip_daemon_sets: bool) -> Plan:
    """Sets one label and removes the other, so that they never disagree. No name removes both."""
    current = kube.get(resources.NAMESPACE, namespace, into=Namespace).metadata.labels
    key = labels.DEFAULT_CLASS_NON_DAEMONSET if skip_daemon_sets else labels.DEFAULT_CLASS
    wanted: dict[str, str | None] = dict.fromkeys(DEFAULT_LABELS) | {key: name}
    change = partial(Change, resources.NAMESPACE.kind, namespace)
    if all(current.get(label) == value for label, value in wanted.items()):
        return Plan([Step(change("unchanged"))])
    detail = (
        f"default class {name}{', not for DaemonSets' * skip_daemon_sets}" if name else "no default class"
    )
    write = partial(kube.patch, resources.NAMESPACE, namespace, None, {"metadata": {"labels": wanted}})
    findings = list(_impact(kube, namespace, name, key)) if name else []
    message = "Only new pods are affected: running pods keep their selectors, so this change moves none."
    findings.append(Finding("info", "default-new-pods", message, ""))
    return Plan([Step(change("configured", detail), write)], findings)


def _impact(kube: Kube, namespace: str, name: str, key: str) -> Iterator[Finding]:
    census, queues = start(take_census, kube, namespace), start(read_queues, kube, namespace)
    version = start(versions.read_version, kube)
    item = None if name in specs.WITHOUT_OBJECT else require_class(read_classes(kube), name, kube)
    yield from unhealthy(item) if item else ()
    yield from (problem.finding for problem in namespace_problems(namespace, {key: name}))
    all_pods = key == labels.DEFAULT_CLASS
    if not all_pods:
        yield from versions.too_new({versions.SKIPPING_DAEMON_SETS}, version.result(), "error")
        if is_system_namespace(namespace):
            message = (
                f"{namespace} is a system namespace: its pods will wait whenever {name} has no capacity."
            )
            yield Finding("warning", "default-system-namespace", message, "")
    yield from unseen(census.result())
    for consumer in census.result().consumers:
        if consumer.classless:
            yield from _harm(consumer, name, item, all_pods=all_pods)
    yield from _slicing_queues(queues.result(), namespace)


def _harm(consumer: Consumer, name: str, item: ComputeClass | None, *, all_pods: bool) -> Iterator[Finding]:
    subject = consumer.key
    if subject.kind == resources.DAEMON_SET.kind:
        if all_pods:
            message = f"New pods of {subject} would run only on nodes of class {name}."
            yield Finding("error", "default-daemonset", message, "Pass --skip-daemonsets.")
        else:
            message = f"{subject} is skipped; it reaches nodes of {name} only if it tolerates their taint."
            yield Finding("info", "default-daemonset", message, "")
        return
    if consumer.wants_slices:
        message = f"{subject} would be stranded: no slicing node matches the selector of class {name}."
        yield Finding(
            "error", "default-strands-slices", message, "Keep slice jobs in a namespace of their own."
        )
    keys = sorted({key for rules in consumer.classless for key in conflicting_keys(rules)})
    if keys and item:
        message = f"GKE would reject new pods of {subject}, which selects {listed(keys)}."
        fields = listed(dict.fromkeys(labels.CLASS_FIELD_OF_SELECTOR[key] for key in keys))
        fix = f"Replace the selector with a class that sets {fields}."
        yield Finding("error", "default-selector-conflict", message, fix)
    elif item and not consumer.wants_slices:
        yield from _misfits(consumer, item)


def _misfits(consumer: Consumer, item: ComputeClass) -> Iterator[Finding]:
    """Pods that GKE would admit, and then find no node for."""
    needs: set[str] = set()
    for group in consumer.groups:
        if not own_class(group.rules):
            needs |= {name for name in group.resources if "/" in name}
            for found in unmet_requests(group, item):
                yield msgspec.structs.replace(found, message=f"{consumer.key}: {found.message}")
    for rules in consumer.classless:
        needs |= {
            *rules.selector,
            *(e["key"] for e in rules.expressions if e.get("operator") in ("In", "Exists")),
        }
    if unusual := sorted(need for need in needs - _JUDGED if not _ON_ANY_NODE.fullmatch(need)):
        message = f"{consumer.key} asks for {listed(unusual)}, which the nodes of {item.name} may lack."
        fix = "Give it a class of its own, or another namespace."
        yield Finding("warning", "default-may-strand", message, fix)


def _slicing_queues(queues: Queues, namespace: str) -> Iterator[Finding]:
    unsure = queues.local_queues is None
    for local in queues.local_queues or ():
        queue = queues.behind(local.name)
        slicing = queues.is_slicing(queue) if queue else False
        unsure |= slicing is None or queues.cluster_queues is None
        if slicing:
            message = (
                f"Namespace {namespace} holds the slicing queue {local.name}: its jobs would be stranded."
            )
            yield Finding("error", "default-strands-slices", message, "Set the default on another namespace.")
    if unsure:
        message = f"Not allowed to read the queues, so whether slice jobs run in {namespace} is unknown."
        yield Finding("unknown", "default-unchecked", message, "Ask for the right to list Kueue's queues.")
