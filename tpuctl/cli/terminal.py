"""The owner of stdout, stderr and the prompt. Text from users and clusters is never markup."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from tpuctl.errors import TpuctlError, UsageError
from tpuctl.reports import Change
from tpuctl.text import escape_quoted, printable
from tpuctl.yaml_writing import to_yaml

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status
    from rich.text import Text

Span = tuple[str, str]
"""Text and its Rich style."""
Line = str | Sequence[Span]

ACTION_STYLES = {"created": "green", "configured": "yellow", "deleted": "red", "failed": "bold red"}


def plain(line: Line) -> str:
    return printable(line if isinstance(line, str) else "".join(text for text, _ in line))


def _styled(line: Line) -> Text:
    from rich.text import Text

    spans = [(line, "")] if isinstance(line, str) else line
    return Text.assemble(*((printable(text), style) for text, style in spans))


class Terminal:
    """Results go to stdout and everything else to stderr. A pipe never pays for importing Rich."""

    def __init__(self, *, output: str | None = None, verbose: bool = False, consented: bool = False) -> None:
        self.output = output
        self.verbose = verbose
        self._consented = consented
        self._lock = threading.RLock()
        self._spinner: Status | None = None
        self._last_status = ""

    @property
    def structured(self) -> bool:
        return self.output in ("json", "yaml")

    @property
    def width(self) -> int | None:
        """The columns of the terminal on stdout. A pipe has no limit."""
        return self._stdout.width if sys.stdout.isatty() else None

    @cached_property
    def _stdout(self) -> Console:
        from rich.console import Console

        return Console(soft_wrap=True)

    @cached_property
    def _stderr(self) -> Console:
        from rich.console import Console

        return Console(stderr=True, soft_wrap=True)

    def show(self, data: object, lines: Callable[[], Iterable[Line]]) -> None:
        """The command's result: `data` under `-o json|yaml`, else `lines`."""
        if self.structured:
            self.data(data)
        else:
            self.print(lines())

    def data(self, data: object, *, streamed: bool = False) -> None:
        """JSON, or YAML if asked for. A `streamed` value takes one line, or one YAML document."""
        if self.output == "yaml":
            self.write(
                ("---\n" if streamed else "") + to_yaml(msgspec.json.decode(msgspec.json.encode(data)))
            )
        else:
            text = msgspec.json.format(msgspec.json.encode(data), indent=0 if streamed else 2).decode()
            self.write(escape_quoted(text) + "\n")

    def manifests(self, manifests: Sequence[Any]) -> None:
        """Kubernetes objects as kubectl reads them: YAML documents, or under `-o json` one object."""
        if self.output != "json":
            self.write(to_yaml(*manifests))
        elif len(manifests) == 1:
            self.data(manifests[0])
        else:
            self.data({"apiVersion": "v1", "kind": "List", "items": manifests})

    def write(self, text: str) -> None:
        """Text that is already safe, exactly as it is."""
        with self._lock:
            self.status("")
            sys.stdout.write(text)
            sys.stdout.flush()

    def print(self, lines: Iterable[Line]) -> None:
        if not sys.stdout.isatty():
            self.write("".join(f"{plain(line)}\n" for line in lines))
            return
        with self._lock:
            self.status("")
            for line in lines:
                self._stdout.print(_styled(line))

    @contextmanager
    def live(self) -> Iterator[Callable[[object, Callable[[], Iterable[Line]]], None]]:
        """A `show` for `--watch`: it redraws a terminal, and gives a pipe each new state."""
        if self.structured or not sys.stdout.isatty():
            last: list[object] = []

            def append(data: object, lines: Callable[[], Iterable[Line]]) -> None:
                if last != [data]:
                    if self.structured:
                        self.data(data, streamed=True)
                    else:
                        self.print([*("" for _ in last), *lines()])
                    last[:] = [data]

            yield append
            return
        from rich.console import Group
        from rich.live import Live

        with Live(console=self._stdout, auto_refresh=False) as screen:
            yield lambda _, lines: screen.update(Group(*map(_styled, lines())), refresh=True)

    def note(self, lines: Iterable[Line]) -> None:
        """Anything that is not the result, such as the plan above a prompt."""
        with self._lock:
            for line in lines:
                if sys.stderr.isatty():
                    self._stderr.print(_styled(line))
                else:
                    sys.stderr.write(f"{plain(line)}\n")

    def info(self, text: str) -> None:
        self.note([text])

    def warn(self, text: str) -> None:
        self.note([[("warning: ", "yellow"), (text, "")]])

    def debug(self, text: str) -> None:
        if self.verbose:
            self.note([[(text, "dim")]])

    def changed(self, change: Change) -> None:
        if change.action != "unchanged":
            subject = f" {change.kind} {change.full_name}" + (f": {change.detail}" if change.detail else "")
            self.note([[(change.action, ACTION_STYLES.get(change.action, "")), (subject, "")]])

    def status(self, text: str) -> None:
        with self._lock:
            if not text:
                if self._spinner:
                    self._spinner.stop()
                self._spinner = None
            elif not sys.stderr.isatty():
                if text != self._last_status:
                    self.info(text)
                self._last_status = text
            elif self._spinner:
                self._spinner.update(_styled(text))
            else:
                self._spinner = self._stderr.status(_styled(text))
                self._spinner.start()

    def spin(self, text: str) -> None:
        if sys.stderr.isatty():
            self.status(text)

    def error(self, error: TpuctlError) -> None:
        self.status("")
        lines: list[Line] = [[("error: ", "bold red"), (error.message, "")]]
        lines += [f"  {line}" for line in error.detail.strip().splitlines()]
        self.note([*lines, error.fix] if error.fix else lines)

    def confirm(self, question: str) -> None:
        """Return only with consent. Without a terminal that takes `--yes`."""
        if self._consented:
            return
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise UsageError(
                "This needs your consent, and there is no terminal to ask on.", fix="Pass --yes."
            )
        self.status("")
        sys.stderr.write(f"{printable(question)} [y/N] ")
        sys.stderr.flush()
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise TpuctlError("Cancelled. Nothing was changed.")
