"""Objects that a job's pods name. Without one, the job would hold its slices and never run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Record
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, Severity
from tpuctl.tpu.workloads import pod_templates

# Where a name is written, the kind it names, and the field that holds it.
_IN_VARIABLE = (("secretKeyRef", resources.SECRET, "name"), ("configMapKeyRef", resources.CONFIG_MAP, "name"))
_IN_SOURCE = (("secretRef", resources.SECRET, "name"), ("configMapRef", resources.CONFIG_MAP, "name"))
_IN_VOLUME = (
    ("secret", resources.SECRET, "secretName"),
    ("configMap", resources.CONFIG_MAP, "name"),
    ("persistentVolumeClaim", resources.PVC, "claimName"),
)


class _Reference(NamedTuple):
    resource: Resource
    name: str
    key: str | None = None


class _Keys(Record, frozen=True):
    """The values are never decoded."""

    data: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)


def check_references(
    kube: Kube, job: Manifest, companions: list[Manifest], severity: Severity
) -> list[Finding]:
    namespace = job["metadata"]["namespace"]
    supplied = {(item["kind"], item["metadata"].get("name")) for item in companions}
    wanted = [
        item for item in dict.fromkeys(_references(job)) if (item.resource.kind, item.name) not in supplied
    ]

    def check(reference: _Reference) -> Finding | None:
        subject = f"{reference.resource.kind} {reference.name}"
        fix = "Create it, or correct the name: the pods cannot start without it."
        try:
            found = kube.find(reference.resource, reference.name, namespace, into=_Keys)
        except Forbidden:
            return None
        if not found and reference.resource == resources.PRIORITY_CLASS:
            return Finding("error", "priority-class-missing", f"There is no {subject}.", fix)
        if not found:
            return Finding(
                severity, "reference-missing", f"There is no {subject} in namespace {namespace}.", fix
            )
        if reference.key and reference.key not in found.data:
            return Finding(severity, "reference-missing", f"{subject} has no key {reference.key}.", fix)
        return None

    return list(dict.fromkeys(filter(None, map_concurrently(check, wanted))))


def _references(job: Manifest) -> Iterator[_Reference]:
    for group in pod_templates(job):
        if (account := group.spec.get("serviceAccountName")) not in (None, "", "default"):
            yield _Reference(resources.SERVICE_ACCOUNT, str(account))
        if priority := group.spec.get("priorityClassName"):
            yield _Reference(resources.PRIORITY_CLASS, str(priority))
        entries: list[tuple[Manifest | None, Sequence[tuple[str, Resource, str]]]]
        entries = [(volume, _IN_VOLUME) for volume in group.spec.get("volumes", ())]
        for container in group.containers:
            entries += [(item.get("valueFrom"), _IN_VARIABLE) for item in container.get("env", ())]
            entries += [(item, _IN_SOURCE) for item in container.get("envFrom", ())]
        for entry, places in entries:
            for field, resource, name_field in places:
                if (name := dig(entry, field, name_field)) and not dig(entry, field, "optional"):
                    yield _Reference(resource, str(name), dig(entry, field, "key"))
