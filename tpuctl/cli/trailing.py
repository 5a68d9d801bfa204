"""Commands that end in `-- COMMAND...`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_WORD = "--command-word"

Words = Annotated[list[str] | None, typer.Option(_WORD, hidden=True)]


class WithCommand(TyperCommand):
    """Keeps what follows `--` apart from NAME, which the parser alone would not."""

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        split = args.index("--") if "--" in args else len(args)
        if any(word.partition("=")[0] == "--command" for word in args[:split]):
            ctx.fail("Put the command last, after --, as in: -- python train.py")
        return super().parse_args(ctx, [*(f"{_WORD}={word}" for word in args[split + 1 :]), *args[:split]])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] [NAME] [-- COMMAND...]"]
