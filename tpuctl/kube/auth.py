"""Proving who we are to an API server, and checking who it is."""

import os
import ssl
import threading
from datetime import datetime, timedelta
from typing import Protocol

import msgspec

from tpuctl.clock import Deadline, now
from tpuctl.errors import TimedOut, Unauthenticated, UsageError
from tpuctl.files import read_file
from tpuctl.kube.config import Plugin, Server, User
from tpuctl.kube.records import Record
from tpuctl.manifests import dig

_PLUGIN_SECONDS = 60
_REWRITE = "Run `tpuctl credentials` to write a fresh entry."


class TokenSource(Protocol):
    def __call__(self, *, refresh: bool = False) -> str | None:
        """A bearer token that is valid now. `refresh` means that the last one was refused."""


class _Credential(Record, frozen=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _PluginReply(Record, frozen=True):
    status: _Credential


class UserCredentials:
    """The credentials of a kubeconfig user."""

    def __init__(self, server: Server, user: User, deadline: Deadline) -> None:
        self._deadline = deadline
        self._server = server
        self._user = user
        self._lock = threading.Lock()
        self._issued: _Credential | None = None

    def token(self, *, refresh: bool = False) -> str | None:
        token = self._find_token(refresh)
        # Anything else would come back, token and all, in the HTTP library's complaint about the header.
        if token and not (token.isascii() and token.isprintable()):
            raise Unauthenticated("The kubeconfig's token is not one line of plain text.", fix=_REWRITE)
        return token

    def _find_token(self, refresh: bool) -> str | None:
        user = self._user
        if user.token_file:
            return _read(user.token_file).decode("utf-8-sig", "replace").strip()
        if user.exec and not user.token:
            return self._from_plugin(user.exec, refresh).token
        if user.auth_provider and not user.token:
            if token := dig(user.auth_provider, "config", "id-token"):
                return str(token)
            message = "The kubeconfig uses an auth-provider, which kubectl no longer supports either."
            raise Unauthenticated(message, fix="Run `tpuctl credentials` to write a current entry.")
        return user.token and user.token.strip()

    def certificate(self) -> bytes | None:
        """The client certificate and its key, as PEM."""
        user = self._user
        if user.exec and not user.token:
            issued = self._from_plugin(user.exec, refresh=False)
            if issued.client_certificate_data:
                return f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
        certificate = user.client_certificate_data or _read(user.client_certificate)
        return certificate + b"\n" + (user.client_key_data or _read(user.client_key)) if certificate else None

    def _from_plugin(self, plugin: Plugin, refresh: bool) -> _Credential:
        with self._lock:
            expiry = self._issued and self._issued.expiration_timestamp
            if not self._issued or refresh or (expiry and expiry < now() + timedelta(seconds=10)):
                self._issued = _run_plugin(plugin, self._server, self._deadline)
            return self._issued


def _run_plugin(plugin: Plugin, server: Server, deadline: Deadline) -> _Credential:
    import subprocess

    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = {"server": server.server, "certificate-authority-data": _authority(server) or None}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {entry.get("name", ""): entry.get("value", "") for entry in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    failed = f"The credential plugin {plugin.command}"
    sign_in = "Sign in again (`gcloud auth login`)."
    try:
        result = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=min(_PLUGIN_SECONDS, max(2, deadline.remaining)),
        )
    except OSError as error:
        fix = plugin.install_hint or "Install it, or run `tpuctl credentials`."
        raise Unauthenticated(f"{failed} cannot be run: {error.strerror}.", fix=fix) from error
    except ValueError:
        raise Unauthenticated(f"{failed} has a malformed argument or variable.", fix=_REWRITE) from None
    except subprocess.TimeoutExpired:
        if deadline.expired:
            raise TimedOut(f"Timed out. {failed} gave no answer.", fix=sign_in) from None
        raise Unauthenticated(f"{failed} gave no answer in {_PLUGIN_SECONDS} s.", fix=sign_in) from None
    if result.returncode:
        raise Unauthenticated(f"{failed} failed.", fix=sign_in, detail=result.stderr.decode(errors="replace"))
    try:
        return msgspec.json.decode(result.stdout, type=_PluginReply).status
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Its output may hold a token, so it is not shown.
        raise Unauthenticated(f"{failed} printed no ExecCredential.", fix=sign_in) from None


def _read(path: str | None) -> bytes:
    try:
        return read_file(path) if path else b""
    except UsageError as error:
        message = "A file that the kubeconfig names cannot be read."
        raise Unauthenticated(message, fix=_REWRITE, detail=error.message) from error


def _authority(server: Server) -> bytes:
    return server.certificate_authority_data or _read(server.certificate_authority)


def tls_context(server: Server, client_pem: bytes | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=_authority(server).decode() or None)
        # Python 3.13 demands extensions that the authorities of many clusters lack; kubectl does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if client_pem:
            import tempfile

            with tempfile.NamedTemporaryFile() as file:  # ssl loads keys from files only
                file.write(client_pem)
                file.flush()
                context.load_cert_chain(file.name)
    except (ssl.SSLError, ValueError, TypeError) as error:
        message = f"The certificates for {server.server} cannot be read."
        raise UsageError(message, fix=_REWRITE) from error
    return context
