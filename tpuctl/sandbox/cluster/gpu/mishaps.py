"""The faults of GPU nodes. Most follow reports from Koordinator's users."""

from collections.abc import Callable

from tpuctl.errors import UsageError
from tpuctl.gpu import names
from tpuctl.sandbox.cluster.gpu import install
from tpuctl.sandbox.cluster.gpu.runtime import HOOK_LOST, MPS, NO_RUNTIME, NRI_DOWN, Runtime
from tpuctl.sandbox.cluster.gpu.scheduler import gpu_nodes
from tpuctl.sandbox.cluster.loop import Loop
from tpuctl.sandbox.cluster.objects import Obj, ensure, labels_of, name_of, stamp
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.faults import Fault, with_settings

_MPS_LABEL = names.MPS_LABELS[-1]


class GpuMishaps:
    def __init__(self, store: Store, loop: Loop, runtime: Runtime) -> None:
        self._store = store
        self._loop = loop
        self._runtime = runtime

    def faults(self) -> dict[str, Fault]:
        table: dict[str, tuple[Callable[..., str], str]] = {
            "gpu-hook-lost": (self._lose_hook, "New containers get no variables, in silence. [node=]"),
            "gpu-nri-down": (self._break_nri, "koordlet restarts, and cannot connect to NRI. [node=]"),
            "gpu-no-runtime": (self._remove_runtime, "New containers get no driver, as on GKE. [node=]"),
            "gpu-mps": (self._start_mps, "MPS runs, and HAMi-core hangs in new containers. [node=]"),
            "gpu-daemon-reload": (self._reload, "Running containers lose their cards. [node=]"),
            "gpu-xid": (self._fail_card, "Card 0 fails with Xid 79. [node=]"),
            "gpu-old-hami": (self._downgrade_hami, "HAMi-core is too old for the driver."),
            "gpu-helm": (self._hand_to_helm, "Helm manages Koordinator."),
            "gpu-repair": (self._repair, "Ends every GPU fault, for new containers."),
        }
        return {
            name: Fault(summary, self._loop.paused()(with_settings(stage)))
            for name, (stage, summary) in table.items()
        }

    def _nodes(self, name: str) -> list[Obj]:
        if found := [node for node in gpu_nodes(self._store) if name in ("", name_of(node))]:
            return found
        raise UsageError(f"There is no GPU node {name}.", fix="See `tpuctl gpu list`.")

    def _trouble(self, name: str, trouble: str) -> list[Obj]:
        nodes = self._nodes(name)
        for node in nodes:
            self._runtime.troubles[name_of(node)].add(trouble)
        return nodes

    def _restart_koordlets(self, hosts: set[str]) -> None:
        koordlets = (pod for pod in self._store.all("Pod") if labels_of(pod).get(names.APP) == names.KOORDLET)
        self._store.delete(*(pod for pod in koordlets if pod["spec"]["nodeName"] in hosts))

    def _lose_hook(self, node: str = "") -> str:
        self._trouble(node, HOOK_LOST)
        return "New containers get no GPU variables."

    def _break_nri(self, node: str = "") -> str:
        self._restart_koordlets(set(map(name_of, self._trouble(node, NRI_DOWN))))
        return "koordlet restarts without NRI."

    def _remove_runtime(self, node: str = "") -> str:
        self._trouble(node, NO_RUNTIME)
        return "New containers get no NVIDIA driver."

    def _start_mps(self, node: str = "") -> str:
        self._store.patch_all(self._trouble(node, MPS), {"metadata": {"labels": {_MPS_LABEL: names.MPS}}})
        return "MPS runs beside HAMi-core."

    def _reload(self, node: str = "") -> str:
        for host in self._nodes(node):
            for box in self._runtime.on(name_of(host)):
                box.lost = True
        return "systemd was reloaded, and running containers lost their cards."

    def _fail_card(self, node: str = "") -> str:
        name = min(map(name_of, self._nodes(node)))
        first, *others = install.device_entries(name)
        condition = {"type": "Healthy", "status": "False", "reason": "Xid79", "message": ""}
        failed = first | {"health": False, "conditions": [condition | {"lastTransitionTime": stamp()}]}
        self._set_cards(name, [failed, *others])
        return f"Card 0 of {name} is unhealthy."

    def _set_cards(self, node: str, entries: list[Obj]) -> None:
        self._store.patch(names.DEVICE.manifest(node), {"spec": {"devices": entries}})

    def _downgrade_hami(self) -> str:
        self._set_hami("v2.4.0")
        return "hami-daemon is at v2.4.0, whose limits do not hold on this driver."

    def _set_hami(self, version: str) -> None:
        if daemon := self._store.get("DaemonSet", names.HAMI_DAEMON, install.NAMESPACE):
            with self._store.edit(daemon) as draft:
                container = ensure(draft, "spec", "template", "spec")["containers"][0]
                container["image"] = install.image(names.HAMI_DAEMON, version)

    def _hand_to_helm(self) -> str:
        self._set_release("koordinator", "default")
        return "Koordinator is now the Helm release koordinator."

    def _set_release(self, name: str | None, namespace: str | None) -> None:
        notes = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace}
        every = (*self._store.all("DaemonSet"), *self._store.all("Deployment"))
        components = (each for each in every if labels_of(each).get(names.APP, "").startswith("koord"))
        self._store.patch_all(components, {"metadata": {"annotations": notes}})

    def _repair(self) -> str:
        troubles = self._runtime.troubles
        self._restart_koordlets({node for node in troubles if NRI_DOWN in troubles[node]})
        troubles.clear()
        self._store.patch_all(self._nodes(""), {"metadata": {"labels": {_MPS_LABEL: None}}})
        for name in map(name_of, self._nodes("")):
            self._set_cards(name, install.device_entries(name))
        self._set_hami(install.HAMI_VERSION)
        self._set_release(None, None)
        return "The GPU nodes are sound again."
