"""The workloads of a cluster, as far as they choose nodes. One request a kind, however many there are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tpuctl.classes.selection import own_class
from tpuctl.cluster.jobs import JOB_RESOURCES, Job, JobObject, top_level
from tpuctl.cluster.ownership import Key, owner_of
from tpuctl.cluster.pods import UNFINISHED
from tpuctl.concurrency import start
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules
from tpuctl.tpu.workloads import PodGroup, pod_templates

_CONTROLLERS = (
    *(resources.DEPLOYMENT, resources.STATEFUL_SET, resources.DAEMON_SET, resources.CRON_JOB),
    *JOB_RESOURCES,
)


class _PodSpec(Record, frozen=True):
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Manifest | None = None


class _Pod(Object, frozen=True):
    spec: _PodSpec = _PodSpec()


@dataclass
class Consumer:
    """A top-level workload. One of an unlisted kind is known by its first pod."""

    key: Key
    templates: list[NodeRules]
    wants_slices: bool
    groups: Sequence[PodGroup] = ()
    """The templates in full, where the kind is listed."""
    pods: Counter[str | None] = field(default_factory=Counter)
    """Live pods by class, which may have come from the namespace."""

    @property
    def classes(self) -> set[str | None]:
        return {*self.pods, *map(own_class, self.templates)}

    @property
    def classless(self) -> list[NodeRules]:
        """The templates that a default would apply to."""
        return [rules for rules in self.templates if not own_class(rules)]


class Census(NamedTuple):
    consumers: list[Consumer]
    unknown: list[str]
    """The kinds that the caller may not list."""


def take_census(kube: Kube, namespace: str | None) -> Census:
    lists = {
        resource: start(kube.list_if_allowed, resource, namespace, into=JobObject, labels=top_level(resource))
        for resource in _CONTROLLERS
    }
    pods = kube.list_if_allowed(resources.POD, namespace, into=_Pod, fields=UNFINISHED)
    found = {resource: task.result() for resource, task in lists.items()}
    objects = {
        Key(resource.kind, item.namespace, item.name): (resource, item)
        for resource, items in found.items()
        for item in items or ()
    }
    parents = {key: owner for key, (_, item) in objects.items() if (owner := owner_of(item)) in objects}
    consumers = {}
    for key, (resource, item) in objects.items():
        if key not in parents and not (resource in JOB_RESOURCES and Job(resource, item, []).finished):
            groups = pod_templates({"kind": key.kind, "spec": item.spec})
            slices = any(group.topology_text is not None for group in groups)
            consumers[key] = Consumer(key, [group.rules for group in groups], slices, groups)
    for pod in pods or ():
        key = owner_of(pod) or Key("Pod", pod.namespace, pod.name)
        for _ in _CONTROLLERS:  # bounded, since owners can form a ring
            key = parents.get(key, key)
        rules = NodeRules.of({"nodeSelector": pod.spec.node_selector, "affinity": pod.spec.affinity})
        if key not in consumers:
            consumers[key] = Consumer(key, [rules], labels.SLICE_TOPOLOGY in pod.metadata.annotations)
        consumers[key].pods[own_class(rules)] += 1
    unknown = [
        resource.plural for resource, items in (*found.items(), (resources.POD, pods)) if items is None
    ]
    return Census([consumers[key] for key in sorted(consumers)], unknown)
