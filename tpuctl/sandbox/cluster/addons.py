"""The controllers that setup installs: whether each is up, and how it is configured."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import yaml

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.loop import Reconcile
from tpuctl.sandbox.cluster.objects import Obj, name_of, namespace_of
from tpuctl.sandbox.cluster.staging import Staging
from tpuctl.sandbox.cluster.store import Store

KUEUE, JOBSET, LWS, SLICE_CONTROLLER = ADDONS = ("kueue", "jobset", "lws", "slice-controller")
CONFIG_KEY = "controller_manager_config.yaml"

# The Kueue gates that the sandbox knows, and the release that brought each.
_GATES_SINCE = {
    "TopologyAwareScheduling": (0, 9),
    "PartialAdmission": (0, 4),
    "VisibilityOnDemand": (0, 6),
    "MultiKueue": (0, 6),
    "LocalQueueMetrics": (0, 10),
    "TASFailedNodeReplacement": (0, 12),
    "ElasticJobsViaWorkloadSlices": (0, 13),
    "TASBalancedPlacement": (0, 15),
    "QuotaCheckStrategy": (0, 18),
    "TASRespectNodeAffinityPreferred": (0, 18),
}


@dataclass(frozen=True)
class Launch:
    """What a controller read when it started: a later edit needs a restart to take effect."""

    flags: dict[str, str]
    config: Obj

    @property
    def flag_gates(self) -> dict[str, bool]:
        pairs = re.findall(r"(\w+)=(\w+)", self.flags.get("feature-gates", ""))
        return {gate: value.lower() == "true" for gate, value in pairs}

    @property
    def gates(self) -> dict[str, bool]:
        return {**self.flag_gates, **(self.config.get("featureGates") or {})}


def addon_of(pod: Obj) -> str:
    addon = namespace_of(pod).removesuffix("-system")
    is_manager = name_of(pod).startswith(f"{addon}-controller-manager-")
    return addon if is_manager and addon in ADDONS else ""


class Addons:
    def __init__(self, store: Store, staging: Staging) -> None:
        self._store = store
        self._staging = staging
        self.launches = {addon: Launch({}, {}) for addon in ADDONS}

    def deployment(self, addon: str) -> Obj | None:
        return self._store.get("Deployment", f"{addon}-controller-manager", f"{addon}-system")

    def is_up(self, addon: str) -> bool:
        available = dig(self.deployment(addon), "status", "availableReplicas")
        return bool(available) and addon not in self._staging.crashed

    def while_up(self, addon: str, reconcile: Callable[[], None]) -> Reconcile:
        return lambda: reconcile() if self.is_up(addon) else None

    def is_crashed(self, pod: Obj) -> bool:
        return bool(self._staging.crashed) and addon_of(pod) in self._staging.crashed

    def launch(self, pod: Obj) -> str:
        """Starts the controller that the pod holds, if any; returns the error that stops it."""
        if not (addon := addon_of(pod)):
            return ""
        if self.is_crashed(pod):
            return "This crash was staged with `tpuctl sandbox fault crash-controller`."
        container = pod["spec"]["containers"][0]
        flags = dict(re.findall(r"--([\w-]+)[= ](?!--)(\S+)", " ".join(container.get("args", ()))))
        try:
            launch = Launch(flags, self._config(pod))
        except yaml.YAMLError as error:
            return f"Unable to load the configuration: {error}"
        problem = _gate_problem(launch, container["image"]) if addon == KUEUE else ""
        if not problem:
            self.launches[addon] = launch
        return problem

    def _config(self, pod: Obj) -> Obj:
        for volume in pod["spec"].get("volumes") or ():
            source = dig(volume, "configMap", "name") or ""
            text = dig(self._store.get("ConfigMap", source, namespace_of(pod)), "data", CONFIG_KEY)
            if text:
                return yaml.safe_load(text) or {}
        return {}


def _gate_problem(launch: Launch, image: str) -> str:
    if launch.flag_gates and launch.config.get("featureGates"):
        return "conflicting feature gates detected: set in both the arguments and the configuration"
    tag = re.search(r":v?(\d+)\.(\d+)", image)
    version = (int(tag[1]), int(tag[2])) if tag else max(_GATES_SINCE.values())
    for gate in launch.gates:
        if gate not in _GATES_SINCE or version < _GATES_SINCE[gate]:
            old = version < (0, 17)
            headline = (
                "Unable to set flag gates for known features" if old else "conflicting feature gates detected"
            )
            return f"{headline}: unrecognized feature gate: {gate}"
    return ""
