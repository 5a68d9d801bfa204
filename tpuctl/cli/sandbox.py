"""`tpuctl sandbox`: a local stand-in for GKE."""

import math
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tpuctl.cli.command import BuiltBy, Invocation, Uses, command, group
from tpuctl.cli.layout import table
from tpuctl.cli.terminal import Terminal
from tpuctl.errors import NotFound, UsageError
from tpuctl.sandbox import environment
from tpuctl.sandbox.options import SandboxOptions

app = group()

_DEFAULT = SandboxOptions()


def _finite(seconds: float) -> float:
    if math.isnan(seconds):
        raise typer.BadParameter("nan is not a number of seconds.")
    return seconds


Blocks = Annotated[int, typer.Option(min=1, max=16, metavar="N", help="Blocks in the reservation.")]
SubBlocks = Annotated[
    int, typer.Option(min=1, max=144, metavar="N", help="Sub-blocks (4x4x4 cubes) in each block.")
]
PoolSeconds = Annotated[
    float,
    typer.Option(
        min=0, max=86400, metavar="SECONDS", callback=_finite, help="How long a node pool takes to create."
    ),
]
SliceSeconds = Annotated[
    float,
    typer.Option(
        min=0, max=86400, metavar="SECONDS", callback=_finite, help="How long a Slice takes to form."
    ),
]
GpuNodes = Annotated[
    int, typer.Option(min=0, max=256, metavar="N", help="GPU nodes that Koordinator shares out.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", resolve_path=True, help="Use this real API server, not the small one. GKE is refused."
    ),
]
ContextName = Annotated[str | None, typer.Option(help="Context in FILE, if not its current one.")]
RealControllers = Annotated[
    bool, typer.Option("--real-controllers", help="Leave scheduling to the Kueue already in that cluster.")
]


def _options(
    blocks: Blocks = _DEFAULT.blocks,
    sub_blocks: SubBlocks = _DEFAULT.sub_blocks,
    pool_seconds: PoolSeconds = _DEFAULT.pool_seconds,
    slice_seconds: SliceSeconds = _DEFAULT.slice_seconds,
    gpu_nodes: GpuNodes = _DEFAULT.gpu_nodes,
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    real_controllers: RealControllers = False,
) -> SandboxOptions:
    return SandboxOptions(
        blocks, sub_blocks, pool_seconds, slice_seconds, kubeconfig, real_controllers, gpu_nodes, context
    )


Options = Annotated[SandboxOptions, BuiltBy(_options)]


@command(
    app,
    "run",
    uses=Uses.NOTHING,
    example="tpuctl sandbox run -- bash -ec 'tpuctl setup --yes; tpuctl submit --topology 4x8x8 --wait'",
    context_settings={"allow_interspersed_args": False},
)
def run_command(
    run: Invocation,
    argv: Annotated[list[str], typer.Argument(metavar="COMMAND", help="What to run.")],
    options: Options,
) -> int:
    """Run one command in a throwaway sandbox, and exit as it does."""
    from tpuctl.sandbox.throwaway import run_in_sandbox

    return run_in_sandbox(options, argv)


def _foreign(variables: dict[str, str]) -> list[str]:
    inherited = os.environ.keys() - variables
    return sorted(name for name in inherited if environment.is_foreign(name) and name.isidentifier())


def _shell_lines(variables: dict[str, str]) -> list[str]:
    exports = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    return [*(f"unset {name}" for name in _foreign(variables)), *exports]


@contextmanager
def _cutting_off(ctx: Any) -> Iterator[None]:
    """`eval` hides a failed start, and the commands after it would reach the user's real cluster."""
    try:
        yield
    except BaseException as error:
        for_eval = not sys.stdout.isatty() and ctx.params.get("output") not in ("json", "yaml")
        if for_eval and getattr(error, "exit_code", None) != 0:
            Terminal().print([*_shell_lines(environment.NO_CLUSTER), "false"])
        raise


class _UpCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _cutting_off(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _cutting_off(ctx):
            return super().invoke(ctx)


@command(app, "up", cls=_UpCommand, uses=Uses.NOTHING, example='eval "$(tpuctl sandbox up --sub-blocks 8)"')
def up(run: Invocation, options: Options) -> None:
    """Start a sandbox in the background, and print its environment for `eval`."""
    from tpuctl.sandbox import control

    variables = control.start(options)
    run.out.show({"env": variables, "unset": _foreign(variables)}, lambda: _shell_lines(variables))
    run.out.info("The sandbox is up. Stop it with `tpuctl sandbox down`.")


@command(app, "down", uses=Uses.NOTHING, example="tpuctl sandbox down")
def down(run: Invocation) -> None:
    """Stop the sandbox, and remove its files."""
    from tpuctl.sandbox import control

    directory = control.find()
    if directory:
        control.stop(directory)
    run.out.info("The sandbox is stopped." if directory else "No sandbox is running.")
    if environment.DIRECTORY_VARIABLE in os.environ:
        run.out.info("This shell now reaches no cluster at all. Open a new one for real work.")
    run.out.show({"stopped": directory is not None}, list)


@command(
    app,
    "fault",
    uses=Uses.NOTHING,
    example="tpuctl sandbox fault\ntpuctl sandbox fault kube-errors status=429 count=3",
)
def fault(
    run: Invocation,
    name: Annotated[str | None, typer.Argument(help="Leave out to list the faults.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Its arguments.")
    ] = None,
) -> None:
    """Make something go wrong in the running sandbox."""
    from tpuctl.sandbox import control

    directory = control.find()
    if directory is None:
        raise NotFound("No sandbox is running.", fix='Start one with: eval "$(tpuctl sandbox up)"')
    if name is None:
        rows = control.faults(directory).items()
        listed = [{"name": key, "summary": summary} for key, summary in rows]
        run.out.show(listed, lambda: table(("FAULT", "WHAT IT DOES"), rows, run.out.width))
        return
    result = control.stage(directory, name, dict(map(_pair, pairs or ())))
    run.out.show({"name": name, "result": result}, lambda: [result])


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise UsageError(f"{text!r} is not KEY=VALUE.", fix="`tpuctl sandbox fault` lists each fault's keys.")
    return key, value
