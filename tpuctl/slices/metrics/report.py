"""Both sources at once. Either may be missing."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from tpuctl.concurrency import start
from tpuctl.errors import TpuctlError
from tpuctl.session import Session
from tpuctl.slices.metrics.cloud import CloudMetrics, read_cloud_metrics
from tpuctl.slices.metrics.controller import ControllerMetrics, read_controller_metrics

T = TypeVar("T")


class Missing(msgspec.Struct, frozen=True):
    reason: str
    fix: str
    exit_code: int


class Metrics(msgspec.Struct, frozen=True):
    cloud_monitoring: CloudMetrics | None
    controller: ControllerMetrics | None
    missing: dict[str, Missing]
    """By source."""

    @property
    def exit_code(self) -> int:
        """0 if either source answered. Else that of the graver failure."""
        if self.cloud_monitoring or self.controller:
            return 0
        return max(item.exit_code for item in self.missing.values())


def read_metrics(session: Session, window: int) -> Metrics:
    missing: dict[str, Missing] = {}

    def attempt(source: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except TpuctlError as error:
            missing[source] = Missing(f"{error.message} {error.detail}".strip(), error.fix, error.exit_code)
            return None

    # Google is asked for metrics only once the cluster that Kubernetes calls reach is proven to be the same.
    proven = attempt("cloud_monitoring", session.connect_gke)
    controller = start(attempt, "controller", lambda: read_controller_metrics(session.kube))
    cloud = None
    if proven:
        cloud = attempt(
            "cloud_monitoring", lambda: read_cloud_metrics(session.google, session.cluster_ref, window)
        )
    return Metrics(cloud, controller.result(), missing)
