"""`tpuctl capacity`: the map of the fleet, and whether a shape fits."""

from collections.abc import Callable
from typing import Annotated

import typer

from tpuctl.cli import completion
from tpuctl.cli.command import Invocation, command, group
from tpuctl.cli.terminal import Line
from tpuctl.cli.views import capacity as view
from tpuctl.errors import UsageError
from tpuctl.tpu.fit import Request
from tpuctl.tpu.topology import parse_topology

app = group()


@command(
    app,
    "capacity",
    example="tpuctl capacity\ntpuctl capacity --cubes\ntpuctl capacity --topology 4x8x8 --replicas 2",
)
def capacity(
    run: Invocation,
    topology: Annotated[
        str | None,
        typer.Option(
            help="Say whether this shape fits now, and exit 1 if not.", autocompletion=completion.topologies
        ),
    ] = None,
    replicas: Annotated[int, typer.Option(min=1, help="How many slices of that shape.")] = 1,
    healthy_only: Annotated[bool, typer.Option("--healthy-only", help="Leave out degraded cubes.")] = False,
    across_blocks: Annotated[
        bool, typer.Option("--across-blocks", help="Let each replica take a block of its own.")
    ] = False,
    cubes: Annotated[
        bool, typer.Option("--cubes", help="A row for each cube, naming any node at fault.")
    ] = False,
    block: Annotated[str | None, typer.Option(help="Show only this block.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it current.")] = False,
) -> int:
    """Draw each block as a map of cubes, or say whether a shape fits now."""
    if topology is None and (replicas > 1 or healthy_only or across_blocks):
        message = "--replicas, --healthy-only and --across-blocks describe a request."
        raise UsageError(message, fix="Give its shape with --topology.")
    if topology is not None and (cubes or block):
        raise UsageError(
            "--cubes and --block are for the map.", fix="Leave them out, or leave out --topology."
        )
    request = (
        None if topology is None else Request(parse_topology(topology), replicas, healthy_only, across_blocks)
    )

    from tpuctl.slices.capacity import Reading, follow, read

    warned: set[str] = set()

    def warn(reading: Reading) -> None:
        for caveat in reading.caveats(request):
            if caveat not in warned:
                warned.add(caveat)
                run.out.warn(caveat)

    def present(reading: Reading, show: Callable[[object, Callable[[], list[Line]]], None]) -> int:
        if request:
            room = reading.room(request)
            show(room, lambda: view.room_lines(room, run.out.width))
            return 0 if room.fits else 1
        overview = reading.overview(block)
        show(overview, lambda: (view.cube_table if cubes else view.fleet_map)(overview, run.out.width))
        return 0

    if watch:
        status = 0
        with run.out.live() as show:
            for reading in follow(run.session):
                warn(reading)  # first, or it would land inside what is redrawn
                status = present(reading, show)
        return status
    reading = read(run.session)
    status = present(reading, run.out.show)
    warn(reading)
    return status
