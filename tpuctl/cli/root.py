"""The root command. A command's module is imported only when that command is run."""

import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer import _completion_classes
from typer._click.exceptions import ClickException
from typer.core import TyperCommand

from tpuctl import __version__
from tpuctl.cli.common import Group
from tpuctl.errors import UsageError
from tpuctl.text import printable

# Each name is a module of this package with a Typer `app`.
COMMANDS = {
    "setup": "Make a cluster ready for dynamic slicing: plan, then apply.",
    "doctor": "Check every prerequisite in one run.",
    "cleanup": "Delete jobs, then Slices, then node pools.",
    "credentials": "Write a kubeconfig entry for the cluster.",
    "reservations": "Show reservations, blocks, sub-blocks and maintenance.",
    "pools": "List, create and delete TPU node pools.",
    "capacity": "Draw the fleet, or say whether a shape fits now.",
    "submit": "Run a job on one or more slices.",
    "lint": "Check workloads, ComputeClasses and GPU pods, offline.",
    "jobs": "List, explain, follow and stop jobs.",
    "slices": "List, trace, create and prune Slices.",
    "metrics": "Show slice metrics, or export alert rules.",
    "classes": "Author, apply and explain ComputeClasses.",
    "gpu": "Share GPUs through Koordinator, and verify the shares.",
    "demo": "Watch the main job, narrated, on a throwaway sandbox.",
    "sandbox": "Rehearse against a local stand-in for GKE.",
}

# Our help is plain text. Rendering it as markup would import Rich on each Tab, and wrap long lines.
_completion_classes._sanitize_help_text = lambda text: text


def load_command(name: str) -> Any:
    loaded = typer.main.get_command(import_module(f"tpuctl.cli.{name}").app)
    loaded.name = name
    loaded.help = loaded.help or COMMANDS[name]
    return loaded


class _LazyGroup(Group):
    """Lists its commands from their summaries, and loads only the one that is named."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: TyperCommand(name, short_help=summary) for name, summary in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    epilog="\b\nExample:\n  tpuctl setup\n  tpuctl submit --topology 4x8x8 --wait\n  tpuctl slices list",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(ctx: typer.Context, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        typer.echo(f"tpuctl {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run TPU7x fleets on GKE with dynamic slicing, from reservation to job and back."""


def run(arguments: list[str]) -> int:
    try:
        words = [_as_text(word, number) for number, word in enumerate(arguments, 1)]
        return int(typer.main.get_command(app).main(words, "tpuctl", standalone_mode=False) or 0)
    except ClickException as error:
        # The parser quotes what it was given as it is.
        error.show(shown := io.StringIO())
        sys.stderr.write(printable(shown.getvalue()))
        return UsageError.exit_code


def _as_text(word: str, number: int) -> str:
    """What the locale could not decode is read as UTF-8."""
    try:
        return word.encode(errors="surrogateescape").decode()
    except UnicodeError:
        # It is not quoted, since it may be a secret.
        raise ClickException(
            f"Argument {number} is not UTF-8 text. Convert it, for example with iconv."
        ) from None
