"""What runs on each GPU node, and so whether a share there can be enforced."""

from collections.abc import Iterable, Mapping

from tpuctl.gpu import flags, names
from tpuctl.gpu.records import Container, Pod, PodSpec

_MANAGER_CONTAINER = "manager"


def main_container(spec: PodSpec) -> Container:
    known = (names.KOORDLET, _MANAGER_CONTAINER)
    return min(spec.containers, key=lambda each: each.name not in known, default=Container())


def is_hami(app: str) -> bool:
    return app.startswith("hami")


def hami_mismatch(daemon: Pod, driver: str) -> str:
    version, major = flags.version_of(main_container(daemon.spec)), driver.partition(".")[0]
    if version and version < (2, 6) and major.isdecimal() and int(major) >= 570:
        return f"driver {driver} needs HAMi-core v2.6 but has v{version[0]}.{version[1]}"
    return ""


class Agents:
    """The pods of koordlet and of the HAMi daemon, by node."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self.koordlets: dict[str, Pod] = {}
        self.hami: dict[str, Pod] = {}
        for pod in pods:
            app = pod.metadata.labels.get(names.APP)
            if app and not pod.finished and (app == names.KOORDLET or is_hami(app)):
                known = self.hami if is_hami(app) else self.koordlets
                if pod.ready or pod.spec.node_name not in known:
                    known[pod.spec.node_name] = pod

    def injection_obstacle(self, node: str) -> str:
        """Why new containers there get no variables; empty if nothing is known to stop it."""
        koordlet = self.koordlets.get(node)
        if not koordlet or not koordlet.ready:
            return "koordlet is not running"
        if not flags.is_on(main_container(koordlet.spec), names.INJECTION_GATE):
            return f"koordlet's gate {names.INJECTION_GATE} is off"
        return ""

    def limit_obstacle(self, node: str, labels: Mapping[str, str]) -> str:
        """`labels` are those of the node, or of its Device object."""
        daemon, driver = self.hami.get(node), labels.get(names.DRIVER, "")
        library = (
            hami_mismatch(daemon, driver) if daemon and daemon.ready else "the HAMi daemon is not running"
        )
        return self.injection_obstacle(node) or library
