"""What has been written so far, one log after another."""

import queue
from collections import deque
from threading import TIMEOUT_MAX

from tpuctl.clock import Deadline
from tpuctl.cluster.jobs import Job
from tpuctl.cluster.pods import Pod
from tpuctl.concurrency import start
from tpuctl.errors import NotFound, TimedOut, TpuctlError
from tpuctl.jobs.logs.reader import UNREADABLE, Emit, LogLine, LogRequest, Reader
from tpuctl.jobs.workers import pod_selectors
from tpuctl.kube import resources
from tpuctl.reports import counted, listed
from tpuctl.session import Session

_FETCHED_AT_ONCE = 16
_BATCH_BYTES = 65536


def read_logs(session: Session, job: Job, request: LogRequest, emit: Emit) -> None:
    kube = session.kube
    pods = [
        pod
        for text in pod_selectors(job)
        for pod in kube.list(resources.POD, job.namespace, into=Pod, labels=text)
    ]
    request.choice.require_pod(job, pods)
    sources = request.choice.sources(job, pods)
    readers = [Reader(kube, source, request) for source in sources if source.started]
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
    raise_unread(read_in_order(readers, emit, session.deadline))


def read_in_order(readers: list[Reader], emit: Emit, deadline: Deadline) -> dict[Reader, TpuctlError]:
    """One log after another, while the next few are already being fetched. Returns the unreadable ones."""
    waiting, unread = deque(readers), dict[Reader, TpuctlError]()
    ahead: deque[tuple[Reader, queue.Queue[list[LogLine] | Exception | None]]] = deque()
    while waiting or ahead:
        while waiting and len(ahead) < _FETCHED_AT_ONCE:
            ahead.append((waiting.popleft(), queue.Queue(maxsize=2)))
            start(_fetch, *ahead[-1])
        reader, batches = ahead.popleft()
        try:
            while isinstance(batch := batches.get(timeout=min(deadline.remaining, TIMEOUT_MAX)), list):
                emit(batch)
        except queue.Empty:
            message = f"Timed out reading the log of {reader.source.pod.name}."
            raise TimedOut(message, fix="Raise --timeout, or ask for less with --tail.") from None
        if isinstance(batch, UNREADABLE):
            unread[reader] = batch
        elif batch:
            raise batch
    return unread


def raise_unread(unread: dict[Reader, TpuctlError]) -> None:
    if error := next(iter(unread.values()), None):
        pods = listed(dict.fromkeys(reader.source.pod.name for reader in unread))
        raise type(error)(
            f"Cannot read the log of {pods}.", detail=error.detail or error.message, fix="Try again."
        )


def _fetch(reader: Reader, batches: queue.Queue[list[LogLine] | Exception | None]) -> None:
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
