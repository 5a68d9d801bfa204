"""A real API server under the sandbox, reached with the credentials of the user's kubeconfig."""

import asyncio
import re
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.config import Context, load_kubeconfig
from tpuctl.manifests import Manifest, dig
from tpuctl.sandbox.apiserver.kubelets import Kubelets
from tpuctl.sandbox.cluster.nodes import is_ours
from tpuctl.sandbox.serving import relay
from tpuctl.settings import ClusterRef

_POD_LOG = re.compile(r"/api/v1/namespaces/(?P<namespace>[^/]+)/pods/(?P<name>[^/]+)/log")


def connect(kubeconfig: Path, context_name: str | None) -> Kube:
    """Refuses GKE, where made-up nodes and controllers would meet real work."""
    config = load_kubeconfig(str(kubeconfig))
    context = config.named(context_name) if context_name else config.current
    if context is None:
        raise UsageError(f"{kubeconfig} has no current context.", fix="Name one with --context.")
    if not _looks_like_gke(context):
        kube = Kube(context)
        if "gke" not in kube.call("GET", "/version", into=Manifest).get("gitVersion", ""):
            return kube
    fix = "Give it a throwaway cluster such as kind, or leave out --kubeconfig."
    raise UsageError(f"Context {context.name} is a GKE cluster, which the sandbox refuses.", fix=fix)


def _looks_like_gke(context: Context) -> bool:
    """Told without contacting the cluster, or running its credential plugin."""
    plugin = context.user.exec
    return (
        any(map(ClusterRef.from_kubeconfig_name, (context.name, context.cluster_name)))
        or (URL(context.server.server).host or "").endswith((".gke.goog", ".googleapis.com"))
        or (plugin is not None and "gke-gcloud-auth-plugin" in plugin.command)
    )


def forwarder(kube: Kube, client: aiohttp.ClientSession) -> Handler:
    """Lets the sandbox's one token stand for whatever credentials `kube` has."""
    server = kube.context.server

    async def forward(request: web.Request) -> web.StreamResponse:
        url = URL(server.server.rstrip("/") + request.raw_path, encoded=True)
        identity = await asyncio.to_thread(kube.identity_headers)  # may run a credential plugin
        route = {"ssl": kube.tls or True, "server_hostname": server.tls_server_name}
        return await relay(request, client, url, identity.items(), proxy=server.proxy_url, **route)

    return forward


def with_local_logs(forward: Handler, kube: Kube, kubelets: Kubelets) -> Handler:
    """An API server in a container, as kind's is, cannot reach the sandbox's kubelet on loopback."""

    def locate(namespace: str, name: str) -> tuple[Manifest, Manifest] | None:
        pod = kube.find(resources.POD, name, namespace, into=Manifest)
        host = dig(pod, "spec", "nodeName")
        node = kube.find(resources.NODE, host, into=Manifest) if host else None
        return (node, pod) if pod and node and is_ours(node) else None

    async def handle(request: web.Request) -> web.StreamResponse:
        asked = _POD_LOG.fullmatch(request.path)
        found = await asyncio.to_thread(locate, **asked.groupdict()) if asked else None
        return await (kubelets.ask(request, *found, "log") if found else forward(request))

    return handle
