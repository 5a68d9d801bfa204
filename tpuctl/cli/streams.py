"""Standard streams whose failures no library or retry loop can mistake for its own."""

import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO


class OutputFailed(BaseException):
    """The result cannot be written. Like Ctrl-C, it passes every `except Exception`."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class _Results(io.FileIO):
    _failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._failed else super().write(data)
        except OSError as error:
            self._failed = True  # or the flush at exit would complain again
            raise OutputFailed(error) from error


class _Messages(io.FileIO):
    def write(self, data: Any, /) -> int:
        # That nobody reads the progress is no reason to leave a change half made.
        with suppress(OSError):
            return super().write(data)
        return len(data)


def take_over() -> None:
    # A descriptor that the shell closed would be given to the next socket, along with our output.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    # Manifests and JSON are UTF-8 whatever the locale says.
    sys.stdout = _text(_Results(1, "w", closefd=False), "utf-8")
    sys.stderr = _text(_Messages(2, "w", closefd=False), "locale" if not sys.flags.utf8_mode else "utf-8")


def _text(file: io.FileIO, encoding: str) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True)
