"""`tpuctl reservations`: the capacity under the cluster, and its maintenance."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli import pool_options as options
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import Cell, fields, table
from tpuctl.cli.views.reservations import short_name, styled
from tpuctl.reports import counted, listed

if TYPE_CHECKING:
    from tpuctl.provision.hardware.maintenance import Event, StartRequest

app = group()

_READS = Uses.CLUSTER | Uses.GOOGLE


class Scope(StrEnum):
    all = "all"
    running = "running"
    unused = "unused"


def _show(
    run: Invocation, data: object, headers: Sequence[str], rows: Sequence[Sequence[Cell]], empty: str
) -> None:
    run.out.show(data, lambda: table(headers, rows, run.out.width) if rows else [])
    if not rows:
        run.out.info(empty)


@command(app, "list", example="tpuctl reservations list --project my-project", uses=_READS)
def list_(
    run: Invocation,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
    every: Annotated[bool, typer.Option("--all", help="Also those of other hardware.")] = False,
) -> None:
    """List the project's TPU7x reservations."""
    from tpuctl.provision.hardware.discovery import reservation_rows

    found = reservation_rows(run.session, every=every)
    headers = (
        "NAME",
        "ZONE",
        "MODE",
        "HEALTH",
        "HOSTS USED",
        "MAINTENANCE?",
        "BLOCKS?",
        "HARDWARE?",
        "OWNER?",
    )
    rows = [
        (
            item.name,
            item.zone,
            item.mode,
            styled(item.health if item.status == "READY" else item.status),
            f"{item.hosts_in_use}/{item.hosts}",
            styled(item.maintenance),
            item.blocks,
            item.hardware,
            item.project,
        )
        for item in found
    ]
    _show(
        run, found, headers, rows, "None found. For a shared reservation, pass --reservation-project OWNER."
    )


_Name = Annotated[str | None, typer.Argument(metavar="[RESERVATION]", help="The same as --reservation.")]


def _choose(run: Invocation, name: str | None) -> None:
    import msgspec

    if name:
        run.session.settings = msgspec.structs.replace(run.session.settings, reservation=name)


@command(app, "blocks", example="tpuctl reservations blocks", uses=_READS)
def blocks_(
    run: Invocation,
    name: _Name = None,
    reservation: options.Reservation = None,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
) -> None:
    """List a reservation's blocks. A slice never spans two."""
    from tpuctl.provision.hardware.discovery import block_rows

    _choose(run, name)
    found = block_rows(run.session)
    headers = ("NAME", "HEALTH", "HOSTS USED", "MAINTENANCE", "POOLS", "SUB-BLOCKS USED?", "DEGRADED?")
    rows = [
        (
            item.name,
            styled(item.health if item.status == "READY" else item.status),
            f"{item.hosts_in_use}/{item.hosts}",
            styled(item.maintenance),
            "?" if item.pools is None else len(item.pools),
            f"{item.sub_blocks_in_use}/{item.sub_blocks}",
            item.sub_blocks_degraded,
        )
        for item in found
    ]
    _show(run, found, headers, rows, "The reservation shows no blocks.")


@command(app, "sub-blocks", example="tpuctl reservations sub-blocks --block 1", uses=_READS)
def sub_blocks(
    run: Invocation,
    name: _Name = None,
    reservation: options.Reservation = None,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
    blocks: options.Blocks = None,
) -> None:
    """List a reservation's sub-blocks, and the pool that sits on each."""
    from tpuctl.provision.hardware.discovery import sub_block_rows

    _choose(run, name)
    found = sub_block_rows(run.session, blocks or [])
    headers = ("BLOCK", "SUB-BLOCK", "HEALTH", "USED", "MAINTENANCE", "POOL", "POOL STATUS?", "DEGRADED?")
    rows = [
        (
            short_name(item.block, item.reservation),
            short_name(item.name, item.block),
            styled(item.health if item.status == "READY" else item.status),
            f"{item.hosts_in_use}/{item.hosts}",
            styled(item.maintenance),
            item.pool,
            styled(item.pool_status),
            _damage(item.hosts_degraded, item.switch_degraded),
        )
        for item in found
    ]
    _show(run, found, headers, rows, "The reservation shows no sub-blocks.")


def _damage(hosts: int, switch: bool) -> str | None:
    return (
        ", ".join(filter(None, (counted(hosts, "host") if hosts else "", "switch" if switch else ""))) or None
    )


@command(
    app,
    "maintenance",
    example="tpuctl reservations maintenance\ntpuctl reservations maintenance --start --sub-block 7",
    uses=_READS | Uses.CONSENT,
)
def maintenance(
    run: Invocation,
    name: _Name = None,
    reservation: options.Reservation = None,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
    block: Annotated[str | None, typer.Option(metavar="BLOCK", help="This block, by name or number.")] = None,
    sub_block: Annotated[
        str | None, typer.Option(metavar="SUB_BLOCK", help="This sub-block, by name or number.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="This node.")] = None,
    start: Annotated[bool, typer.Option("--start", help="Start the pending event there now.")] = False,
    scope: Annotated[Scope, typer.Option(help="Which hosts of a block to start on.")] = Scope.all,
    dry_run: options.DryRun = False,
) -> None:
    """List maintenance events and the jobs they would hit, or start one early."""
    from tpuctl.provision.hardware.maintenance import StartRequest, list_events

    _choose(run, name)
    if start:
        _start(run, StartRequest(block, sub_block, node, scope.value), dry_run)
        return
    events = list_events(run.session, block, sub_block, node)
    headers = ("NAME", "STATUS", "STARTS", "JOBS", "CAN START?", "HOSTS?", "ENDS?", "REASONS?")
    rows = [
        (
            short_name(event.name, event.reservation),
            styled(event.status),
            _minute(event.window_start),
            "?" if event.jobs is None else listed(event.jobs, 2) or None,
            {True: "yes", False: "no", None: "?"}[event.can_start],
            event.hosts,
            _minute(event.window_end),
            ", ".join(event.reasons) or None,
        )
        for event in events
    ]
    _show(run, events, headers, rows, "No maintenance is pending.")


def _minute(moment: str | None) -> str | None:
    from datetime import UTC, datetime

    try:
        return f"{datetime.fromisoformat(moment or '').astimezone(UTC):%FT%R}Z"
    except ValueError:
        return moment


def _start(run: Invocation, request: StartRequest, dry_run: bool) -> None:
    from tpuctl.provision.hardware.maintenance import plan_start

    plan, begin = plan_start(run.session, request)
    event, out = plan.event, run.out
    subject = f"Maintenance of {event.level} {event.name}"
    verdict = f"{subject} is already under way."
    if plan.action != "unchanged":
        out.note(fields([("Cluster", run.session.cluster_ref), *_impact(event, plan.nodes)], out.width))
        if event.slices:
            out.warn("These Slices will fail. Google asks that super-slices be deleted first.")
        if plan.hosts_elsewhere:
            out.warn(f"It also stops {counted(plan.hosts_elsewhere, 'host')} in use outside this cluster.")
        verdict = f"{subject} can start now. Nothing was changed."
        if not dry_run:
            out.confirm("Start it now? It cannot be stopped.")
            run.on_interrupt = "It may have started: see `tpuctl reservations maintenance`."
            begin()
            event.status, event.can_start, verdict = "ONGOING", False, f"{subject} has started."
    out.show(plan, lambda: [verdict])


def _impact(event: Event, nodes: int) -> list[tuple[str, object]]:
    return [
        (event.level.capitalize(), event.name),
        ("Due", _minute(event.window_start)),
        ("Reasons", ", ".join(event.reasons)),
        ("Nodes hit", nodes),
        ("Jobs hit", ", ".join(event.jobs or ()) or "none"),
        ("Slices hit", ", ".join(event.slices or ()) or "none"),
    ]
