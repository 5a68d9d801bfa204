"""The four controllers that slicing needs, and how to recognise one that is installed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tpuctl.cloud.clusters import version_key
from tpuctl.cluster.ownership import managing_tool
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels

# The oldest GKE for each kind of slice.
GKE_FOR_SUPER_SLICES = "1.35.2-gke.1842000"
GKE_FOR_SUB_SLICES = "1.36.0-gke.3712000"


class Component(NamedTuple):
    key: str
    title: str
    image: str
    """The last step of its image's path, which survives copying to a private registry."""
    version: str = ""
    crd: str = ""
    for_super_slices: str = ""
    for_sub_slices: str = ""

    @property
    def namespace(self) -> str:
        return f"{self.key}-system"

    @property
    def deployment(self) -> str:
        return f"{self.key}-controller-manager"


KUEUE = Component("kueue", "Kueue", "kueue", "v0.18.6", resources.WORKLOAD.qualified, "v0.16.6", "v0.18.2")
JOBSET = Component("jobset", "JobSet", "jobset", "v0.12.0", resources.JOBSET.qualified, "v0.11.1", "v0.12.0")
LWS = Component("lws", "LWS", "lws", "v0.8.0", resources.LWS.qualified, "", "v0.8.0")
SLICE_CONTROLLER = Component("slice-controller", "Kueue slice controller", "kueue-slice-controller")
ADD_ONS = (KUEUE, JOBSET, LWS)
COMPONENTS = (*ADD_ONS, SLICE_CONTROLLER)


def at_least(version: str | None, floor: str) -> bool:
    """Compares `v0.18.6` or `1.36.0-gke.3712000`. An unknown version meets no floor."""
    return bool(version) and version_key(version or "") >= version_key(floor)


def containers_of(deployment: Manifest) -> list[Manifest]:
    found: list[Manifest] = dig(deployment, "spec", "template", "spec", "containers", default=[])
    return found


def manager_of(deployment: Manifest) -> Manifest:
    """The controller's own container."""
    containers = containers_of(deployment) or [{}]
    return next((item for item in containers if item.get("name") == "manager"), containers[0])


def _image_of(deployment: Manifest) -> tuple[str, str]:
    name, _, tag = manager_of(deployment).get("image", "").partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag


def version_of(deployment: Manifest) -> str | None:
    match = re.match(r"v?([0-9]+\.[0-9]+(?:\.[0-9]+)?(?:-rc\.[0-9]+)?)", _image_of(deployment)[1])
    return f"v{match[1]}" if match else None


def find_controller(component: Component, deployments: Iterable[Manifest]) -> Manifest | None:
    """Helm names and places a controller as it likes, so the image counts as well as the name."""
    found = [
        item
        for item in deployments
        if item["metadata"]["name"] == component.deployment or _image_of(item)[0] == component.image
    ]
    return min(found, key=lambda item: not is_in_usual_place(component, item), default=None)


def is_in_usual_place(component: Component, deployment: Manifest) -> bool:
    metadata = deployment["metadata"]
    return (metadata.get("namespace"), metadata["name"]) == (component.namespace, component.deployment)


def is_ours(manifest: Manifest) -> bool:
    return labels.MANAGED in dig(manifest, "metadata", "labels", default={})


def installer_of(manifest: Manifest) -> str:
    return "tpuctl" if is_ours(manifest) else managing_tool(manifest) or "someone else"
