"""Logs as they are written, while pods come and go."""

import queue
import time
from dataclasses import replace
from math import inf

from tpuctl.cluster.jobs import Job, JobObject
from tpuctl.cluster.pods import Pod
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import start
from tpuctl.errors import NotFound, TimedOut, Unreachable
from tpuctl.jobs.logs.reader import UNREADABLE, Emit, LogRequest, Reader
from tpuctl.jobs.logs.reading import raise_unread, read_in_order
from tpuctl.jobs.workers import Source, pod_selectors
from tpuctl.kube import resources
from tpuctl.kube.watch import Watcher
from tpuctl.reports import counted
from tpuctl.session import Session

MOST_STREAMS = 64  # the pods of a 4x8x8
MOST_CONNECTIONS = MOST_STREAMS + 16
_POLLS_PER_SECOND = 50


def follow_logs(session: Session, job: Job, request: LogRequest, emit: Emit) -> None:
    """Until the job ends, is rejected or is deleted, through restarts and evictions."""
    kube, namespace = session.kube, job.namespace
    with Watcher(kube) as watcher:
        follower = _Follower(session, watcher, emit)
        jobs = watcher.follow(
            job.resource, namespace, into=JobObject, fields=f"metadata.name={job.name}", since=job.object
        )
        workloads = watcher.follow(resources.WORKLOAD, namespace, into=Workload, optional=True)
        mirrors = {
            text: watcher.follow(resources.POD, namespace, into=Pod, labels=text)
            for text in pod_selectors(job)
        }
        later = replace(request, tail=None, since_seconds=None)
        try:
            for step, changes in enumerate(watcher.changes(session.deadline, tick=0.25)):
                if step == 0:
                    request.choice.require_pod(job, (pod for each in mirrors.values() for pod in each.items))
                current = jobs.get(job.name, namespace)
                gone = not current or current.metadata.uid != job.uid
                if changes and current and not gone:
                    own = [item for item in workloads.items if item.job_uid == job.uid]
                    job = replace(job, object=current, workloads=own)
                if any(change.mirror is not workloads for change in changes):
                    for text in set(pod_selectors(job)) - mirrors.keys():
                        mirrors[text] = watcher.follow(resources.POD, namespace, into=Pod, labels=text)
                    pods = [pod for mirror in mirrors.values() for pod in mirror.items]
                    follower.track(request.choice.sources(job, pods), pods, request)
                    request = later
                if gone or job.finished or job.rejection:
                    follower.finish()
                    return
                follower.step()
        finally:
            follower.stop()
    raise TimedOut(f"Timed out following {job.name}.", fix=f"The job goes on: `{job.command('logs')} -f`.")


def _leaving(source: Source) -> bool:
    return source.pod.metadata.deletion_timestamp is not None


class _Follower:
    """Holds a stream open to the first few containers, and polls the rest in turn."""

    def __init__(self, session: Session, watcher: Watcher, emit: Emit) -> None:
        self._session, self._watcher, self._emit = session, watcher, emit
        self._readers: dict[tuple[str, str], Reader] = {}
        self._connected: dict[Reader, bool] = {}
        """True for a stream, false for a poll."""
        self._due: dict[Reader, float] = {}
        """When to read again. A reader that is absent is due at once."""
        self._ended: queue.SimpleQueue[tuple[Reader, Exception | None]] = queue.SimpleQueue()
        self._warned: set[Reader] = set()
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
            reader = self._readers[key] = before.get(key) or Reader(self._session.kube, source, request)
            if reader.source.status != source.status or _leaving(reader.source) != _leaving(source):
                self._due.pop(reader, None)
            reader.source = source
            if key not in before and len(sources) == 1:
                self._session.reporter.info(f"Following pod {source.pod.name}.")
        self._missed += sum(
            reader.has_more and not reader.streamed for key, reader in before.items() if key[0] not in present
        )
        if self._missed and not any(pod.metadata.deletion_timestamp for pod in pods):
            self._admit_loss()
        tracked = set(self._readers.values())
        self._warned &= tracked
        self._due = {reader: due for reader, due in self._due.items() if reader in tracked}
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
        streams, moment = sum(self._connected.values()), time.monotonic()
        due = (item for item in self._readers.values() if self._due.get(item, 0) <= moment)
        ready = [item for item in due if item not in self._connected and item.has_more]
        for reader in sorted(ready, key=self._urgency)[: MOST_CONNECTIONS - len(self._connected)]:
            stream = streams < MOST_STREAMS and reader.source.status.state.running is not None
            streams += stream
            self._connected[reader], self._due[reader] = stream, inf
            start(self._pump, reader, stream)

    def _urgency(self, reader: Reader) -> tuple[bool, bool, float]:
        """A log goes soon after its container ends, and that of the one that failed matters most."""
        status = reader.source.status
        failed, ended = (
            bool(sign) and not reader.streamed for sign in (status.failure, status.state.terminated)
        )
        return not failed, not ended, self._due.get(reader, 0)

    def _pump(self, reader: Reader, stream: bool) -> None:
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
        del self._connected[reader]
        if reader in self._due:  # or else its pod changed during this read
            pause = 1 if _leaving(reader.source) else max(1, len(self._readers) / _POLLS_PER_SECOND)
            self._due[reader] = time.monotonic() + pause
        if error and not isinstance(error, UNREADABLE):
            raise error
        if isinstance(error, Unreachable) and not quiet and reader not in self._warned:
            self._session.reporter.warn(f"Lost the log of {reader.source.pod.name}; trying again.")
            self._warned.add(reader)

    def finish(self) -> None:
        """End the streams, then fetch whatever they had not delivered."""
        for reader, stream in self._connected.items():
            if stream:
                reader.stop()
        while self._connected:
            self._collect(quiet=True)
        rest = [item for item in self._readers.values() if item.has_more]
        unread = read_in_order(rest, self._emit, self._session.deadline)
        self._missed += sum(
            isinstance(error, NotFound) and not item.streamed for item, error in unread.items()
        )
        if self._missed:  # the pods went with the job
            self._admit_loss()
        raise_unread({item: error for item, error in unread.items() if not isinstance(error, NotFound)})

    def stop(self) -> None:
        for reader in self._connected:
            reader.stop()
