"""A reply that is read as it arrives, such as a watch or a log."""

from collections.abc import Iterator
from contextlib import suppress

from tpuctl.errors import Unreachable
from tpuctl.transport import BROKEN_STREAM, Response


class Stream:
    """The lines of a reply, without their line ends. A dropped connection raises `Unreachable`."""

    _LONGEST_LINE = 16 * 1024 * 1024

    def __init__(self, response: Response, target: str) -> None:
        self._response = response
        self._target = target

    def __iter__(self) -> Iterator[bytes]:
        pending = b""
        try:
            while chunk := self._response.read1(65536):
                *lines, pending = (pending + chunk).split(b"\n")
                yield from lines
                if len(pending) > self._LONGEST_LINE:
                    yield pending
                    pending = b""
        except BROKEN_STREAM as error:
            raise Unreachable(f"Lost the connection to cluster {self._target}.", fix="Try again.") from error
        if pending:
            yield pending

    def interrupt(self) -> None:
        """End the stream from another thread."""
        with suppress(ValueError, RuntimeError, OSError):  # it has ended already
            self._response.shutdown()
