"""koordlet's hook, NVIDIA's runtime and HAMi-core: what a container is given as it starts."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from tpuctl.errors import TpuctlError
from tpuctl.gpu import flags, names
from tpuctl.gpu.agents import main_container
from tpuctl.gpu.amounts import whole
from tpuctl.gpu.records import Container, Pod
from tpuctl.sandbox.cluster.gpu.install import CARD_BYTES, CARDS, POOL
from tpuctl.sandbox.cluster.gpu.scheduler import running
from tpuctl.sandbox.cluster.objects import Obj, ensure, labels_of, uid_of
from tpuctl.sandbox.cluster.runs import Run
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

NRI_DOWN, HOOK_LOST, MPS, NO_RUNTIME = "nri-down", "hook-lost", "mps", "no-runtime"
_APPETITE = "TPUCTL_SANDBOX_GPU_MEMORY"


@dataclass
class Box:
    """One container's view of its node."""

    pod: Pod
    run: Run
    variables: dict[str, str]
    minors: list[int] | None
    """None without the driver."""
    limit: int = 0
    used: int = 0
    hangs: bool = False
    lost: bool = False


class Runtime:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.boxes: dict[tuple[str, str], Box] = {}
        self.troubles: defaultdict[str, set[str]] = defaultdict(set)

    def on(self, node: str) -> list[Box]:
        return [box for box in self.boxes.values() if box.pod.spec.node_name == node and not box.run.is_over]

    def start(self, obj: Obj, spec: Obj, run: Run) -> None:
        node = obj["spec"]["nodeName"]
        if labels_of(self._store.get("Node", node) or {}).get(labels.NODE_POOL) != POOL:
            return
        pod, container = msgspec.convert(obj, Pod), msgspec.convert(spec, Container)
        if pod.metadata.labels.get(names.APP) == names.KOORDLET:
            run.said = self._koordlet_lines(node, container)
            return
        # Every image is taken for a CUDA image, which asks for all cards.
        variables = {names.VISIBLE_DEVICES: "all"} | container.variables | self._injected(pod)
        visible = "all" if container.security_context.privileged else variables[names.VISIBLE_DEVICES]
        minors = [minor for minor in range(CARDS) if visible == "all" or str(minor) in visible.split(",")]
        box = Box(pod, run, variables, None if NO_RUNTIME in self.troubles[node] else minors)
        if names.PRELOAD in variables:
            self._preload(box, node)
        with suppress(TpuctlError):
            self._allocate(box, whole(variables.get(_APPETITE, 0)))
        self.boxes[uid_of(obj), container.name] = box

    def _koordlet_lines(self, node: str, koordlet: Container) -> list[str]:
        on = flags.is_on(koordlet, names.INJECTION_GATE)
        nri = "start failed" if NRI_DOWN in self.troubles[node] else "has started"
        return [
            f"runtime hook plugin {names.INJECTION_GATE} enable {str(on).lower()}",
            f"nri mode runtime hook server {nri}",
        ]

    def _injected(self, pod: Pod) -> dict[str, str]:
        node = pod.spec.node_name
        koordlet = running(self._store, names.KOORDLET, node)
        hooked = koordlet and flags.is_on(main_container(koordlet.spec), names.INJECTION_GATE)
        with suppress(TpuctlError):  # a failed hook does not stop the container
            return pod.environment if hooked and not self.troubles[node] & {NRI_DOWN, HOOK_LOST} else {}
        return {}

    def _preload(self, box: Box, node: str) -> None:
        daemon = running(self._store, names.HAMI_DAEMON, node)
        version = daemon and flags.version_of(main_container(daemon.spec))
        limit = box.variables.get(names.MEMORY_LIMIT, "")
        if version and version >= (2, 6) and limit.isdecimal():
            box.limit = int(limit)
        if MPS in self.troubles[node]:
            box.hangs = True
            box.run.said.append("[HAMI-core Msg]: Initializing.....")

    def free_for(self, box: Box) -> int:
        others = (each for each in self.on(box.pod.spec.node_name) if each.minors)
        return CARD_BYTES - sum(
            each.used for each in others if (each.minors or [])[:1] == (box.minors or [])[:1]
        )

    def _allocate(self, box: Box, wanted: int) -> None:
        """A container that is refused lives on, so that it can be looked into."""
        if not wanted or box.hangs:
            return
        over_limit = 0 < box.limit < wanted
        if not box.minors:
            box.run.said.append("RuntimeError: no CUDA-capable device is detected")
        elif over_limit or wanted > self.free_for(box):
            box.run.said += [f"[HAMI-core ERROR]: Device 0 OOM {wanted} / {box.limit}"] * over_limit
            box.run.said.append("RuntimeError: CUDA out of memory.")
        else:
            box.used = wanted

    def report_usage(self) -> None:
        store = self._store
        alive = {uid_of(pod) for pod in store.all("Pod")}
        self.boxes = {key: box for key, box in self.boxes.items() if key[0] in alive}
        for node in {box.pod.spec.node_name for box in self.boxes.values() if box.used}:
            kind = names.NODE_METRIC.kind
            metric = store.get(kind, node) or store.create(kind, names.NODE_METRIC.manifest(node))
            with store.edit(metric) as draft:
                ensure(draft, "status")["podsMetric"] = [_usage(box) for box in self.on(node) if box.used]


def _usage(box: Box) -> Obj:
    device = {"type": "gpu", "minor": (box.minors or [0])[0], "health": False}
    usage = {"devices": [device | {"resources": {names.MEMORY: str(box.used)}}]}
    return {"name": box.pod.name, "namespace": box.pod.namespace, "podUsage": usage}
