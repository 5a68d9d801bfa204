"""Compute Engine reservations, their blocks and sub-blocks, and their maintenance."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from tpuctl.cloud.client import COMPUTE, Google
from tpuctl.cloud.messages import compute_body
from tpuctl.cloud.operations import compute_write
from tpuctl.cloud.records import Record, last_segment, segment_after
from tpuctl.errors import Unreachable
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_HOST

T = TypeVar("T")

_PAGE_SIZE = 500


class UpcomingMaintenance(Record, frozen=True):
    type: str = ""
    maintenance_status: str = ""
    can_reschedule: bool = False
    window_start_time: str = ""
    window_end_time: str = ""
    maintenance_reasons: tuple[str, ...] = ()


class GroupMaintenance(Record, frozen=True):
    upcoming_group_maintenance: UpcomingMaintenance | None = None
    maintenance_pending_count: int = 0
    maintenance_ongoing_count: int = 0
    subblock_infra_maintenance_pending_count: int = 0
    subblock_infra_maintenance_ongoing_count: int = 0

    @property
    def hosts(self) -> int:
        return self.maintenance_pending_count + self.maintenance_ongoing_count

    @property
    def status(self) -> str | None:
        """PENDING or ONGOING, or None when nothing is due."""
        if self.upcoming_group_maintenance and self.upcoming_group_maintenance.maintenance_status:
            return self.upcoming_group_maintenance.maintenance_status
        if self.maintenance_ongoing_count or self.subblock_infra_maintenance_ongoing_count:
            return "ONGOING"
        pending = self.maintenance_pending_count or self.subblock_infra_maintenance_pending_count
        return "PENDING" if pending else None


class Health(Record, frozen=True):
    health_status: str = "UNKNOWN"
    healthy_host_count: int = 0
    degraded_host_count: int = 0
    degraded_infra_count: int = 0
    degraded_sub_block_count: int = 0


class _Physical(Record, frozen=True):
    block: str = ""
    sub_block: str = ""


class _Group(Record, frozen=True):
    name: str = ""
    status: str = ""
    count: int = 0
    in_use_count: int = 0
    in_use_host_count: int = 0
    health_info: Health = Health()
    physical_topology: _Physical = _Physical()

    @property
    def hosts_in_use(self) -> int:
        return self.in_use_host_count or self.in_use_count


class Block(_Group, frozen=True):
    reservation_sub_block_count: int = 0
    reservation_sub_block_in_use_count: int = 0
    maintenance: GroupMaintenance = msgspec.field(default=GroupMaintenance(), name="reservationMaintenance")


class SubBlock(_Group, frozen=True):
    maintenance: GroupMaintenance = msgspec.field(
        default=GroupMaintenance(), name="reservationSubBlockMaintenance"
    )


class _Accelerator(Record, frozen=True):
    accelerator_count: int = 0
    accelerator_type: str = ""


class _Reserved(Record, frozen=True):
    accelerator: _Accelerator = _Accelerator()


class _Aggregate(Record, frozen=True):
    reserved_resources: tuple[_Reserved, ...] = ()
    in_use_resources: tuple[_Reserved, ...] = ()


class _Machine(Record, frozen=True):
    machine_type: str = ""


class _Specific(Record, frozen=True):
    count: int = 0
    in_use_count: int = 0
    instance_properties: _Machine = _Machine()


class _Control(Record, frozen=True):
    reservation_operational_mode: str = ""


class _Sharing(Record, frozen=True):
    share_type: str = "LOCAL"


class _ResourceStatus(Record, frozen=True):
    reservation_block_count: int = 0
    reservation_maintenance: GroupMaintenance = GroupMaintenance()
    health_info: Health = Health()


class Reservation(Record, frozen=True):
    name: str = ""
    self_link: str = ""
    status: str = ""
    aggregate_reservation: _Aggregate = _Aggregate()
    specific_reservation: _Specific = _Specific()
    advanced_deployment_control: _Control = _Control()
    share_settings: _Sharing = _Sharing()
    resource_status: _ResourceStatus = _ResourceStatus()

    @property
    def project(self) -> str:
        """The owner, which for a shared reservation is not the cluster's project."""
        return segment_after("projects", self.self_link)

    @property
    def zone(self) -> str:
        return segment_after("zones", self.self_link)

    @property
    def mode(self) -> str:
        return self.advanced_deployment_control.reservation_operational_mode

    @property
    def all_capacity(self) -> bool:
        return self.mode == "ALL_CAPACITY"

    @property
    def hardware(self) -> str:
        reserved = self.aggregate_reservation.reserved_resources
        accelerator = last_segment(reserved[0].accelerator.accelerator_type) if reserved else ""
        return accelerator or self.specific_reservation.instance_properties.machine_type

    @property
    def is_tpu7x(self) -> bool:
        return self.hardware.startswith(labels.TPU7X)

    @property
    def hosts(self) -> int:
        return _hosts(self.aggregate_reservation.reserved_resources) or self.specific_reservation.count

    @property
    def hosts_in_use(self) -> int:
        return _hosts(self.aggregate_reservation.in_use_resources) or self.specific_reservation.in_use_count

    @property
    def scope(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}"

    def path(self, block: str = "", sub_block: str = "") -> str:
        steps = {"reservations": self.name, "reservationBlocks": block, "reservationSubBlocks": sub_block}
        return "/".join(f"{collection}/{name}" for collection, name in steps.items() if name)


def _hosts(resources: tuple[_Reserved, ...]) -> int:
    # A reservation counts chips, while its blocks count hosts.
    return sum(item.accelerator.accelerator_count for item in resources) // CHIPS_PER_HOST


class _Page(msgspec.Struct, Generic[T], rename="camel"):
    items: T | None = None
    next_page_token: str = ""
    unreachables: tuple[str, ...] = ()


class _Scoped(Record, frozen=True):
    reservations: tuple[Reservation, ...] = ()


def _pages(google: Google, path: str, into: type[T]) -> Iterator[_Page[T]]:
    page_type: type[_Page[T]] = _Page[into]  # type: ignore[valid-type]
    token = ""
    while True:
        page = google.get(COMPUTE, path, into=page_type, query={"maxResults": _PAGE_SIZE, "pageToken": token})
        yield page
        if not (token := page.next_page_token):
            return


def _items(google: Google, path: str, into: type[list[T]]) -> list[T]:
    return [item for page in _pages(google, path, into) for item in page.items or ()]


def list_reservations(google: Google, project: str, place: str = "") -> list[Reservation]:
    """Those in `place`, a zone or a region; without one, all."""
    if place.count("-") > 1:
        return _items(google, f"projects/{project}/zones/{place}/reservations", list[Reservation])
    found: list[Reservation] = []
    for page in _pages(google, f"projects/{project}/aggregated/reservations", dict[str, _Scoped]):
        # The list is quietly partial when a zone is down, and a missing reservation would read as absent.
        if down := [scope for scope in page.unreachables if _within(last_segment(scope), place)]:
            message = f"Compute Engine cannot list the reservations in {', '.join(down)} now."
            raise Unreachable(message, fix="Try again, or pass --zone.")
        found += (item for scoped in (page.items or {}).values() for item in scoped.reservations)
    return [item for item in found if _within(item.zone, place)]


def _within(location: str, region: str) -> bool:
    return not region or f"{location}-".startswith(f"{region}-")


def list_blocks(google: Google, reservation: Reservation) -> list[Block]:
    return _items(google, f"{reservation.scope}/{reservation.path()}/reservationBlocks", list[Block])


def list_sub_blocks(google: Google, reservation: Reservation, block: str) -> list[SubBlock]:
    return _items(
        google, f"{reservation.scope}/{reservation.path(block)}/reservationSubBlocks", list[SubBlock]
    )


def start_block_maintenance(google: Google, reservation: Reservation, block: str, scope: str) -> None:
    """`scope` is ALL, RUNNING_VMS or UNUSED_CAPACITY."""
    body = compute_body("ReservationsBlocksPerformMaintenanceRequest", maintenance_scope=scope)
    compute_write(google, "POST", reservation.scope, f"{reservation.path(block)}/performMaintenance", body)


def start_sub_block_maintenance(google: Google, reservation: Reservation, block: str, sub_block: str) -> None:
    compute_write(
        google, "POST", reservation.scope, f"{reservation.path(block, sub_block)}/performMaintenance"
    )


class _InstanceStatus(Record, frozen=True):
    upcoming_maintenance: UpcomingMaintenance | None = None


class _Instance(Record, frozen=True):
    resource_status: _InstanceStatus = _InstanceStatus()


def node_maintenance(google: Google, project: str, zone: str, node: str) -> UpcomingMaintenance | None:
    instance = google.get(COMPUTE, f"projects/{project}/zones/{zone}/instances/{node}", into=_Instance)
    return instance.resource_status.upcoming_maintenance


def start_node_maintenance(google: Google, project: str, zone: str, node: str) -> None:
    compute_write(google, "POST", f"projects/{project}/zones/{zone}", f"instances/{node}/performMaintenance")
