"""`tpuctl slices`: the hardware that GKE has wired together."""

from typing import Annotated

import typer

from tpuctl.cli.command import Invocation, command, group
from tpuctl.cli.views import slices as view
from tpuctl.tpu.topology import parse_topology

app = group()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The Slice.")]


@command(app, "list", example="tpuctl slices list --job train\ntpuctl slices list --state idle --watch")
def list_(
    run: Invocation,
    job: Annotated[str | None, typer.Option(help="Only the Slices of this job.")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(help="Only this state (ACTIVE, FAILED...), or idle, in-use, hand-made or stuck."),
    ] = None,
    topology: Annotated[str | None, typer.Option(help="Only this shape.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only those used by jobs of this namespace.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the list current.")] = False,
) -> None:
    """List Slices with their state and their job, in all namespaces."""
    from tpuctl.slices.listing import SliceFilter, list_slices, watch_slices

    states = tuple(part.strip() for text in state or () for part in text.split(","))
    shape = None if topology is None else parse_topology(topology)
    wanted = SliceFilter(None if run.all_namespaces else namespace, job, states, shape)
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
