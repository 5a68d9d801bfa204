"""CustomResourceDefinitions that accept any content, and are of use at once."""

import time
from contextlib import suppress

from tpuctl.clock import Deadline
from tpuctl.errors import AlreadyExists, Conflict
from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.sandbox.cluster.objects import Obj, age, condition, holds, name_of, stamp
from tpuctl.sandbox.cluster.store import Store

_NEW_SECONDS = 5


def definition(resource: Resource, *short_names: str, columns: dict[str, str] | None = None) -> Obj:
    version: Obj = {
        "name": resource.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}},
    }
    if columns:
        version["additionalPrinterColumns"] = [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ]
    names: Obj = {"kind": resource.kind, "plural": resource.plural, "singular": resource.kind.lower()}
    spec = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": names | ({"shortNames": list(short_names)} if short_names else {}),
        "versions": [version],
    }
    return resources.CRD.manifest(resource.qualified, spec=spec)


def establish(store: Store, crd: Obj) -> None:
    """Returns once the kind is served. A definition that is there already stays as it is."""
    with suppress(AlreadyExists):
        store.create(resources.CRD.kind, crd)
    with Watcher(store.kube) as watcher:
        crds = watcher.follow(resources.CRD, into=Manifest, fields=f"metadata.name={name_of(crd)}")
        for _ in watcher.changes(Deadline(30)):
            for each in crds.items:
                if _is_new(each):
                    with suppress(Conflict):
                        _backdate(store, each | {"kind": resources.CRD.kind})
                elif holds(each, "Established"):
                    return


def backdate_definitions(store: Store) -> None:
    store.each(filter(_is_new, store.live(resources.CRD.kind)), lambda crd: _backdate(store, crd))


def _is_new(crd: Obj) -> bool:
    since = condition(crd, "Established").get("lastTransitionTime")
    return bool(since and holds(crd, "Established") and age(since) < _NEW_SECONDS)


def _backdate(store: Store, crd: Obj) -> None:
    """A real server holds each create of a new kind for two seconds, for the sake of its replicas."""
    with store.edit(crd) as draft:
        condition(draft, "Established")["lastTransitionTime"] = stamp(time.time() - 2 * _NEW_SECONDS)


def slice_definition() -> Obj:
    state = '.status.conditions[?(@.type=="Ready")].reason'
    return definition(
        resources.SLICE, columns={"Type": ".spec.type", "Topology": ".spec.topology", "State": state}
    )
