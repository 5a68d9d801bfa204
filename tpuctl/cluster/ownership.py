"""The workload that an object belongs to, and the tool that looks after it."""

from typing import NamedTuple

from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

_MANAGED_BY = "app.kubernetes.io/managed-by"
# Helm comes after the tools that drive it.
_TOOLS = {"terraform": "Terraform", "argocd": "Argo CD", "fluxcd": "Flux", "helm": "Helm", "xpk": "xpk"}


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def owner_of(item: Object) -> Key | None:
    """The workload that made an object, past a Deployment's ReplicaSet or a JobSet's Job."""
    marks = item.metadata.labels
    for owner in item.metadata.owner_references:
        if owner.kind == "Job" and labels.JOBSET_NAME in marks:
            return Key(resources.JOBSET.kind, item.namespace, marks[labels.JOBSET_NAME])
        if labels.LWS_NAME in marks:
            return Key(resources.LWS.kind, item.namespace, marks[labels.LWS_NAME])
        if owner.kind == "ReplicaSet" and "pod-template-hash" in marks:
            return Key(resources.DEPLOYMENT.kind, item.namespace, owner.name.rpartition("-")[0])
        return Key(owner.kind, item.namespace, owner.name)
    return None


def managing_tool(manifest: Manifest) -> str | None:
    """The tool that looks after an object, and may undo a change to it."""
    metadata = manifest["metadata"]
    writers = [entry.get("manager", "") for entry in metadata.get("managedFields") or ()]
    marks = dig(metadata, "labels", default={})
    signs = " ".join(
        [*writers, *marks, *dig(metadata, "annotations", default={}), marks.get(_MANAGED_BY, "")]
    ).lower()
    return next((tool for sign, tool in _TOOLS.items() if sign in signs), None)
