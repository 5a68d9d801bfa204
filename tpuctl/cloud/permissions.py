"""Asking Google what the caller may do."""

from collections.abc import Sequence

from tpuctl.cloud.client import PROJECTS, Google
from tpuctl.cloud.records import Record

CLUSTER_PERMISSIONS = (
    "container.clusters.get",
    "container.clusters.update",
    "container.operations.get",
    "container.operations.list",
    "compute.resourcePolicies.get",
    "compute.resourcePolicies.create",
    "compute.regionOperations.get",
)
"""What creating pools needs in the cluster's project."""

RESERVATION_PERMISSIONS = (
    "compute.reservations.list",
    "compute.reservationBlocks.list",
    "compute.reservationSubBlocks.list",
)
"""What it needs in the project that owns the reservation."""


class _Granted(Record, frozen=True):
    permissions: tuple[str, ...] = ()


def missing_permissions(google: Google, project: str, wanted: Sequence[str]) -> list[str]:
    """Those not held on the project as a whole. A grant on a single resource does not show here."""
    path = f"v1/projects/{project}:testIamPermissions"
    granted = google.call(PROJECTS, "POST", path, body={"permissions": wanted}, into=_Granted)
    return [permission for permission in wanted if permission not in granted.permissions]
