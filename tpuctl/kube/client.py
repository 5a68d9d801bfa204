"""A few plain verbs over the Kubernetes REST API, decoding into the caller's own records."""

import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import urlencode

import msgspec
from urllib3 import HTTPHeaderDict

from tpuctl.clock import Deadline
from tpuctl.errors import ApiMissing, Forbidden, NotFound, UsageError
from tpuctl.kube import resources
from tpuctl.kube.auth import TokenSource, UserCredentials, tls_context
from tpuctl.kube.config import Context
from tpuctl.kube.failures import not_kubernetes, translate
from tpuctl.kube.records import Record
from tpuctl.kube.resources import Resource
from tpuctl.kube.stream import Stream
from tpuctl.manifests import Manifest, dig
from tpuctl.transport import Http, Response

T = TypeVar("T")
Query = Mapping[str, str | int | list[str] | None]

FIELD_MANAGER = "tpuctl"
# One page holds the nodes of the largest block; every further page costs a round trip.
_PAGE_SIZE = 2500
# Longer than the server's own limit: webhooks and large CRDs can rightly take most of it.
_WRITE_SECONDS = 65
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_JSON}"


class _PageMetadata(Record, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _PageMetadata = _PageMetadata()


class Kube:
    """One cluster. Pass `into=Manifest` for plain dictionaries. Safe to share between threads."""

    def __init__(
        self,
        context: Context,
        *,
        token: TokenSource | None = None,
        deadline: Deadline | None = None,
        debug: Callable[[str], None] | None = None,
    ) -> None:
        self.context = context
        self.target = context.name
        self.deadline = deadline or Deadline()
        server = context.server
        credentials = UserCredentials(server, context.user, self.deadline)
        self._token = token or credentials.token
        self.tls: ssl.SSLContext | None = None
        if server.server.startswith("https://"):
            self.tls = tls_context(server, credentials.certificate())
        elif not server.server.startswith("http://"):
            raise UsageError(f"Context {context.name} has no server URL.", fix="Run `tpuctl credentials`.")
        self._http = Http(
            server.server,
            service="the Kubernetes API",
            tls=self.tls,
            server_name=server.tls_server_name,
            proxy=server.proxy_url,
            deadline=deadline,
            debug=debug,
        )
        self._discovered = dict(resources.KNOWN)

    def get(self, resource: Resource, name: str, namespace: str | None = None, *, into: type[T]) -> T:
        return self.call("GET", resource.path(name, namespace), into=into)

    def find(self, resource: Resource, name: str, namespace: str | None = None, *, into: type[T]) -> T | None:
        """None only when the object is known to be absent."""
        try:
            return self.get(resource, name, namespace, into=into)
        except NotFound:
            return None

    def create(self, manifest: Manifest, *, dry_run: bool = False) -> Manifest:
        path = self.resource_of(manifest).path(None, dig(manifest, "metadata", "namespace"))
        return self.call("POST", path, body=manifest, query=_write_query(dry_run), into=Manifest)

    def replace(self, manifest: Manifest, *, subresource: str = "", dry_run: bool = False) -> Manifest:
        """Raises `Conflict` if the manifest's resourceVersion is no longer the object's."""
        path = self._path_of(manifest, subresource)
        return self.call("PUT", path, body=manifest, query=_write_query(dry_run), into=Manifest)

    def apply(
        self, manifest: Manifest, *, force: bool = False, dry_run: bool = False, manager: str = FIELD_MANAGER
    ) -> Manifest:
        """Server-side apply. Without `force`, a field that someone else owns raises `Conflict`."""
        query = _write_query(dry_run, manager) | {"force": "true" if force else None}
        media = "application/apply-patch+yaml"
        return self.call(
            "PATCH", self._path_of(manifest), body=manifest, query=query, media=media, into=Manifest
        )

    def patch(
        self,
        resource: Resource,
        name: str,
        namespace: str | None,
        patch: object,
        *,
        style: Literal["merge", "json", "strategic-merge"] = "merge",
        subresource: str = "",
        dry_run: bool = False,
        manager: str = FIELD_MANAGER,
    ) -> Manifest:
        path, media = resource.path(name, namespace, subresource), f"application/{style}-patch+json"
        query = _write_query(dry_run, manager)
        return self.call("PATCH", path, body=patch, query=query, media=media, into=Manifest)

    def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: Literal["Background", "Foreground"] = "Background",
        grace_seconds: int | None = None,
    ) -> bool:
        """False if it was gone already. An unmet `uid` or `resource_version` raises `Conflict`."""
        options = {
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
        }
        try:
            self.call("DELETE", resource.path(name, namespace), body=options, into=Record)
        except NotFound:
            return False
        return True

    def resource_of(self, manifest: Manifest) -> Resource:
        api_version, kind = key = str(manifest.get("apiVersion")), str(manifest.get("kind"))
        if key not in self._discovered:
            for entry in self.call("GET", resources.api_root(api_version), into=Manifest).get(
                "resources", []
            ):
                if "/" not in entry["name"]:
                    found = Resource(api_version, entry["kind"], entry["name"], entry["namespaced"])
                    self._discovered[api_version, found.kind] = found
        if key not in self._discovered:
            message = f"Cluster {self.target} has no kind {kind} in {api_version}."
            raise ApiMissing(message, fix="Check the spelling, or install its CRD.")
        return self._discovered[key]

    def _path_of(self, manifest: Manifest, subresource: str = "") -> str:
        metadata = manifest["metadata"]
        return self.resource_of(manifest).path(metadata["name"], metadata.get("namespace"), subresource)

    def call(
        self,
        method: str,
        path: str,
        *,
        into: type[T],
        query: Query | None = None,
        body: object = None,
        media: str = _JSON,
        accept: str = _JSON,
    ) -> T:
        """Any JSON request."""
        content = None if body is None else msgspec.json.encode(body)
        response = self._send(method, path, query, {"Accept": accept, "Content-Type": media}, body=content)
        return self.decode(response.data, into)

    def decode(self, content: bytes | msgspec.Raw, into: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=into)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise not_kubernetes(self.target, str(error)) from error

    @contextmanager
    def stream(
        self, path: str, query: Query | None = None, *, silence: float | None = None
    ) -> Iterator[Stream]:
        """A reply read line by line, such as a watch or a log. `silence` bounds the wait for a line."""
        response = self._send(
            "GET", path, query, {"Accept": f"{_JSON}, */*"}, stream=True, read_seconds=silence
        )
        try:
            yield Stream(response, self.target)
        finally:
            response.close()

    def identity_headers(self, *, refresh: bool = False) -> HTTPHeaderDict:
        headers = HTTPHeaderDict()
        if token := self._token(refresh=refresh):
            headers["Authorization"] = f"Bearer {token}"
        if self.context.user.as_user:
            headers["Impersonate-User"] = _as_utf8(self.context.user.as_user)
        for group in self.context.user.as_groups:
            headers.add("Impersonate-Group", _as_utf8(group))
        return headers

    def _send(
        self, method: str, path: str, query: Query | None, headers: dict[str, str], **options: Any
    ) -> Response:
        if method != "GET":
            options["read_seconds"] = _WRITE_SECONDS
        given = {key: value for key, value in (query or {}).items() if value not in (None, "")}
        url = f"{path}?{urlencode(given, doseq=True)}" if given else path
        for refresh in (False, True):
            response = self._http.request(
                method, url, headers=self.identity_headers(refresh=refresh) | headers, **options
            )
            if response.status != 401:
                break
        if response.status >= 300:
            raise translate(response.status, response.data, path=path, target=self.target)
        return response

    def snapshot(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        into: type[T],
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> tuple[list[T], str]:
        """A whole list, and the resourceVersion from which to watch it."""
        query: dict[str, str | int] = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE_SIZE}
        accept = _METADATA_ONLY if metadata_only else _JSON
        items: list[T] = []
        while True:
            page = self._page(resource.path(None, namespace), query, into, accept)
            items += page.items or ()
            if not page.metadata.next_page:
                return items, page.metadata.resource_version
            query["continue"] = page.metadata.next_page

    def first_page(
        self, resource: Resource, *, into: type[T], labels: str, size: int
    ) -> tuple[list[T], bool]:
        """The start of a list, and whether more may follow."""
        page = self._page(resource.path(), {"labelSelector": labels, "limit": min(size, _PAGE_SIZE)}, into)
        return page.items or [], bool(page.metadata.next_page)

    def _page(self, path: str, query: Query, into: type[T], accept: str = _JSON) -> _Page[T]:
        page_type: type[_Page[T]] = _Page[into]  # type: ignore[valid-type]
        return self.call("GET", path, query=query, accept=accept, into=page_type)

    def list_if_allowed(
        self, resource: Resource, namespace: str | None = None, *, into: type[T], **selection: Any
    ) -> list[T] | None:
        """None, meaning unknown, when forbidden. Empty when the kind is not installed."""
        try:
            return self.list_if_installed(resource, namespace, into=into, **selection)
        except Forbidden:
            return None

    def list_if_installed(
        self, resource: Resource, namespace: str | None = None, *, into: type[T], **selection: Any
    ) -> list[T]:
        try:
            return self.list(resource, namespace, into=into, **selection)
        except ApiMissing:
            return []

    def list(
        self, resource: Resource, namespace: str | None = None, *, into: type[T], **selection: Any
    ) -> list[T]:
        """Across all namespaces unless one is given. `selection` is as for `snapshot`."""
        return self.snapshot(resource, namespace, into=into, **selection)[0]


def _as_utf8(text: str) -> str:
    """Headers are sent as Latin-1, and the server reads them as UTF-8."""
    return text.encode().decode("latin-1")


def _write_query(dry_run: bool, manager: str = FIELD_MANAGER) -> dict[str, str | None]:
    return {"fieldManager": manager, "fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
