"""Calls to the mutating and validating webhooks that the cluster has registered."""

import base64
import functools
import ssl
import uuid

import aiohttp
import msgspec
from yarl import URL

from tpuctl.sandbox.apiserver import kinds, patches
from tpuctl.sandbox.apiserver.kinds import Kind, Object
from tpuctl.sandbox.apiserver.ownership import Writer
from tpuctl.sandbox.apiserver.status import StatusError
from tpuctl.sandbox.apiserver.store import Store
from tpuctl.sandbox.serving import require_loopback
from tpuctl.tpu.scheduling import selector_holds


class Admission:
    def __init__(self, store: Store, client: aiohttp.ClientSession) -> None:
        self._store = store
        self._client = client

    async def admit(self, kind: Kind, obj: Object, before: Object | None, writer: Writer) -> Object:
        operation = "UPDATE" if before else "CREATE"
        resource = f"{kind.plural}/{writer.subresource}".rstrip("/")
        webhooks = [
            webhook
            for configurations in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
            for configuration in self._store.objects(configurations)
            for webhook in configuration.get("webhooks", ())
            if any(_covers(rule, kind, resource, operation) for rule in webhook.get("rules", ()))
        ]
        for webhook in webhooks:
            if self._selects(webhook, obj):
                request = _request(kind, obj, writer) | {"operation": operation}
                obj = await self._review(webhook, request | {"oldObject": before})
        return obj

    def _selects(self, webhook: Object, obj: Object) -> bool:
        namespace = self._store.find(kinds.NAMESPACE, "", obj["metadata"].get("namespace", ""))
        subjects = {"objectSelector": obj, "namespaceSelector": namespace}
        return all(
            selector_holds(webhook.get(field, {}), subject["metadata"].get("labels", {}))
            for field, subject in subjects.items()
            if subject
        )

    async def _review(self, webhook: Object, request: Object) -> Object:
        obj: Object = request["object"]
        try:
            verdict = await self._call(webhook, request)
        except (aiohttp.ClientError, OSError) as error:
            if webhook.get("failurePolicy") == "Ignore":
                return obj
            message = f'failed calling webhook "{webhook["name"]}": failed to call webhook: {error}'
            raise StatusError(500, f"Internal error occurred: {message}") from error
        if not verdict["allowed"]:
            why = verdict.get("status", {})
            message = f'admission webhook "{webhook["name"]}" denied the request'
            raise StatusError(max(why.get("code", 0), 400), f"{message}: {why.get('message', '')}")
        if verdict.get("patch"):
            return patches.json_patch(obj, msgspec.json.decode(base64.b64decode(verdict["patch"])))
        return obj

    async def _call(self, webhook: Object, request: Object) -> Object:
        config = webhook["clientConfig"]
        url, hostname = self._resolve(config)
        async with self._client.post(
            require_loopback(url),
            json={"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"} | {"request": request},
            ssl=_trusting(config.get("caBundle", "")),
            server_hostname=hostname,
            timeout=aiohttp.ClientTimeout(webhook.get("timeoutSeconds", 10)),
            allow_redirects=False,
            raise_for_status=True,
        ) as response:
            verdict: Object = (await response.json())["response"]
            return verdict

    def _resolve(self, config: Object) -> tuple[URL, str | None]:
        if "url" in config:
            return URL(config["url"]), None
        reference = config["service"]
        name, namespace = reference["name"], reference["namespace"]
        service = self._store.find(kinds.SERVICE, namespace, name)
        if service is None:
            raise ConnectionError(f'service "{name}" not found')
        if "externalName" not in service["spec"]:
            raise ConnectionError(f'no endpoints available for service "{name}"')
        host, port = service["spec"]["externalName"], reference.get("port", 443)
        url = URL.build(scheme="https", host=host, port=port, path=reference.get("path", "/"))
        return url, f"{name}.{namespace}.svc"


def _covers(rule: Object, kind: Kind, resource: str, operation: str) -> bool:
    wildcard = "*/*" if "/" in resource else "*"
    accepted = {
        "operations": {operation, "*"},
        "apiGroups": {kind.group, "*"},
        "resources": {resource, wildcard, "*/*"},
    }
    return all(values.intersection(rule.get(field, ())) for field, values in accepted.items())


def _request(kind: Kind, obj: Object, writer: Writer) -> Object:
    api = {"group": kind.group, "version": kind.version}
    return {
        "uid": str(uuid.uuid4()),
        "kind": api | {"kind": kind.name},
        "resource": api | {"resource": kind.plural},
        "name": obj["metadata"].get("name", ""),
        "namespace": obj["metadata"].get("namespace", ""),
        "userInfo": {},
        "dryRun": writer.dry_run,
        "object": obj,
    }


@functools.cache
def _trusting(ca_bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=base64.b64decode(ca_bundle).decode() or None)
