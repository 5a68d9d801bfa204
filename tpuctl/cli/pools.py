"""`tpuctl pools`: TPU node pools, one to a sub-block."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from tpuctl.cli import pool_options as options
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import table
from tpuctl.cli.views.provisioning import confirm_plan, show_plan, show_result
from tpuctl.cli.views.reservations import short_name, styled
from tpuctl.errors import UsageError
from tpuctl.provision.hardware.pool_request import MAX_OPERATIONS
from tpuctl.reports import Change

app = group()

_CHANGES = Uses.CLUSTER | Uses.GOOGLE | Uses.CONSENT


@command(app, "list", example="tpuctl pools list", uses=Uses.CLUSTER | Uses.GOOGLE)
def list_(run: Invocation) -> None:
    """List the cluster's TPU7x node pools, with their nodes and sub-blocks."""
    from tpuctl.provision.hardware.pools import pool_rows

    pools = pool_rows(run.session)
    headers = ("NAME", "STATUS", "NODES", "BLOCK", "SUB-BLOCK", "MANAGED", "RESERVATION?", "VERSION?")
    rows = [
        (
            pool.name,
            styled(pool.status),
            f"{'?' if pool.nodes is None else pool.nodes}/{pool.wanted_nodes}",
            short_name(pool.block, pool.reservation),
            short_name(pool.sub_block, pool.block),
            "yes" if pool.managed else "no",
            pool.reservation,
            pool.version,
        )
        for pool in pools
    ]
    run.out.show(pools, lambda: table(headers, rows, run.out.width) if rows else [])
    if not pools:
        run.out.info(f"Cluster {run.session.cluster_ref} has no TPU7x pools.")
        run.out.info("`tpuctl setup` creates them.")
    for pool in pools:
        if pool.message:
            run.out.warn(f"{pool.name}: {pool.message}")


@command(
    app,
    "create",
    example="tpuctl pools create\ntpuctl pools create --block 1 --count 8 --healthy-only",
    uses=_CHANGES,
)
def create(
    run: Invocation,
    request: options.NewPools,
    include_foreign: options.IncludeForeign = False,
    dry_run: options.DryRun = False,
) -> int:
    """Create a 16-node pool on each free sub-block. A second run changes nothing."""
    from tpuctl.provision.hardware.pools import apply_pools, plan_pools

    plan = plan_pools(run.session, replace(request, include_foreign=include_foreign))
    run.out.info(f"Cluster {run.session.cluster_ref}, reservation {plan.layout.reservation.name}")
    return _carry_out(run, plan.changes, partial(apply_pools, run.session, plan), dry_run)


@command(
    app,
    "delete",
    example="tpuctl pools delete tpu7x-3fa9-01-007\ntpuctl pools delete --block 1 --sub-block 7",
    uses=_CHANGES,
)
def delete(
    run: Invocation,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Pools to delete.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every TPU7x pool that tpuctl made.")] = False,
    reservation: options.Reservation = None,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
    blocks: options.Blocks = None,
    sub_blocks: options.SubBlocks = None,
    include_foreign: options.IncludeForeign = False,
    parallel: options.Parallel = MAX_OPERATIONS,
    dry_run: options.DryRun = False,
) -> int:
    """Delete pools. One that a job or a Slice is on is refused."""
    from tpuctl.provision.hardware.pool_apply import apply_steps
    from tpuctl.provision.hardware.pools import PoolSelection, plan_deletion

    if [bool(names), bool(blocks or sub_blocks), every].count(True) != 1:
        raise UsageError(
            "Say in one way which pools to delete.", fix="Give names, --block, --sub-block or --all."
        )
    selection = PoolSelection(
        tuple(names or ()), tuple(blocks or ()), tuple(sub_blocks or ()), include_foreign
    )
    steps = plan_deletion(run.session, selection)
    changes = [step.change for step in steps]
    run.out.info(f"Cluster {run.session.cluster_ref}")
    return _carry_out(run, changes, partial(apply_steps, run.session, steps, parallel), dry_run)


def _carry_out(
    run: Invocation, changes: Sequence[Change], apply: Callable[[list[Change]], None], dry_run: bool
) -> int:
    from tpuctl.provision.hardware.pool_apply import RESUME
    from tpuctl.provision.outcome import outcome_of

    acts = not dry_run and any(change.action in ("created", "deleted") for change in changes)
    if acts:
        show_plan(run, changes, {})
        confirm_plan(run, changes)
        run.on_interrupt = RESUME
        results: list[Change] = []
        apply(results)
        changes = outcome_of(changes, results).changes
    return show_result(run, changes, {}, dry_run=dry_run, followed=acts)
