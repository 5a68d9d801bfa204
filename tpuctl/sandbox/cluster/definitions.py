"""CustomResourceDefinitions that accept any content."""

from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.sandbox.cluster.objects import Obj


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


def slice_definition() -> Obj:
    state = '.status.conditions[?(@.type=="Ready")].reason'
    return definition(
        resources.SLICE, columns={"Type": ".spec.type", "Topology": ".spec.topology", "State": state}
    )
