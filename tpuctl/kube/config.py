"""Reading kubeconfig files the way kubectl does.

The Kubernetes library has a loader too, but importing it takes longer than most whole commands, and it
lets a credential plugin hang or fail in silence. A test holds this reader to the library's answers.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tpuctl.documents import read_documents
from tpuctl.errors import Unauthenticated, UsageError

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_HeaderText = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Server(msgspec.Struct, rename="kebab", frozen=True):
    server: str = ""
    certificate_authority: str | None = None
    certificate_authority_data: bytes | None = None
    tls_server_name: str | None = None
    proxy_url: str | None = None


class Plugin(msgspec.Struct, rename="camel", frozen=True):
    command: str
    api_version: str = "client.authentication.k8s.io/v1beta1"
    args: tuple[str, ...] = ()
    env: tuple[dict[str, str], ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False


class User(msgspec.Struct, rename="kebab", frozen=True):
    token: str | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: bytes | None = None
    client_key: str | None = None
    client_key_data: bytes | None = None
    exec: Plugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: _HeaderText | None = msgspec.field(default=None, name="as")
    as_groups: tuple[_HeaderText, ...] = ()


@dataclass(frozen=True)
class Context:
    name: str
    cluster_name: str
    server: Server
    user: User = field(repr=False)
    namespace: str | None = None


@dataclass(frozen=True)
class Kubeconfig:
    contexts: dict[str, Context]
    current: Context | None

    def named(self, name: str) -> Context:
        if name not in self.contexts:
            known = ", ".join(self.contexts) or "none"
            raise UsageError(f"The kubeconfig has no context {name!r}.", fix=f"Use one of: {known}.")
        return self.contexts[name]

    def require_current(self) -> Context:
        if not self.current:
            raise Unauthenticated(
                "No cluster is selected: there is no kubeconfig with a current context.",
                fix="Run `tpuctl credentials --project P --location L --cluster C`, or try `tpuctl demo`.",
            )
        return self.current


def kubeconfig_paths(explicit: str | None) -> list[Path]:
    listed = [explicit] if explicit else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    return [Path(os.path.expanduser(path)) for path in list(filter(None, listed)) or ["~/.kube/config"]]


def load_kubeconfig(explicit: str | None = None) -> Kubeconfig:
    """Merge the files, the first to define a name winning. With no file, a pod's own account is used."""
    paths = [path for path in kubeconfig_paths(explicit) if explicit or os.path.exists(path)]
    if not paths and not os.environ.get("KUBECONFIG") and (own := _in_cluster()):
        return Kubeconfig({own.name: own}, own)
    entries: dict[str, dict[str, Any]] = {"cluster": {}, "user": {}, "context": {}}
    current = ""
    for path in paths:
        for document in read_documents(str(path)):
            current = current or str(document.body.get("current-context", ""))
            try:
                _collect(document.body, path.parent, entries)
            except msgspec.ValidationError as error:
                raise UsageError(f"{path} is not a valid kubeconfig: {error}.", fix="Repair it.") from error
    contexts = {
        name: Context(
            name,
            entry.cluster,
            entries["cluster"][entry.cluster],
            entries["user"].get(entry.user, User()),
            entry.namespace,
        )
        for name, entry in entries["context"].items()
        if entry.cluster in entries["cluster"]
    }
    return Kubeconfig(contexts, contexts.get(current))


class _ContextEntry(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str | None = None


def _collect(body: dict[str, Any], folder: Path, entries: dict[str, dict[str, Any]]) -> None:
    for section, record in (("cluster", Server), ("user", User), ("context", _ContextEntry)):
        for entry in msgspec.convert(body.get(f"{section}s", []), list[dict[str, Any]]):
            values = msgspec.convert(entry.get(section, {}), dict[str, Any])
            values |= {key: str(folder / str(values[key])) for key in _PATH_KEYS if values.get(key)}
            plugin = values.get("exec")
            if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
                plugin["command"] = str(folder.absolute() / plugin["command"])
            entries[section].setdefault(str(entry.get("name")), msgspec.convert(values, record))


def _in_cluster() -> Context | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (_SERVICE_ACCOUNT / "token").exists()):
        return None
    address = f"[{host}]" if ":" in host else host
    server = Server(f"https://{address}:{port}", str(_SERVICE_ACCOUNT / "ca.crt"))
    user = User(token_file=str(_SERVICE_ACCOUNT / "token"))
    return Context("in-cluster", "in-cluster", server, user, (_SERVICE_ACCOUNT / "namespace").read_text())
