"""Reservations, blocks and sub-blocks as rows, with the cluster's pools placed on them."""

import msgspec

from tpuctl.concurrency import start
from tpuctl.errors import Forbidden, NotFound, Unreachable
from tpuctl.provision.hardware.pool_state import PoolState
from tpuctl.provision.hardware.pools import read_pools
from tpuctl.provision.hardware.reservations import Layout, read_layout, visible_reservations
from tpuctl.session import Session
from tpuctl.tpu.topology import CHIPS_PER_HOST


class ReservationRow(msgspec.Struct):
    name: str
    project: str
    zone: str
    status: str
    hardware: str | None
    mode: str | None
    shared: bool
    health: str
    blocks: int
    hosts: int
    hosts_in_use: int
    chips: int | None
    maintenance: str | None


class BlockRow(msgspec.Struct):
    name: str
    reservation: str
    status: str
    health: str
    sub_blocks: int
    sub_blocks_in_use: int
    sub_blocks_degraded: int
    hosts: int
    hosts_in_use: int
    maintenance: str | None
    pools: list[str] | None


class SubBlockRow(msgspec.Struct):
    name: str
    block: str
    reservation: str
    status: str
    health: str
    hosts: int
    hosts_in_use: int
    hosts_degraded: int
    switch_degraded: bool
    partition_id: str | None
    maintenance: str | None
    pool: str | None
    pool_status: str | None


def reservation_rows(session: Session, *, every: bool) -> list[ReservationRow]:
    return [
        ReservationRow(
            item.name,
            item.project,
            item.zone,
            item.status,
            item.hardware or None,
            item.mode or None,
            item.share_settings.share_type != "LOCAL",
            item.resource_status.health_info.health_status,
            item.resource_status.reservation_block_count,
            item.hosts,
            item.hosts_in_use,
            item.hosts * CHIPS_PER_HOST if item.is_tpu7x else None,
            item.resource_status.reservation_maintenance.status,
        )
        for item in visible_reservations(session)
        if every or item.is_tpu7x
    ]


def _layout_and_pools(session: Session) -> tuple[Layout, list[PoolState] | None]:
    """A reservation can be looked at before any cluster exists, so its pools may be unknown."""
    if not session.is_gke:
        return read_layout(session), None
    reading = start(read_pools, session)
    layout = read_layout(session)
    try:
        return layout, [state for state in reading.result() if state.draws_on(layout.reservation)]
    except (Forbidden, NotFound, Unreachable) as error:
        session.reporter.warn(f"The pools are unknown. {error.message}")
        return layout, None


def block_rows(session: Session) -> list[BlockRow]:
    layout, pools = _layout_and_pools(session)
    return [
        BlockRow(
            block.name,
            layout.reservation.name,
            block.status,
            block.health_info.health_status,
            block.reservation_sub_block_count,
            block.reservation_sub_block_in_use_count,
            block.health_info.degraded_sub_block_count,
            block.count,
            block.hosts_in_use,
            block.maintenance.status,
            None if pools is None else [item.pool.name for item in pools if item.place.block == block.name],
        )
        for block in layout.blocks
    ]


def sub_block_rows(session: Session, blocks: list[str]) -> list[SubBlockRow]:
    layout, pools = _layout_and_pools(session)
    rows = []
    for cube in layout.select(blocks):
        item, health = cube.sub_block, cube.sub_block.health_info
        state = next((state for state in pools or () if state.sits_on(cube)), None)
        rows.append(
            SubBlockRow(
                item.name,
                cube.block.name,
                layout.reservation.name,
                item.status,
                health.health_status,
                item.count,
                item.hosts_in_use,
                health.degraded_host_count,
                bool(health.degraded_infra_count),
                item.physical_topology.sub_block or None,
                item.maintenance.status,
                state.pool.name if state else None,
                state.status if state else None,
            )
        )
    return rows
