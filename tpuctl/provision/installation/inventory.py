"""What a cluster has of the controllers and queues, read once for setup and doctor alike."""

from dataclasses import dataclass

from tpuctl.cluster.nodes import read_fleet
from tpuctl.cluster.queues import Queues, read_queues
from tpuctl.concurrency import start
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest
from tpuctl.provision.installation.components import COMPONENTS, KUEUE, Component, find_controller, version_of
from tpuctl.provision.installation.kueue_config import config_map_name
from tpuctl.provision.installation.steps import list_manifests
from tpuctl.tpu.fleet import Fleet


@dataclass(frozen=True)
class Controllers:
    deployments: dict[Component, Manifest]
    definitions: dict[str, Manifest]
    """The metadata of every CustomResourceDefinition, by name."""
    kueue_config: Manifest | None

    def version(self, component: Component) -> str | None:
        return version_of(self.deployments[component]) if component in self.deployments else None


@dataclass(frozen=True)
class Inventory:
    controllers: Controllers
    queues: Queues
    fleet: Fleet


def read_controllers(kube: Kube) -> Controllers:
    definitions = start(list_manifests, kube, resources.CRD, metadata_only=True)
    every = list_manifests(kube, resources.DEPLOYMENT)
    deployments = {component: item for component in COMPONENTS if (item := find_controller(component, every))}
    config = None
    if (kueue := deployments.get(KUEUE)) and (name := config_map_name(kueue)):
        config = kube.find(resources.CONFIG_MAP, name, kueue["metadata"]["namespace"], into=Manifest)
    return Controllers(deployments, {item["metadata"]["name"]: item for item in definitions.result()}, config)


def read_inventory(kube: Kube) -> Inventory:
    queues, fleet = start(read_queues, kube, None), start(read_fleet, kube)
    return Inventory(read_controllers(kube), queues.result(), fleet.result())
