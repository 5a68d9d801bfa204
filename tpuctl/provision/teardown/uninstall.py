"""Removing what setup installed, in an order in which nothing waits for a controller that is gone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from tpuctl.concurrency import map_concurrently
from tpuctl.kube import resources as kinds
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record
from tpuctl.kube.resources import Resource
from tpuctl.provision.hardware import pool_memory
from tpuctl.provision.installation import access_plan, queue_plan
from tpuctl.provision.installation.components import COMPONENTS, JOBSET, KUEUE, LWS, SLICE_CONTROLLER
from tpuctl.provision.installation.install import title_of
from tpuctl.provision.installation.steps import WEBHOOKS
from tpuctl.provision.waits import await_gone
from tpuctl.reports import Change, listed
from tpuctl.session import Session
from tpuctl.tpu import labels

# Kueue's finalizers release these only in this order.
_QUEUE_KINDS = (
    kinds.LOCAL_QUEUE,
    kinds.CLUSTER_QUEUE,
    kinds.RESOURCE_FLAVOR,
    kinds.ADMISSION_CHECK,
    kinds.TOPOLOGY,
    kinds.WORKLOAD_PRIORITY_CLASS,
)
_ORDER = (
    *_QUEUE_KINDS,
    *(*WEBHOOKS, kinds.API_SERVICE, kinds.CRD, kinds.DEPLOYMENT),
    *(kinds.SERVICE, kinds.CONFIG_MAP, kinds.SECRET, kinds.SERVICE_ACCOUNT),
    *(kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING, kinds.ROLE, kinds.CLUSTER_ROLE, kinds.NAMESPACE),
)
_PARTS = {queue_plan.PART, access_plan.PART, pool_memory.PART, *(component.key for component in COMPONENTS)}
_NAMESPACE_CONTENT = (kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.PVC, kinds.SECRET, kinds.CONFIG_MAP)


class _Installed(NamedTuple):
    resource: Resource
    object: Object

    @property
    def part(self) -> str:
        return self.object.metadata.labels[labels.PART]

    @property
    def rank(self) -> int:
        """The slice controller's webhook goes before all else: it alone can block every Job."""
        first = self.part == SLICE_CONTROLLER.key and self.resource in WEBHOOKS
        return -1 if first else _ORDER.index(self.resource)

    @property
    def change(self) -> Change:
        detail = f"part of {title_of(self.part)}"
        return Change(self.resource.kind, self.object.name, "deleted", detail, self.object.namespace or None)


@dataclass(frozen=True)
class Removal:
    going: list[_Installed] = field(default_factory=list)
    kept: list[Change] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [*(item.change for item in self.going), *self.kept]


class _Version(Record, frozen=True):
    name: str = ""
    storage: bool = False


class _Names(Record, frozen=True):
    kind: str = ""
    plural: str = ""


class _DefinitionSpec(Record, frozen=True):
    group: str = ""
    names: _Names = _Names()
    versions: tuple[_Version, ...] = ()


class _Definition(Object, frozen=True):
    spec: _DefinitionSpec = _DefinitionSpec()

    @property
    def resource(self) -> Resource:
        stored = next(version.name for version in self.spec.versions if version.storage)
        return Resource(f"{self.spec.group}/{stored}", self.spec.names.kind, self.spec.names.plural)


def plan_removal(kube: Kube, leaving: Collection[str]) -> Removal:
    """`leaving` holds the UIDs of jobs and Workloads that go first. A part that others rely on stays."""

    def read(resource: Resource) -> list[_Installed]:
        selector = f"{labels.MANAGED},{labels.PART}"
        items = kube.list_if_installed(resource, into=Object, labels=selector, metadata_only=True)
        return [_Installed(resource, item) for item in items if item.metadata.labels[labels.PART] in _PARTS]

    found = [item for items in map_concurrently(read, _ORDER) for item in items]
    # A namespace made for a queue holds people's own things by now.
    found = [item for item in found if (item.resource, item.part) != (kinds.NAMESPACE, queue_plan.PART)]
    users = _users(kube, {*leaving, *(item.object.metadata.uid for item in found)})
    if not any(item.resource in _QUEUE_KINDS[1:] for item in found):
        # Other people's queues do not stand on a LocalQueue of ours.
        users[queue_plan.PART] = [
            name for name in users[queue_plan.PART] if name.startswith(kinds.WORKLOAD.kind)
        ]
    parts = {item.part for item in found}
    kept = [
        Change("Component", title_of(part), "skipped", f"kept for {listed(names, 3)}")
        for part, names in users.items()
        if names and part in parts
    ]
    going = [item for item in found if not users.get(item.part)]
    for item in [item for item in going if item.resource == kinds.NAMESPACE]:
        if strangers := list(_strangers_in(kube, item.object.name)):
            going.remove(item)
            kept.append(Change("Namespace", item.object.name, "skipped", f"holds {listed(strangers, 3)}"))
    return Removal(sorted(going, key=lambda item: item.rank), kept)


def _users(kube: Kube, leaving: Collection[str]) -> dict[str, list[str]]:
    """By part. Deleting a definition deletes every object of its kind, whoever made that."""
    definitions = kube.list(kinds.CRD, into=_Definition, labels=f"{labels.MANAGED},{labels.PART}")
    parts = {item.resource: item.metadata.labels[labels.PART] for item in definitions}
    asked = list({*parts, *_QUEUE_KINDS[:2], kinds.WORKLOAD})

    def survivors(resource: Resource) -> list[str]:
        items = kube.list_if_installed(resource, into=Object, metadata_only=True)
        return [f"{resource.kind} {item.name}" for item in items if item.metadata.uid not in leaving]

    left = dict(zip(asked, map_concurrently(survivors, asked), strict=True))
    users: dict[str, list[str]] = {part: [] for part in sorted(_PARTS)}
    for resource, part in parts.items():
        users.setdefault(part, []).extend(left[resource])
    relying = [*left[kinds.WORKLOAD], *left[kinds.LOCAL_QUEUE], *left[kinds.CLUSTER_QUEUE]]
    for part in (queue_plan.PART, access_plan.PART, pool_memory.PART, SLICE_CONTROLLER.key):
        users[part] = relying
    # Both controllers watch these kinds, and fail without their definitions.
    for component in (KUEUE, JOBSET, LWS):
        users[component.key] = users[component.key] or relying or users[KUEUE.key]
    return users


def _strangers_in(kube: Kube, namespace: str) -> Iterator[str]:
    for resource in _NAMESPACE_CONTENT:
        for item in kube.list_if_installed(resource, namespace, into=Object, metadata_only=True):
            if labels.MANAGED not in item.metadata.labels and item.name != "kube-root-ca.crt":
                yield f"{resource.kind} {item.name}"


def remove(session: Session, removal: Removal, results: list[Change]) -> None:
    kube = session.kube
    if removal.going:
        # Someone may have submitted a job while the pools were being deleted.
        fresh = plan_removal(kube, ())
        results += fresh.kept
        allowed = {item.object.metadata.uid for item in fresh.going}
        removal = Removal([item for item in removal.going if item.object.metadata.uid in allowed])
        session.reporter.status("Removing the queues and the controllers")

    def delete(item: _Installed) -> None:
        kube.delete(item.resource, item.object.name, item.object.namespace, uid=item.object.metadata.uid)

    for _, group in groupby(removal.going, key=lambda item: item.rank):
        items = list(group)
        map_concurrently(delete, items)
        if (resource := items[0].resource) in (*_QUEUE_KINDS, kinds.CRD, kinds.NAMESPACE):
            await_gone(session, resource, {item.object.metadata.uid for item in items})
        results += (item.change for item in items)
