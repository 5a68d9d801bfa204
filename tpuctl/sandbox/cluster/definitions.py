"""CustomResourceDefinitions that accept any content."""

from contextlib import suppress

from tpuctl.clock import Deadline
from tpuctl.errors import AlreadyExists
from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.sandbox.cluster.objects import Obj, holds, name_of
from tpuctl.sandbox.cluster.store import Store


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
            if any(holds(each, "Established") for each in crds.items):
                break


def slice_definition() -> Obj:
    state = '.status.conditions[?(@.type=="Ready")].reason'
    return definition(
        resources.SLICE, columns={"Type": ".spec.type", "Topology": ".spec.topology", "State": state}
    )
