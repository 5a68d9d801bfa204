"""Routes each request to its verb."""

import re
import secrets
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from tpuctl.sandbox.apiserver import kinds, kubelets, lifecycle, ownership, patches, protobuf
from tpuctl.sandbox.apiserver.admission import Admission
from tpuctl.sandbox.apiserver.discovery import discover
from tpuctl.sandbox.apiserver.gate import Gate
from tpuctl.sandbox.apiserver.kinds import Kind, Object
from tpuctl.sandbox.apiserver.ownership import Writer
from tpuctl.sandbox.apiserver.reading import Reading, is_watch
from tpuctl.sandbox.apiserver.registry import Registry
from tpuctl.sandbox.apiserver.status import StatusError, conflict, respond
from tpuctl.sandbox.apiserver.store import Store

_RESOURCE_PATH = re.compile(
    r"/(?:api/(?P<core>v1)|apis/(?P<api>[^/]+/[^/]+))"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/status$|/finalize$)(?=/))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?"
)
_INITIAL_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
_TOKEN_SECONDS = 3600


@dataclass(frozen=True)
class _Target:
    kind: Kind
    namespace: str
    name: str
    subresource: str

    @property
    def address(self) -> tuple[Kind, str, str]:
        return self.kind, self.namespace, self.name


class ApiServer:
    """`handle` serves requests that `gate` has let in. Use it from one event loop only."""

    def __init__(self, gate: Gate, client: aiohttp.ClientSession, trust: ssl.SSLContext) -> None:
        self._gate, self._kubelets = gate, kubelets.Kubelets(client, trust)
        self._store = Store()
        self._registry = Registry(self._store, Admission(self._store, client))
        self.load(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in _INITIAL_NAMESPACES
        )

    def load(self, objects: Iterable[Object]) -> None:
        """Store objects just as they are, with their UIDs, times and status."""
        for obj in objects:
            kind = next(
                kind
                for kind in self._store.kinds.values()
                if (kind.api_version, kind.name) == (obj["apiVersion"], obj["kind"])
            )
            self._store.put(kind, patches.merge(lifecycle.created(kind, obj), obj))

    async def handle(self, request: web.Request) -> web.StreamResponse:
        path = request.path.rstrip("/")
        parts = _RESOURCE_PATH.fullmatch(path)
        if parts is None:
            document = discover(self._store, path)
            return _no_such_api() if document is None else document
        if parts["plural"] in ("selfsubjectaccessreviews", "selfsubjectreviews"):
            return await self._review(request, parts["plural"])
        kind = self._store.kinds.get((parts["core"] or parts["api"], parts["plural"]))
        if kind is None or (parts["namespace"] and not kind.namespaced):
            return _no_such_api()
        names = (parts[part] or "" for part in ("namespace", "name", "subresource"))
        try:
            return await self._serve(request, _Target(kind, *names))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            # With no schemas, a malformed object shows only when a field of it is used.
            message = f"the request cannot be handled as a {kind.name}: {error!r}"
            raise StatusError(400, message) from error

    async def _serve(self, request: web.Request, target: _Target) -> web.StreamResponse:
        if target.subresource not in ("", "status" if target.kind.has_status else ""):
            return await self._subresource(request, target)
        match request.method, bool(target.name):
            case "GET", _:
                return await self._read(request, target)
            case "DELETE", _:
                return respond(await self._delete(request, target))
            case "POST", False:
                obj, writer = await _object(request), _writer(request, target)
                created = await self._registry.create(target.kind, target.namespace, obj, writer)
                return respond(created, 201)
            case "PUT", True:
                obj, writer = await _object(request), _writer(request, target)
                return respond(await self._registry.update(*target.address, lambda _: obj, writer))
            case "PATCH", True if request.content_type == "application/apply-patch+yaml":
                return await self._apply(request, target)
            case "PATCH", True:
                return respond(await self._patch(request, target))
        raise StatusError(405, "the server does not allow this method on the requested resource")

    async def _read(self, request: web.Request, target: _Target) -> web.StreamResponse:
        reading = Reading(request, self._store, target.kind, target.namespace)
        if target.name:
            return reading.one(self._store.get(*target.address))
        return await reading.watch() if is_watch(request) else reading.page()

    async def _delete(self, request: web.Request, target: _Target) -> Object:
        kind = target.kind
        options = dict(request.query) | (await _object(request) if await request.read() else {})
        if target.name:
            return self._registry.delete(kind, self._store.get(*target.address), options)
        selects = Reading(request, self._store, kind, target.namespace).selects
        items = [obj for obj in self._store.objects(kind) if selects(obj)]
        for obj in items:
            self._registry.delete(kind, obj, options)
        return {"kind": f"{kind.name}List", "apiVersion": kind.api_version, "items": items}

    async def _patch(self, request: web.Request, target: _Target) -> Object:
        patch = await _body(request)
        strategic = request.content_type == "application/strategic-merge-patch+json"
        if request.content_type == "application/json" or (strategic and target.kind.custom):
            raise StatusError(415, "the body of the request was in an unknown format")

        def edit(live: Object) -> Any:
            if request.content_type == "application/json-patch+json":
                return patches.json_patch(live, patch)
            return patches.merge(live, patch, strategic=strategic)

        return await self._registry.update(*target.address, edit, _writer(request, target))

    async def _apply(self, request: web.Request, target: _Target) -> web.Response:
        if "fieldManager" not in request.query:
            raise StatusError(422, "fieldManager: Required value: is required for apply patch")
        configuration = await _object(request)
        if target.kind.has_status and not target.subresource:
            configuration = lifecycle.without_status(configuration)
        writer = _writer(request, target, configuration)
        if not target.subresource and self._store.find(*target.address) is None:
            obj = lifecycle.with_metadata(configuration, name=target.name)
            created = await self._registry.create(target.kind, target.namespace, obj, writer)
            return respond(created, 201)
        force = request.query.get("force", "").lower() == "true"

        def edit(live: Object) -> Object:
            return ownership.apply(live, configuration, writer, force=force)

        return respond(await self._registry.update(*target.address, edit, writer))

    async def _subresource(self, request: web.Request, target: _Target) -> web.StreamResponse:
        obj = self._store.get(*target.address)
        if target.kind is kinds.POD and target.subresource in kubelets.SUBRESOURCES:
            return await self._ask_kubelet(request, obj, target.subresource)
        if (target.kind, target.subresource) == (kinds.POD, "binding"):
            return self._bind(target, await _object(request))
        if (target.kind, target.subresource) == (kinds.SERVICE_ACCOUNT, "token"):
            return self._issue_token(target, await _object(request))
        if (target.kind, target.subresource) == (kinds.NAMESPACE, "finalize"):
            return respond(obj)  # a namespace here goes by itself, once it is empty
        return _no_such_api()

    async def _ask_kubelet(self, request: web.Request, pod: Object, subresource: str) -> web.StreamResponse:
        if host := pod["spec"].get("nodeName"):
            return await self._kubelets.ask(request, self._store.get(kinds.NODE, "", host), pod, subresource)
        if subresource == "log":
            return web.Response(status=204)
        raise StatusError(400, f"pod {pod['metadata']['name']} does not have a host assigned")

    def _bind(self, target: _Target, binding: Object) -> web.Response:
        pod = self._store.get(*target.address)
        if node := pod["spec"].get("nodeName"):
            why = f'pod {target.name} is already assigned to node "{node}"'
            raise conflict(kinds.POD, target.name, why)
        since = lifecycle.timestamp()
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
        bound = {
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [scheduled]},
        }
        self._store.put(kinds.POD, patches.merge(pod, bound))
        return respond({"kind": "Status", "apiVersion": "v1", "status": "Success"}, 201)

    def _issue_token(self, target: _Target, token_request: Object) -> web.Response:
        token = secrets.token_urlsafe()
        self._gate.users[token] = f"system:serviceaccount:{target.namespace}:{target.name}"
        seconds = token_request.get("spec", {}).get("expirationSeconds", _TOKEN_SECONDS)
        issued = {"token": token, "expirationTimestamp": lifecycle.timestamp(seconds)}
        return respond(token_request | {"status": issued}, 201)

    async def _review(self, request: web.Request, plural: str) -> web.Response:
        user = {"username": self._gate.user(request), "groups": ["system:authenticated"]}
        verdict = {"userInfo": user} if plural == "selfsubjectreviews" else {"allowed": True}
        return respond(await _object(request) | {"status": verdict}, 201)


def _no_such_api() -> web.Response:
    return web.Response(status=404, text="404 page not found\n")


def _writer(request: web.Request, target: _Target, applied: Object | None = None) -> Writer:
    agent = request.headers.get("User-Agent", "unknown").partition("/")[0]
    manager = request.query.get("fieldManager", agent)
    return Writer(manager, target.subresource, "dryRun" in request.query, applied)


async def _body(request: web.Request) -> Any:
    body = await request.read()
    if "protobuf" in request.content_type:
        return protobuf.decode(body)
    decode = msgspec.json.decode if body.lstrip()[:1] in (b"{", b"[") else msgspec.yaml.decode
    try:
        return decode(body)
    except msgspec.DecodeError as error:
        raise StatusError(400, f"the request body cannot be decoded: {error}") from error


async def _object(request: web.Request) -> Object:
    obj = await _body(request)
    if not isinstance(obj, dict):
        raise StatusError(400, "the request body is not an object")
    without_nulls: Object = patches.merge({}, obj)
    return without_nulls
