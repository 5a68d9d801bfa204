"""pods/log, pods/exec and pods/portforward, which a server passes to the pod's kubelet."""

import ssl
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.status import StatusError
from tpuctl.sandbox.serving import relay, require_loopback

SUBRESOURCES = ("log", "exec", "portforward")
_STREAMS = {"stdin": "input", "stdout": "output", "stderr": "error", "tty": "tty"}


@dataclass(frozen=True)
class Kubelets:
    client: aiohttp.ClientSession
    trust: ssl.SSLContext

    async def ask(
        self, request: web.Request, node: Object, pod: Object, subresource: str
    ) -> web.StreamResponse:
        url = require_loopback(_kubelet_url(node, pod, subresource, request))
        response = await relay(request, self.client, url, ssl=self.trust)
        if isinstance(response, web.Response) and response.status >= 400:
            raise StatusError(response.status, (response.text or "").strip())
        return response


def _kubelet_url(node: Object, pod: Object, subresource: str, request: web.Request) -> URL:
    query = request.query
    base = _address(node.get("status", {}))
    name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
    if subresource == "portforward":
        ports = [("port", port) for port in query.getall("ports", [])]
        return (base / "portForward" / name).with_query(ports)
    container = _container(pod, query.get("container", ""))
    if subresource == "log":
        url = (base / "containerLogs" / name / container).with_query(query)
        return url.without_query_params("container")
    command = [("command", word) for word in query.getall("command", [])]
    streams = [
        (there, "1") for here, there in _STREAMS.items() if query.get(here, "").lower() in ("true", "1")
    ]
    return (base / "exec" / name / container).with_query(command + streams)


def _address(status: Object) -> URL:
    hosts = [each["address"] for each in status.get("addresses", ()) if each["type"] == "InternalIP"]
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
    if not hosts or not port:
        raise StatusError(500, "no preferred addresses found")
    return URL.build(scheme="https", host=hosts[0], port=port)


def _container(pod: Object, wanted: str) -> str:
    name, spec = pod["metadata"]["name"], pod["spec"]
    names: list[str] = [container["name"] for container in spec["containers"]]
    if not wanted and len(names) > 1:
        message = f"a container name must be specified for pod {name}, choose one of"
        raise StatusError(400, f"{message}: [{' '.join(names)}]")
    if wanted and wanted not in names + [each["name"] for each in spec.get("initContainers", ())]:
        raise StatusError(400, f"container {wanted} is not valid for pod {name}")
    return wanted or names[0]
