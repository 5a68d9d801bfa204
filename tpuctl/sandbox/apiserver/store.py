"""Objects, their revisions and their watchers. Stored objects are never changed in place."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from tpuctl.sandbox.apiserver import kinds, status
from tpuctl.sandbox.apiserver.kinds import Kind, Object

_HISTORY_PER_RESOURCE = 2500


class Entry:
    """An object and its encodings, each made once however many clients read it."""

    def __init__(self, obj: Object) -> None:
        self.obj = obj

    @cached_property
    def whole(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self.obj))

    @cached_property
    def metadata_only(self) -> msgspec.Raw:
        header = {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1"}
        return msgspec.Raw(msgspec.json.encode(header | {"metadata": self.obj["metadata"]}))


@dataclass(frozen=True)
class Change:
    revision: int
    before: Entry | None
    after: Entry
    deleted: bool = False


@dataclass
class _Shelf:
    entries: dict[str, Entry] = field(default_factory=dict)
    history: deque[Change] = field(default_factory=deque)
    forgotten_through: int = 0
    watchers: set[asyncio.Queue[Change | None]] = field(default_factory=set)


def key_of(obj: Object) -> str:
    return f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"


class Store:
    def __init__(self) -> None:
        self.revision = 1
        self.kinds: dict[tuple[str, str], Kind] = {}
        self._shelves: defaultdict[str, _Shelf] = defaultdict(_Shelf)
        self._index_kinds()

    def find(self, kind: Kind, namespace: str, name: str) -> Object | None:
        entry = self.entries(kind).get(f"{namespace}/{name}")
        return entry.obj if entry else None

    def get(self, kind: Kind, namespace: str, name: str) -> Object:
        obj = self.find(kind, namespace, name)
        if obj is None:
            raise status.not_found(kind, name)
        return obj

    def entries(self, kind: Kind) -> dict[str, Entry]:
        return self._shelves[kind.resource].entries

    def objects(self, kind: Kind) -> list[Object]:
        return [entry.obj for entry in self.entries(kind).values()]

    def put(self, kind: Kind, obj: Object, *, deleted: bool = False) -> Object:
        self.revision += 1
        entry = Entry(obj | {"metadata": obj["metadata"] | {"resourceVersion": str(self.revision)}})
        shelf = self._shelves[kind.resource]
        change = Change(self.revision, shelf.entries.pop(key_of(obj), None), entry, deleted)
        if not deleted:
            shelf.entries[key_of(obj)] = entry
        shelf.history.append(change)
        if len(shelf.history) > _HISTORY_PER_RESOURCE:
            shelf.forgotten_through = shelf.history.popleft().revision
        for watcher in shelf.watchers:
            watcher.put_nowait(change)
        if kind is kinds.CRD:
            self._index_kinds()
        return entry.obj

    @contextmanager
    def watch(self, kind: Kind, since: int) -> Iterator[asyncio.Queue[Change | None]]:
        """Changes after revision `since`, or from the present state if 0. None ends them."""
        shelf = self._shelves[kind.resource]
        if 0 < since < shelf.forgotten_through:
            message = f"too old resource version: {since} ({shelf.forgotten_through})"
            raise status.StatusError(410, message)
        backlog = shelf.history if since else [Change(1, None, e) for e in shelf.entries.values()]
        queue: asyncio.Queue[Change | None] = asyncio.Queue()
        for change in backlog:
            if change.revision > since:
                queue.put_nowait(change)
        shelf.watchers.add(queue)
        try:
            yield queue
        finally:
            shelf.watchers.discard(queue)

    def _index_kinds(self) -> None:
        custom = [kind for crd in self.objects(kinds.CRD) for kind in kinds.defined_by(crd)]
        self.kinds = {(kind.api_version, kind.plural): kind for kind in (*kinds.BUILT_IN, *custom)}
        for resource in self._shelves.keys() - {kind.resource for kind in self.kinds.values()}:
            for watcher in self._shelves[resource].watchers:
                watcher.put_nowait(None)
