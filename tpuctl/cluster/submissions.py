"""Creating an object at most once, although a request is sent again when its reply is lost."""

from contextlib import suppress

from tpuctl.errors import AlreadyExists, Forbidden
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

_MARK = ("metadata", "annotations", labels.SUBMISSION)


def create_once(kube: Kube, manifest: Manifest) -> Manifest:
    """Raises `AlreadyExists` unless the object of that name bears the manifest's submission mark."""
    try:
        return kube.create(manifest)
    except AlreadyExists:
        stored = read_stored(kube, manifest)
        if dig(stored, *_MARK) != dig(manifest, *_MARK):
            raise
        return stored


def read_stored(kube: Kube, manifest: Manifest) -> Manifest:
    """Empty if the object is gone, or may not be read."""
    metadata = manifest["metadata"]
    with suppress(Forbidden):
        resource = kube.resource_of(manifest)
        return kube.find(resource, metadata["name"], metadata.get("namespace"), into=Manifest) or {}
    return {}
