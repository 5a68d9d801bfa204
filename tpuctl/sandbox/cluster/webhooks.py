"""Serving the add-ons' webhooks on loopback, and pointing the API server at them."""

import base64
from contextlib import AsyncExitStack

import jsonpatch
from aiohttp import web
from yarl import URL

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import ADDONS, Addons
from tpuctl.sandbox.cluster.admission import Refusal, review
from tpuctl.sandbox.cluster.objects import Obj, clone, name_of, namespace_of
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening

_SERVICES = {
    (f"{addon}-system", f"{addon}-{role}"): addon
    for addon in ADDONS
    for role in ("webhook-service", "visibility-server")
}
_CALLERS = (
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "CustomResourceDefinition",
    "APIService",
)
_LARGEST_REVIEW = 16 * 2**20


class Webhooks:
    """Only fields that no manifest sets are written, so a second setup finds no drift."""

    def __init__(self, store: Store, addons: Addons, authority: Authority) -> None:
        self._store = store
        self._addons = addons
        self._authority = authority
        self._ports: dict[str, int | None] = {}

    async def listen(self, stack: AsyncExitStack) -> None:
        tls = self._authority.server_context(*(f"{name}.{ns}.svc" for ns, name in _SERVICES))
        for addon in ADDONS:
            url = await stack.enter_async_context(listening(self._application(addon), tls))
            self._ports[addon] = URL(url).port

    def reconcile(self) -> None:
        callers = (obj for kind in _CALLERS for obj in self._store.live(kind))
        self._store.each((obj for obj in callers if self._is_unwired(obj)), self._wire)
        services = self._store.live("Service")
        self._store.each((s for s in services if (namespace_of(s), name_of(s)) in _SERVICES), self._alias)

    def _is_unwired(self, obj: Obj) -> bool:
        return any(config != self._wired(config) for config in _client_configs(obj))

    def _wired(self, config: Obj) -> Obj:
        service = config.get("service") or {}
        if not (addon := _SERVICES.get((service.get("namespace", ""), service.get("name", "")))):
            return config
        wired = config | {"service": service | {"port": self._ports[addon]}}
        if self._addons.is_up(addon) and not config.get("insecureSkipTLSVerify"):
            wired["caBundle"] = base64.b64encode(self._authority.ca_pem).decode()
        return wired

    def _wire(self, obj: Obj) -> None:
        with self._store.edit(obj) as draft:
            for config in _client_configs(draft):
                config.update(self._wired(config))

    def _alias(self, service: Obj) -> None:
        with self._store.edit(service) as draft:
            draft["spec"].update(type="ExternalName", externalName="localhost")

    def _application(self, addon: str) -> web.Application:
        async def admit(request: web.Request) -> web.Response:
            if not self._addons.is_up(addon):
                raise web.HTTPServiceUnavailable(text=f"{addon} is not running")
            body = await request.json()
            verdict = _verdict(self._addons, addon, request.match_info["verb"], body["request"])
            return _answer(body, verdict)

        application = web.Application(client_max_size=_LARGEST_REVIEW)
        application.router.add_post("/{verb:mutate|validate}-{resource}", admit)
        application.router.add_post("/convert", _convert)
        application.router.add_get("/apis/{group}/{version}", _discovery)
        return application


def _client_configs(obj: Obj) -> list[Obj]:
    if obj["kind"] == "APIService":
        return [obj["spec"]]
    conversion = dig(obj, "spec", "conversion", "webhook")
    return [hook["clientConfig"] for hook in obj.get("webhooks") or filter(None, [conversion])]


def _answer(body: Obj, response: Obj) -> web.Response:
    response["uid"] = body["request"]["uid"]
    return web.json_response({"apiVersion": body["apiVersion"], "kind": body["kind"], "response": response})


def _verdict(addons: Addons, addon: str, verb: str, request: Obj) -> Obj:
    if request["operation"] != "CREATE":
        return {"allowed": True}
    reviewed = clone(request["object"])
    try:
        review(addons, addon, verb, reviewed)
    except Refusal as denial:
        return {"allowed": False, "status": denial.status}
    except (KeyError, TypeError, ValueError) as error:  # the sandbox's CRDs have no schema
        return {"allowed": False, "status": {"code": 400, "message": f"malformed object: {error}"}}
    if reviewed == request["object"]:
        return {"allowed": True}
    patch = jsonpatch.make_patch(request["object"], reviewed).to_string().encode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}


async def _convert(request: web.Request) -> web.Response:
    body = await request.json()
    version = {"apiVersion": body["request"]["desiredAPIVersion"]}
    objects = [_upgraded(obj | version) for obj in body["request"]["objects"]]
    return _answer(body, {"convertedObjects": objects, "result": {"status": "Success"}})


def _upgraded(obj: Obj) -> Obj:
    """Of the fields renamed in v1beta2, only the one that the guide's queue uses is carried over."""
    if obj["apiVersion"].endswith("/v1beta2") and dig(obj, "spec", "admissionChecks"):
        checks = [{"name": name} for name in obj["spec"].pop("admissionChecks")]
        obj["spec"]["admissionChecksStrategy"] = {"admissionChecks": checks}
    return obj


async def _discovery(request: web.Request) -> web.Response:
    """Clients warn of a group with no resource, so one is listed, with no verbs."""
    resource = {"name": "clusterqueues", "kind": "ClusterQueue", "namespaced": False, "verbs": []}
    version = "{group}/{version}".format_map(request.match_info)
    listing = {"kind": "APIResourceList", "groupVersion": version, "resources": [resource]}
    return web.json_response({"apiVersion": "v1", **listing})
