"""Logs of any number of pods, over a bounded number of connections and without keeping them."""

import queue
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from threading import TIMEOUT_MAX

import msgspec

from tpuctl.clock import Deadline
from tpuctl.cluster.jobs import Job, JobObject
from tpuctl.cluster.pods import ContainerStatus, Pod
from tpuctl.concurrency import start
from tpuctl.errors import NotFound, Rejected, TimedOut, TpuctlError, Unreachable
from tpuctl.jobs.workers import Choice, Source, pod_selectors
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.stream import Stream
from tpuctl.kube.watch import Watcher
from tpuctl.reports import counted, listed
from tpuctl.session import Session

MOST_STREAMS = 24
MOST_READS = 8
_POLLS_PER_SECOND = 50
_BATCH_BYTES = 65536
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# One pod's trouble: it is gone, has not started, or its node does not answer.
_UNREADABLE = (NotFound, Rejected, Unreachable)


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


class _Reader:
    """Reads one container's log in any number of requests, and gives each line once."""

    def __init__(self, kube: Kube, source: Source, request: LogRequest) -> None:
        self.source = source
        self.due = 0.0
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
    return [line.text for line in deque(_Reader(kube, source, LogRequest(Choice(), count)).lines(), count)]


def read_logs(session: Session, job: Job, request: LogRequest, emit: Emit) -> None:
    kube = session.kube
    pods = [
        pod
        for text in pod_selectors(job)
        for pod in kube.list(resources.POD, job.namespace, into=Pod, labels=text)
    ]
    sources = request.choice.sources(job, pods)
    readers = [_Reader(kube, source, request) for source in sources if source.started]
    if not readers:
        what = "no pods" if not pods else "no failed pod" if request.choice.failed else "no such pod"
        what = "no output yet" if sources else what
        fix = "Its pods are gone; Cloud Logging may still have their output."
        if not job.finished:
            fix = f"Pass --follow to wait for it; `{job.command('why')}` says what holds it up."
        raise NotFound(f"{job.name} is {job.state}, and has {what}.", fix=fix)
    if len(readers) < len(sources):
        session.reporter.warn(
            f"Left out {counted(len(sources) - len(readers), 'container')} not yet started."
        )
    _report(_read_in_order(readers, emit, session.deadline))


def _read_in_order(readers: list[_Reader], emit: Emit, deadline: Deadline) -> dict[_Reader, TpuctlError]:
    """One log after another, while the next few are already being fetched. Returns the unreadable ones."""
    waiting, unread = deque(readers), dict[_Reader, TpuctlError]()
    ahead: deque[tuple[_Reader, queue.Queue[list[LogLine] | Exception | None]]] = deque()
    while waiting or ahead:
        while waiting and len(ahead) < 2 * MOST_READS:
            ahead.append((waiting.popleft(), queue.Queue(maxsize=2)))
            start(_fetch, *ahead[-1])
        reader, batches = ahead.popleft()
        try:
            while isinstance(batch := batches.get(timeout=min(deadline.remaining, TIMEOUT_MAX)), list):
                emit(batch)
        except queue.Empty:
            message = f"Timed out reading the log of {reader.source.pod.name}."
            raise TimedOut(message, fix="Raise --timeout, or ask for less with --tail.") from None
        if isinstance(batch, _UNREADABLE):
            unread[reader] = batch
        elif batch:
            raise batch
    return unread


def _report(unread: dict[_Reader, TpuctlError]) -> None:
    if error := next(iter(unread.values()), None):
        pods = listed(dict.fromkeys(reader.source.pod.name for reader in unread))
        raise type(error)(
            f"Cannot read the log of {pods}.", detail=error.detail or error.message, fix="Try again."
        )


def _fetch(reader: _Reader, batches: queue.Queue[list[LogLine] | Exception | None]) -> None:
    batch: list[LogLine] = []
    size, ending = 0, None
    try:
        for line in reader.lines():
            batch.append(line)
            if (size := size + len(line.text) + 100) > _BATCH_BYTES:
                batches.put(batch)
                batch, size = [], 0
    except Exception as error:  # raised again by whoever prints
        ending = error
    batches.put(batch)
    batches.put(ending)


def follow_logs(session: Session, job: Job, request: LogRequest, emit: Emit) -> None:
    """Until the job ends or is deleted, through restarts and evictions."""
    kube, namespace = session.kube, job.namespace
    with Watcher(kube) as watcher:
        follower = _Follower(session, watcher, emit)
        jobs = watcher.follow(
            job.resource, namespace, into=JobObject, fields=f"metadata.name={job.name}", since=job.object
        )
        mirrors = {
            text: watcher.follow(resources.POD, namespace, into=Pod, labels=text)
            for text in pod_selectors(job)
        }
        later = replace(request, tail=None, since_seconds=None)
        try:
            for changes in watcher.changes(session.deadline, tick=0.25):
                current = jobs.get(job.name, namespace)
                gone = not current or current.metadata.uid != job.uid
                if changes:
                    job = job if gone or not current else replace(job, object=current)
                    for text in set(pod_selectors(job)) - mirrors.keys():
                        mirrors[text] = watcher.follow(resources.POD, namespace, into=Pod, labels=text)
                    pods = [pod for mirror in mirrors.values() for pod in mirror.items]
                    follower.track(request.choice.sources(job, pods), pods, request)
                    request = later
                if gone or job.finished:
                    follower.finish()
                    return
                follower.step()
        finally:
            follower.stop()
    raise TimedOut(f"Timed out following {job.name}.", fix=f"The job goes on: `{job.command('logs')} -f`.")


class _Follower:
    """Holds a stream open to the first few containers, and polls the rest in turn."""

    def __init__(self, session: Session, watcher: Watcher, emit: Emit) -> None:
        self._session, self._watcher, self._emit = session, watcher, emit
        self._readers: dict[tuple[str, str], _Reader] = {}
        self._streaming: dict[_Reader, bool] = {}
        self._ended: queue.SimpleQueue[tuple[_Reader, Exception | None]] = queue.SimpleQueue()
        self._warned: set[_Reader] = set()
        self._missed = 0

    def track(self, sources: list[Source], pods: list[Pod], request: LogRequest) -> None:
        before, self._readers = self._readers, {}
        chosen = {(source.pod.metadata.uid, source.container): source for source in sources}
        # A pod that has been replaced is still read to its end, where its traceback is.
        present = {pod.metadata.uid: pod for pod in pods}
        replaced = {
            key: item.source._replace(pod=present[key[0]])
            for key, item in before.items()
            if key[0] in present
        }
        for key, source in (replaced | chosen).items():
            reader = self._readers[key] = before.get(key) or _Reader(self._session.kube, source, request)
            if reader.source.status != source.status:
                reader.due = 0
            reader.source = source
            if key not in before and len(sources) == 1:
                self._session.reporter.info(f"Following pod {source.pod.name}.")
        self._missed += sum(
            reader.has_more and not reader.streamed for key, reader in before.items() if key[0] not in present
        )
        if self._missed and not any(pod.metadata.deletion_timestamp for pod in pods):
            self._admit_loss()
        self._warned &= set(self._readers.values())
        self._session.reporter.spin(
            "" if any(item.started for item in sources) else "Waiting for pods to start"
        )

    def _admit_loss(self) -> None:
        lost = counted(self._missed, "container")
        self._session.reporter.warn(
            f"{lost} went away between two reads; Cloud Logging may have the last lines."
        )
        self._missed = 0

    def step(self) -> None:
        while not self._ended.empty():
            self._collect()
        streams = sum(self._streaming.values())
        polls, moment = len(self._streaming) - streams, time.monotonic()
        idle = (item for item in self._readers.values() if item not in self._streaming and item.due <= moment)
        # When a gang is torn down, the pod that failed is the one that must not be missed.
        for reader in sorted(idle, key=lambda item: (not item.source.status.failure, item.due)):
            if polls == MOST_READS:
                return
            if reader.has_more:
                stream = streams < MOST_STREAMS and reader.source.status.state.running is not None
                streams, polls = streams + stream, polls + (not stream)
                self._streaming[reader] = stream
                start(self._pump, reader, stream)

    def _pump(self, reader: _Reader, stream: bool) -> None:
        ending = None
        try:
            for line in reader.lines(follow=stream):
                self._emit([line])
        except Exception as error:  # raised again on the main thread
            ending = error
        self._ended.put((reader, ending))
        self._watcher.wake()

    def _collect(self, *, quiet: bool = False) -> None:
        reader, error = self._ended.get()
        del self._streaming[reader]
        reader.due = time.monotonic() + max(1, len(self._readers) / _POLLS_PER_SECOND)
        if error and not isinstance(error, _UNREADABLE):
            raise error
        if isinstance(error, Unreachable) and not quiet and reader not in self._warned:
            self._session.reporter.warn(f"Lost the log of {reader.source.pod.name}; trying again.")
            self._warned.add(reader)

    def finish(self) -> None:
        """End the streams, then fetch whatever they had not delivered."""
        for reader, stream in self._streaming.items():
            if stream:
                reader.stop()
        while self._streaming:
            self._collect(quiet=True)
        rest = [item for item in self._readers.values() if item.has_more]
        unread = _read_in_order(rest, self._emit, self._session.deadline)
        self._missed += sum(
            isinstance(error, NotFound) and not item.streamed for item, error in unread.items()
        )
        if self._missed:  # the pods went with the job
            self._admit_loss()
        _report({item: error for item, error in unread.items() if not isinstance(error, NotFound)})

    def stop(self) -> None:
        for reader in self._streaming:
            reader.stop()
