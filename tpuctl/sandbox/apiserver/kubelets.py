"""pods/log, pods/exec and pods/portforward, which a server passes to the pod's kubelet."""

from aiohttp import web
from yarl import URL

from tpuctl.sandbox.apiserver import kinds
from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.status import StatusError
from tpuctl.sandbox.apiserver.store import Store

SUBRESOURCES = ("log", "exec", "portforward")
_STREAMS = {"stdin": "input", "stdout": "output", "stderr": "error", "tty": "tty"}


def kubelet_url(store: Store, pod: Object, subresource: str, request: web.Request) -> URL:
    query = request.query
    base = _address(store, pod)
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


def _address(store: Store, pod: Object) -> URL:
    if not pod["spec"].get("nodeName"):
        raise StatusError(400, f"pod {pod['metadata']['name']} does not have a host assigned")
    node = store.get(kinds.NODE, "", pod["spec"]["nodeName"]).get("status", {})
    hosts = [each["address"] for each in node.get("addresses", ()) if each["type"] == "InternalIP"]
    port = node.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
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
