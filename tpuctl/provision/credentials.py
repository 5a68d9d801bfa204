"""Writing a cluster's kubeconfig entry, and the token that the entry asks tpuctl for."""

import base64
import os
import shutil
import sys
from typing import Literal

import msgspec

from tpuctl.cloud.client import Google
from tpuctl.cloud.clusters import get_cluster
from tpuctl.kube.config import Kubeconfig, kubeconfig_paths
from tpuctl.manifests import Manifest
from tpuctl.provision.kubeconfig_file import merge_entry
from tpuctl.reports import Action
from tpuctl.session import Session

Plugin = Literal["tpuctl", "gcloud"]

_EXEC_VERSION = "client.authentication.k8s.io/v1beta1"
_GCLOUD_PLUGIN = "gke-gcloud-auth-plugin"


class Entry(msgspec.Struct):
    context: str
    action: Action
    file: str
    server: str
    plugin: Plugin
    current: bool


def exec_credential(google: Google) -> Manifest:
    """What a Kubernetes client expects its credential plugin to print."""
    token = google.credential
    status = {"token": token.value} | ({"expirationTimestamp": token.expiry} if token.expiry else {})
    return {"apiVersion": _EXEC_VERSION, "kind": "ExecCredential", "status": status}


def write_entry(session: Session, plugin: Plugin | None, *, switch: bool) -> Entry:
    # Of several files, the first to define a name wins.
    path = kubeconfig_paths(session.settings.kubeconfig)[0]
    if session.settings.kubeconfig and not path.exists():
        session.kubeconfig = Kubeconfig({}, None)
    ref, google = session.cluster_ref, session.google
    session.reporter.info(f"Cluster {ref}")
    url, authority = get_cluster(google, ref).address(session.settings.endpoint)
    # Unless asked otherwise, kubectl signs in the way that tpuctl just did.
    uses_gcloud = google.source.kind == "gcloud" and shutil.which(_GCLOUD_PLUGIN)
    plugin = plugin or ("gcloud" if uses_gcloud else "tpuctl")
    name = ref.kubeconfig_name
    known = session.kubeconfig.contexts.get(name)
    server = {
        "server": url,
        "certificate-authority-data": authority and base64.b64encode(authority).decode(),
        "proxy-url": known and known.server.proxy_url,
    }
    namespace = session.settings.namespace or (known and known.namespace)
    sections: dict[str, Manifest] = {
        "cluster": server,
        "user": {"exec": _exec_entry(plugin, google.impersonated)},
        "context": {"cluster": name, "user": name, "namespace": namespace},
    }
    action, current = merge_entry(path, name, sections, switch=switch)
    return Entry(name, action, str(path), url, plugin, current)


def _exec_entry(plugin: Plugin, impersonated: str | None) -> Manifest:
    if plugin == "gcloud":
        arguments = {"args": [f"--impersonate_service_account={impersonated}"]} if impersonated else {}
        hint = f"Run `gcloud components install {_GCLOUD_PLUGIN}`, or `tpuctl credentials --plugin tpuctl`."
        entry = {"command": _GCLOUD_PLUGIN, **arguments, "installHint": hint, "provideClusterInfo": True}
        return {"apiVersion": _EXEC_VERSION, **entry}
    acting = [f"--impersonate-service-account={impersonated}"] if impersonated else []
    return {
        "apiVersion": _EXEC_VERSION,
        "command": sys.executable,
        # The directory that kubectl runs in must choose neither the code (-P) nor the identity.
        "args": ["-P", "-m", "tpuctl", "credentials", "--exec-credential", *acting],
        "env": [{"name": "TPUCTL_CONFIG", "value": os.devnull}],
        "installHint": "tpuctl has moved. Run `tpuctl credentials` again.",
    }
