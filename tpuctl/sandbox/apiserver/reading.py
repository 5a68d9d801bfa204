"""List and watch."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from tpuctl.sandbox.apiserver import selectors
from tpuctl.sandbox.apiserver.kinds import Kind, Object
from tpuctl.sandbox.apiserver.status import StatusError, respond
from tpuctl.sandbox.apiserver.store import Change, Entry, Store
from tpuctl.sandbox.apiserver.tables import table


def is_watch(request: web.Request) -> bool:
    return request.query.get("watch", "").lower() in ("true", "1")


def watch_event(event_type: str, obj: object) -> bytes:
    return msgspec.json.encode({"type": event_type, "object": obj}) + b"\n"


class Reading:
    """One GET of a kind: which objects it selects, and in what form it wants them."""

    def __init__(self, request: web.Request, store: Store, kind: Kind, namespace: str) -> None:
        self._request, self._store, self._kind = request, store, kind
        self._metadata_only = "as=PartialObjectMetadata" in request.headers.get("Accept", "")
        self._as_table = "as=Table" in request.headers.get("Accept", "")
        query = request.query
        self.selects = selectors.matching(
            namespace, query.get("labelSelector", ""), query.get("fieldSelector", "")
        )

    def one(self, obj: Object) -> web.Response:
        return respond(self._encoded(Entry(obj)))

    def page(self) -> web.Response:
        revision, _, after = self._request.query.get("continue", "").partition(":")
        entries = self._store.entries(self._kind)
        keys = sorted(key for key in entries if key > after and self.selects(entries[key].obj))
        limit = int(self._request.query.get("limit", 0)) or len(keys)
        metadata: Object = {"resourceVersion": revision or str(self._store.revision)}
        if len(keys) > limit:
            metadata["continue"] = f"{metadata['resourceVersion']}:{keys[limit - 1]}"
            metadata["remainingItemCount"] = len(keys) - limit
        if self._as_table:
            return respond(table(self._kind, [entries[key].obj for key in keys[:limit]], metadata))
        header = {"kind": f"{self._kind.name}List", "apiVersion": self._kind.api_version}
        if self._metadata_only:
            header = {"kind": "PartialObjectMetadataList", "apiVersion": "meta.k8s.io/v1"}
        items = [self._encoded(entries[key]) for key in keys[:limit]]
        return respond(header | {"metadata": metadata, "items": items})

    async def watch(self) -> web.StreamResponse:
        query = self._request.query
        if "sendInitialEvents" in query:  # the refusal makes client-go list first
            raise StatusError(422, "sendInitialEvents is forbidden for watch")
        since = int(query.get("resourceVersion") or 0)
        seconds = int(query.get("timeoutSeconds", 0)) or None
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            with self._store.watch(self._kind, since) as changes, suppress(TimeoutError, ConnectionError):
                await response.prepare(self._request)
                await asyncio.wait_for(self._stream(changes, response), seconds)
        except StatusError as expired:
            return web.json_response(body=watch_event("ERROR", expired.body))
        return response

    async def _stream(self, changes: asyncio.Queue[Change | None], response: web.StreamResponse) -> None:
        while True:
            batch = [await changes.get(), *(changes.get_nowait() for _ in range(changes.qsize()))]
            if events := b"".join(self._event(change) for change in batch if change):
                await response.write(events)
            if None in batch:
                return

    def _event(self, change: Change) -> bytes:
        """An object that enters or leaves the selection is ADDED or DELETED to this watcher."""
        was = change.before is not None and self.selects(change.before.obj)
        now = not change.deleted and self.selects(change.after.obj)
        if not was and not now:
            return b""
        event_type = "MODIFIED" if was and now else "ADDED" if now else "DELETED"
        return watch_event(event_type, self._encoded(change.after))

    def _encoded(self, entry: Entry) -> msgspec.Raw | Object:
        if self._as_table:
            return table(
                self._kind, [entry.obj], {"resourceVersion": entry.obj["metadata"]["resourceVersion"]}
            )
        if self._metadata_only:
            return entry.metadata_only
        if entry.obj["apiVersion"] == self._kind.api_version:
            return entry.whole
        return entry.obj | {"apiVersion": self._kind.api_version}
