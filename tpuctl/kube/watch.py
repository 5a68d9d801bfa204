"""Live copies of lists, kept current by watches that survive drops, expiry and server restarts."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgspec

from tpuctl.clock import Deadline
from tpuctl.errors import ApiMissing, Forbidden, TpuctlError, Unreachable
from tpuctl.kube.client import Kube
from tpuctl.kube.failures import Expired
from tpuctl.kube.records import Metadata, Object
from tpuctl.kube.resources import Resource
from tpuctl.kube.stream import Stream
from tpuctl.manifests import dig

T = TypeVar("T")

_WATCH_SECONDS = 1800
_OUTAGE_SECONDS = 600
# A restarting server briefly answers 401, 403 or 404 to what it will soon allow again.
_REFUSAL_SECONDS = 20


class Mirror(Generic[T]):
    """A list as of the last event its watcher handed out. Objects are keyed by (namespace, name)."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.objects: dict[tuple[str, str], T] = {}
        self.synced = False
        self.known = True
        """False if the list is optional and reading it was forbidden."""

    @property
    def items(self) -> list[T]:
        return list(self.objects.values())

    def get(self, name: str, namespace: str = "") -> T | None:
        return self.objects.get((namespace, name))


class Event(NamedTuple):
    """`before` is None for a new object, and `after` for a deleted one."""

    mirror: Mirror[Any]
    before: Any
    after: Any


class _Line(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watcher:
    """Follows several lists. Mirrors change only between the steps of `changes`.

    with Watcher(kube) as watcher:
        slices = watcher.follow(SLICE, into=Slice)
        for _ in watcher.changes(deadline):
            if not slices.items:
                return
    raise TimedOut(...)
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._mirrors: list[Mirror[Any]] = []
        self._inbox: queue.SimpleQueue[tuple[Mirror[Any], str, Any] | None] = queue.SimpleQueue()
        self._streams: dict[Mirror[Any], Stream] = {}
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every watch, and end `changes`. Any thread may call this."""
        self._closed.set()
        self.wake()
        for stream in list(self._streams.values()):
            stream.interrupt()

    def wake(self) -> None:
        """Make `changes` take a step now. Any thread may call this."""
        self._inbox.put(None)

    def follow(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        into: type[T],
        labels: str = "",
        fields: str = "",
        optional: bool = False,
        since: Object | None = None,
    ) -> Mirror[T]:
        """Start a watch, also mid-loop. An `optional` list stays empty if forbidden or not installed.

        With `since`, the one object that `fields` selects, nothing that became of it since is missed.
        """
        mirror: Mirror[T] = Mirror(resource)
        self._mirrors.append(mirror)
        if since:
            self._inbox.put((mirror, "LISTED", [since]))
        version = since.metadata.resource_version if since else ""
        arguments = (mirror, namespace, into, labels, fields, optional, version)
        threading.Thread(target=self._feed, args=arguments, daemon=True).start()
        return mirror

    def changes(self, deadline: Deadline, *, tick: float | None = None) -> Iterator[list[Event]]:
        """Step once every list is read, then on each burst of events (or `tick`), until the deadline."""
        events: list[Event] = []
        while not self._closed.is_set():
            if all(mirror.synced for mirror in self._mirrors):
                yield events
                events = []
            synced = all(mirror.synced for mirror in self._mirrors)
            if synced and deadline.expired:
                return
            # The first read is bounded by the client, and even an expired wait deserves one look.
            patience = min(deadline.remaining, tick or _WATCH_SECONDS) if synced else _WATCH_SECONDS
            with suppress(queue.Empty):
                events += self._absorb(self._inbox.get(timeout=patience))
                for _ in range(self._inbox.qsize()):
                    events += self._absorb(self._inbox.get())

    def _absorb(self, message: tuple[Mirror[Any], str, Any] | None) -> list[Event]:
        if message is None:
            return []
        mirror, kind, payload = message
        if kind == "FAILED":
            raise payload
        if kind == "LISTED":
            before, mirror.objects = mirror.objects, {_key(item): item for item in payload or ()}
            mirror.synced, mirror.known = True, payload is not None
            pairs = ((before.get(key), mirror.objects.get(key)) for key in before | mirror.objects)
            return [Event(mirror, old, new) for old, new in pairs if old != new]
        if kind == "DELETED":
            mirror.objects.pop(_key(payload), None)
            return [Event(mirror, payload, None)]
        event = Event(mirror, mirror.objects.get(_key(payload)), payload)
        mirror.objects[_key(payload)] = payload
        return [event]

    def _feed(
        self,
        mirror: Mirror[T],
        namespace: str | None,
        into: type[T],
        labels: str,
        fields: str,
        optional: bool,
        version: str,
    ) -> None:
        listed, watched = bool(version), False
        failing_since: dict[bool, float] = {}  # apart for outages and refusals: one often follows the other
        while not self._closed.is_set():
            started, replaying = time.monotonic(), bool(version)
            try:
                if not version:
                    items, version = self._kube.snapshot(
                        mirror.resource, namespace, into=into, labels=labels, fields=fields
                    )
                    self._inbox.put((mirror, "LISTED", items))
                    listed = True
                query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": version}
                for version in self._watch(mirror, namespace, into, query):  # noqa: B007
                    watched, failing_since = True, {}
            except Expired:
                version = ""
                if not replaying:
                    self._closed.wait(max(0.0, started + 0.5 - time.monotonic()))
                continue
            except TpuctlError as error:
                if optional and not watched and isinstance(error, ApiMissing | Forbidden):
                    self._inbox.put((mirror, "LISTED", [] if isinstance(error, ApiMissing) else None))
                    return
                outage = isinstance(error, Unreachable)
                lasted = time.monotonic() - failing_since.setdefault(outage, time.monotonic())
                patience = _OUTAGE_SECONDS if outage else _REFUSAL_SECONDS
                if not (listed if outage else watched) or lasted > patience:
                    self._inbox.put((mirror, "FAILED", error))
                    return
                # Resuming replays what a fresh list would lose, unless the server never got that far.
                if "resource version" in error.detail.lower():
                    version = ""
            except Exception as error:  # or the waiting thread would wait for ever
                self._inbox.put((mirror, "FAILED", error))
                return
            self._closed.wait(max(0.0, started + 0.5 - time.monotonic()))

    def _watch(
        self, mirror: Mirror[T], namespace: str | None, into: type[T], query: dict[str, str]
    ) -> Iterator[str]:
        """Pass events on until the stream ends, yielding each version from which it could resume."""
        kube, path = self._kube, mirror.resource.path(None, namespace)
        options = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        with kube.stream(path, query | options, silence=_WATCH_SECONDS + 60) as stream:
            self._streams[mirror] = stream
            yield query["resourceVersion"]
            for text in () if self._closed.is_set() else stream:
                try:
                    line = kube.decode(text, _Line)
                    if line.type not in ("BOOKMARK", "ERROR"):
                        self._inbox.put((mirror, line.type, kube.decode(line.object, into)))
                except Unreachable as error:
                    raise Expired("Resuming would only meet the same event again.") from error
                if line.type == "ERROR":
                    raise Expired("The server gave up on the watch.")
                yield kube.decode(line.object, Object).metadata.resource_version


def _key(item: Any) -> tuple[str, str]:
    if isinstance(item, dict):
        return dig(item, "metadata", "namespace", default=""), dig(item, "metadata", "name", default="")
    metadata: Metadata = item.metadata
    return metadata.namespace, metadata.name
