"""Who else looks after an object."""

from tpuctl.documents import Manifest, dig

_MANAGED_BY = "app.kubernetes.io/managed-by"
# Helm comes after the tools that drive it.
_TOOLS = {"terraform": "Terraform", "argocd": "Argo CD", "fluxcd": "Flux", "helm": "Helm", "xpk": "xpk"}


def managing_tool(manifest: Manifest) -> str | None:
    """The tool that looks after an object, and may undo a change to it."""
    metadata = manifest["metadata"]
    writers = [entry.get("manager", "") for entry in metadata.get("managedFields") or ()]
    marks = dig(metadata, "labels", default={})
    signs = " ".join(
        [*writers, *marks, *dig(metadata, "annotations", default={}), marks.get(_MANAGED_BY, "")]
    ).lower()
    return next((tool for sign, tool in _TOOLS.items() if sign in signs), None)
