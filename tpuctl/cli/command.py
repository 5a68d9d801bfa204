"""What every command shares: the common options, a lazy session, and the one place errors become exits."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import typer

from tpuctl.cli.common import OPTIONS, Group, Uses
from tpuctl.cli.terminal import Terminal
from tpuctl.errors import Interrupted, TpuctlError
from tpuctl.session import Session
from tpuctl.settings import KEYS, load_settings

__all__ = ["BuiltBy", "Invocation", "Text", "Texts", "Uses", "command", "group", "option"]


@dataclass
class Invocation:
    """The first argument of every command."""

    session: Session
    out: Terminal
    all_namespaces: bool
    on_interrupt: str = ""
    """Set this once work goes on remotely: it tells the user how to pick it up after Ctrl-C."""

    @property
    def scope(self) -> str | None:
        """The namespace to list in, or None under -A."""
        return None if self.all_namespaces else self.session.namespace


Handler = Callable[..., int | None]
Text = str | None
Texts = list[str] | None


@dataclass(frozen=True)
class BuiltBy:
    """Options that commands share. A parameter `Annotated[T, BuiltBy(build)]` stands for those of `build`."""

    build: Callable[..., object]


def option(flags: str, metavar: str | None, text: str, **options: Any) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=text, **options)


def group(summary: str = "") -> typer.Typer:
    """The `app` of a command module. One with a single command becomes that command."""
    return typer.Typer(
        cls=Group, help=summary or None, no_args_is_help=True, add_completion=False, rich_markup_mode=None
    )


def command(
    app: typer.Typer, name: str, *, example: str, uses: Uses = Uses.CLUSTER, **options: Any
) -> Callable[[Handler], Handler]:
    """Register `handler(run: Invocation, ...)`, which returns its exit code or None.

    A parameter named like a setting (`queue`, `zone`) also feeds `run.session.settings`: read it there.
    """

    def register(handler: Handler) -> Handler:
        declared = _parameters(handler)[1:]
        own = [each for parameter in declared for each in _options_of(parameter)]
        own_names = {parameter.name for parameter in own}
        common = [
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, typer.Option(*flags, help=text, hidden=needs not in uses)],
            )
            for key, kind, flags, needs, text in OPTIONS
            if key not in own_names
        ]

        def entry(**values: Any) -> None:
            raise typer.Exit(_run(handler, declared, values))

        entry.__signature__ = inspect.Signature([*own, *common])  # type: ignore[attr-defined]
        entry.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *common)}
        epilog = "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.splitlines())
        app.command(name, help=inspect.getdoc(handler), epilog=epilog, **options)(entry)
        return handler

    return register


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    declared = inspect.signature(function, eval_str=True).parameters.values()
    return [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in declared]


def _builder(parameter: inspect.Parameter) -> Callable[..., object] | None:
    return next((mark.build for mark in get_args(parameter.annotation) if isinstance(mark, BuiltBy)), None)


def _options_of(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    return _parameters(build) if (build := _builder(parameter)) else [parameter]


def _argument(parameter: inspect.Parameter, values: dict[str, Any]) -> object:
    if build := _builder(parameter):
        return build(**{each.name: values[each.name] for each in _parameters(build)})
    return values[parameter.name]


def _run(handler: Handler, declared: list[inspect.Parameter], values: dict[str, Any]) -> int:
    out = Terminal(verbose=values["verbose"], consented=values["yes"])
    run = None
    try:
        settings = load_settings({key: str(values[key]) for key in KEYS if values.get(key) is not None})
        out.output = settings.output
        run = Invocation(Session(settings, out), out, values["all_namespaces"])
        return handler(run, **{parameter.name: _argument(parameter, values) for parameter in declared}) or 0
    except KeyboardInterrupt:
        return _fail(out, Interrupted("Interrupted.", fix=run.on_interrupt if run else ""))
    except TpuctlError as error:
        return _fail(out, error)
    except Exception as error:
        fix = "Run the command again with -v, and report the traceback."
        return _fail(out, TpuctlError(f"Unexpected {type(error).__name__}: {error}", fix=fix))
    finally:
        out.status("")


def _fail(out: Terminal, error: TpuctlError) -> int:
    if out.verbose:
        import traceback

        out.debug(traceback.format_exc())
    out.error(error)
    return error.exit_code
