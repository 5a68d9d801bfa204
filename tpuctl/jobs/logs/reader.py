"""One container's log."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from tpuctl.cluster.pods import ContainerStatus, Pod
from tpuctl.errors import NotFound, Rejected, Unreachable
from tpuctl.jobs.workers import Choice, Source
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.stream import Stream

_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# One pod's trouble: it is gone, has not started, or its node does not answer.
UNREADABLE = (NotFound, Rejected, Unreachable)


class LogLine(msgspec.Struct, frozen=True):
    worker: int
    pod: str
    container: str
    time: str | None
    text: str


@dataclass(frozen=True)
class LogRequest:
    choice: Choice
    tail: int | None = None
    since_seconds: int | None = None
    previous: bool = False


Emit = Callable[[list[LogLine]], None]


class Reader:
    """Reads one container's log in any number of requests, and gives each line once."""

    def __init__(self, kube: Kube, source: Source, request: LogRequest) -> None:
        self.source = source
        self.read_to_end: ContainerStatus | None = None
        self.streamed = False
        """Its latest read gave each line as it was written."""
        self._kube, self._request = kube, request
        self._stream: Stream | None = None
        self._stopped = self._resuming = False
        self._stamp, self._repeats = "", 0

    @property
    def has_more(self) -> bool:
        status = self.source.status
        return self.source.started and (status != self.read_to_end or status.state.running is not None)

    def lines(self, *, follow: bool = False) -> Iterator[LogLine]:
        source, request, first = self.source, self._request, not self._resuming
        # Under a tail of 0, one line is still read: it marks the place from which to go on.
        marker = first and request.tail == 0
        query = {
            "container": source.container,
            "timestamps": "true",
            "follow": "true" if follow and not marker else None,
            "previous": "true" if request.previous else None,
            "tailLines": max(1, request.tail) if first and request.tail is not None else None,
            "sinceTime": re.sub(r"\.\d+", "", self._stamp),
            "sinceSeconds": None if self._stamp else request.since_seconds,
        }
        path = resources.POD.path(source.pod.name, source.pod.namespace, "log")
        with self._kube.stream(path, query, silence=None if follow else 60) as stream:
            self._stream, self._resuming = stream, True
            self.streamed = follow and not marker
            for stamp, text in self._unseen(iter(()) if follow and self._stopped else iter(stream)):
                if not marker:
                    yield LogLine(source.worker, source.pod.name, source.container, stamp or None, text)
        self.read_to_end = None if self._stopped else source.status

    def _unseen(self, lines: Iterator[bytes]) -> Iterator[tuple[str, str]]:
        """The server resumes at a whole second, so it repeats the lines up to the last one given."""
        last, repeats = self._stamp, self._repeats
        for raw in lines:
            text = raw.decode(errors="replace").removesuffix("\r")
            found = _STAMP.match(text)
            stamp, text = (found[1], text[found.end() :]) if found else (self._stamp, text)
            if repeats and stamp <= last:
                repeats -= stamp == last
                continue
            repeats = 0
            self._repeats = self._repeats + 1 if stamp == self._stamp else 1
            self._stamp = stamp
            yield stamp, _COLOURS.sub("", text)

    def stop(self) -> None:
        self._stopped = True
        if self._stream:
            self._stream.interrupt()


def last_lines(kube: Kube, pod: Pod, count: int = 20) -> list[str]:
    container = pod.failed_container or next(iter(pod.spec.containers), None)
    source = Source(0, pod, container.name if container else "")
    return [line.text for line in deque(Reader(kube, source, LogRequest(Choice(), count)).lines(), count)]
