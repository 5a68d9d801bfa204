"""What a write would change in a Kubernetes object, as a unified diff."""

import difflib
import json

from tpuctl.manifests import Manifest, dig
from tpuctl.yaml_writing import to_yaml

_SERVER_METADATA = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid")
_SERVER_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
)


def portable(manifest: Manifest) -> Manifest:
    """The object without its status and the server's bookkeeping."""
    given = dig(manifest, "metadata", default={})
    metadata = {key: value for key, value in given.items() if key not in _SERVER_METADATA}
    notes = (metadata.pop("annotations", None) or {}).items()
    if kept := {key: value for key, value in notes if key not in _SERVER_ANNOTATIONS}:
        metadata["annotations"] = kept
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def manifest_diff(before: Manifest | None, after: Manifest | None) -> list[str]:
    """Lines without their ends; none if nothing differs. None stands for an absent object."""
    subject = after or before
    parts = (dig(subject, "kind"), dig(subject, "metadata", "namespace"), dig(subject, "metadata", "name"))
    name = "/".join(str(part) for part in parts if part)
    return list(
        difflib.unified_diff(_lines(before), _lines(after), f"live/{name}", f"planned/{name}", lineterm="")
    )


def _lines(manifest: Manifest | None) -> list[str]:
    # Sorted, because a server orders keys differently from a file.
    return (
        to_yaml(json.loads(json.dumps(portable(manifest), sort_keys=True))).splitlines() if manifest else []
    )
