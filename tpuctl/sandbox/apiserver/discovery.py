"""What kubectl reads before it does anything."""

from aiohttp import web

from tpuctl.sandbox.apiserver.kinds import POD, SERVICE, Kind, Object
from tpuctl.sandbox.apiserver.status import respond
from tpuctl.sandbox.apiserver.store import Store

_VERSION = {"major": "1", "minor": "34", "gitVersion": "v1.34.0-sandbox"}
_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")
_FIXED = {
    "/version": _VERSION,
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/openapi/v3": {"paths": {}},
}


def discover(store: Store, path: str) -> web.Response | None:
    """The discovery document at `path`, if there is one."""
    if path in _FIXED:
        return respond(_FIXED[path])
    if path in ("/healthz", "/livez", "/readyz"):
        return web.Response(text="ok")
    if path == "/openapi/v2":  # no bytes are a valid protobuf: a schema that checks nothing
        return web.Response(content_type="application/octet-stream")
    groups = _groups(store)
    if path == "/apis":
        return respond({"kind": "APIGroupList", "apiVersion": "v1", "groups": [*groups.values()]})
    name = "v1" if path == "/api/v1" else path.removeprefix("/apis/")
    if name in groups:
        return respond({"kind": "APIGroup", "apiVersion": "v1"} | groups[name])
    resources = [_resource(kind) for kind in store.kinds.values() if kind.api_version == name]
    header = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": name}
    return respond(header | {"resources": resources}) if resources else None


def _groups(store: Store) -> dict[str, Object]:
    groups: dict[str, Object] = {}
    for kind in store.kinds.values():
        version = {"groupVersion": kind.api_version, "version": kind.version}
        first = {"name": kind.group, "versions": [], "preferredVersion": version}
        versions = groups.setdefault(kind.group, first)["versions"]
        if version not in versions:
            versions.append(version)
    del groups[""]
    return groups


def _resource(kind: Kind) -> Object:
    return {
        "name": kind.plural,
        "singularName": kind.name.lower(),
        "kind": kind.name,
        "namespaced": kind.namespaced,
        "shortNames": kind.short_names,
        "categories": ["all"] if kind.group in ("apps", "batch") or kind in (POD, SERVICE) else [],
        "verbs": _VERBS,
    }
