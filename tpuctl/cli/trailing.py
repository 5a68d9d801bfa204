"""Commands that end in `-- COMMAND...`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_WORD = "--command-word"
_PUT_IT_LAST = "Put the command last, after --, as in: -- python train.py"

Words = Annotated[list[str] | None, typer.Option(_WORD, hidden=True)]


class WithCommand(TyperCommand):
    """Keeps what follows `--` apart from NAME, which the parser alone would not."""

    allow_extra_args = True  # in order to answer them with advice

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        split = args.index("--") if "--" in args else len(args)
        options, words = {word.partition("=")[0] for word in args[:split]}, args[split + 1 :]
        if "--command" in options:
            ctx.fail(_PUT_IT_LAST)
        extra = super().parse_args(ctx, [*(f"{_WORD}={word}" for word in words), *args[:split]])
        if ctx.resilient_parsing:  # the shell is completing an unfinished line
            return extra
        if extra:
            ctx.fail(f"Unexpected argument {extra[0]!r}. {_PUT_IT_LAST}")
        # An unset $COMMAND must not turn a pipeline's job into a default one that succeeds.
        if "--" in args and not any(words[:1]) and "--script" not in options:
            ctx.fail("No command follows --. Give one, or leave out the --.")
        return extra

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] [NAME] [-- COMMAND...]"]
