"""`tpuctl slices`: the hardware that GKE has wired together."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli import completion
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import change_table
from tpuctl.cli.views import slices as view
from tpuctl.clock import parse_duration
from tpuctl.reports import Change, counted, listed
from tpuctl.text import comma_separated
from tpuctl.tpu.topology import parse_topology

if TYPE_CHECKING:
    from tpuctl.slices.removal import Removal

app = group()

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The Slice.", autocompletion=completion.slice_names)
]
Wait = Annotated[bool, typer.Option(help="Wait until GKE has finished.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done.")]


@command(app, "list", example="tpuctl slices list --job train\ntpuctl slices list --state idle --watch")
def list_(
    run: Invocation,
    job: Annotated[
        str | None, typer.Option(help="Only the Slices of this job.", autocompletion=completion.job_names)
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(help="Only this state (ACTIVE, FAILED...), or idle, in-use, hand-made or stuck."),
    ] = None,
    topology: Annotated[
        str | None, typer.Option(help="Only this shape.", autocompletion=completion.topologies)
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only those used by jobs of this namespace.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the list current.")] = False,
) -> None:
    """List Slices with their state and their job, in all namespaces."""
    from tpuctl.slices.listing import SliceFilter, list_slices, watch_slices

    shape = None if topology is None else parse_topology(topology)
    wanted = SliceFilter(None if run.all_namespaces else namespace, job, comma_separated(state), shape)
    if watch:
        with run.out.live() as show:
            for rows in watch_slices(run.session, wanted, run.session.deadline):
                show(rows, lambda: view.slice_table(rows, run.out.width) or ["No Slices."])  # noqa: B023
        return
    rows = list_slices(run.session, wanted)
    run.out.show(rows, lambda: view.slice_table(rows, run.out.width))
    if not run.out.structured:
        empty = "No Slices." if wanted == SliceFilter() else "No Slice matches."
        run.out.note(view.problem_lines(rows, run.out.width) if rows else [empty])


@command(app, "describe", example="tpuctl slices describe s-4x4x4-74d3fb0b")
def describe(run: Invocation, name: Name) -> None:
    """Show one Slice: its job, its conditions, and the health of its cubes."""
    from tpuctl.slices.listing import describe_slice

    detail = describe_slice(run.session, name)
    run.out.show(detail, lambda: view.slice_detail(detail, run.out.width))


@command(
    app,
    "trace",
    uses=Uses.CLUSTER | Uses.NAMESPACE,
    example="tpuctl slices trace train\ntpuctl slices trace s-4x4x4-74d3fb0b --no-follow",
)
def trace(
    run: Invocation,
    name: Annotated[
        str,
        typer.Argument(
            metavar="JOB|SLICE", help="What to follow.", autocompletion=completion.job_and_slice_names
        ),
    ],
    follow: Annotated[bool, typer.Option(help="Go on until it has ended.")] = True,
) -> None:
    """Follow Slices from creation to deletion, with what Kueue and the nodes did meanwhile."""
    from tpuctl.slices import trace as tracing

    for entries in tracing.trace(run.session, name, follow=follow):
        if follow and run.out.structured:
            for entry in entries:
                run.out.data(entry, streamed=True)
        else:
            run.out.show(entries, partial(view.timeline, entries, run.out.width))


@command(app, "create", example="tpuctl slices create mine --topology 4x4x8")
def create(
    run: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name for it.")],
    topology: Annotated[
        str, typer.Option(help="Its shape, such as 2x2x2 or 4x8x8.", autocompletion=completion.topologies)
    ],
    partition: Annotated[
        list[str] | None,
        typer.Option(help="Take this partition id, sub-block or pool. Repeat it, or use commas."),
    ] = None,
    block: Annotated[str | None, typer.Option(help="Pick from this block.")] = None,
    allow_degraded: Annotated[bool, typer.Option("--allow-degraded", help="Accept degraded cubes.")] = False,
    wait: Wait = True,
    dry_run: DryRun = False,
) -> None:
    """Make a Slice for a scheduler of your own, on healthy free partitions."""
    from tpuctl.slices.creation import NewSlice, create_slice, plan_slice

    wanted = NewSlice(name, parse_topology(topology), comma_separated(partition), block, allow_degraded)
    if wanted.topology.warning:
        run.out.warn(wanted.topology.warning)
    plan = plan_slice(run.session, wanted)
    if dry_run:
        run.out.manifests([plan.manifest])
        return
    run.out.info(f"Cluster {run.session.kube.target}")
    where = listed(dict.fromkeys(item.sub_block for item in plan.partitions), 3)
    run.out.info(f"Slice {name} exists already." if plan.exists else f"Creating Slice {name} on {where}.")
    if plan.beside_kueue and not plan.exists:
        run.out.warn("Kueue does not see hand-made Slices: a job that it places on these nodes cannot start.")
    run.on_interrupt = f"The Slice goes on forming: follow it with `tpuctl slices trace {name}`."
    row = create_slice(run.session, plan, wait=wait)
    run.out.show(row, lambda: view.slice_table([row], run.out.width))


@command(app, "delete", uses=Uses.CLUSTER | Uses.CONSENT, example="tpuctl slices delete mine")
def delete(
    run: Invocation,
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="The Slices.", autocompletion=completion.slice_names),
    ],
    evict: Annotated[
        bool, typer.Option("--evict", "--force", help="Also if it is in use. Its whole job is stopped.")
    ] = False,
    wait: Wait = True,
    dry_run: DryRun = False,
) -> int:
    """Delete Slices that nothing is using."""
    from tpuctl.slices.removal import plan_delete

    judge = partial(plan_delete, run.session, names, evict=evict)
    changes = _carry_out(run, judge(), wait=wait, dry_run=dry_run, recheck=None if evict else judge)
    return int(any(change.action != "deleted" for change in changes))


@command(app, "prune", uses=Uses.CLUSTER | Uses.CONSENT, example="tpuctl slices prune --idle-for 1h")
def prune(
    run: Invocation,
    idle_for: Annotated[str, typer.Option(help="Only those that have been idle this long.")] = "0s",
    wait: Wait = True,
    dry_run: DryRun = False,
) -> None:
    """Delete the idle Slices that Kueue's controller keeps for reuse."""
    from tpuctl.slices.removal import plan_prune

    seconds = parse_duration(idle_for)
    if not _carry_out(run, plan_prune(run.session.kube, seconds), wait=wait, dry_run=dry_run):
        run.out.info("No Slice is idle.")


def _carry_out(
    run: Invocation,
    plan: "list[Removal]",
    *,
    wait: bool,
    dry_run: bool,
    recheck: Callable[[], object] | None = None,
) -> list[Change]:
    from tpuctl.slices.removal import remove

    changes = [removal.change for removal in plan]
    doomed = sum(change.action == "deleted" for change in changes)
    if doomed and not dry_run:
        run.out.note(
            [f"Cluster {run.session.kube.target}", *change_table(changes, run.out.width, planned=True)]
        )
        run.out.confirm(f"Delete {counted(doomed, 'Slice')}?")
        if recheck:  # a pod that started while the prompt waited leaves no mark on a hand-made Slice
            recheck()
        run.on_interrupt = "Any teardown that has begun goes on: see `tpuctl slices list`."
        changes = remove(run.session, plan, wait=wait)
        run.out.show(changes, lambda: map(_outcome, changes))
    else:
        run.out.show(changes, lambda: change_table(changes, run.out.width, planned=True) if changes else [])
    return changes


def _outcome(change: Change) -> str:
    return f"Slice {change.name} {change.action}" + (
        "." if change.action == "deleted" else f": {change.detail}."
    )
