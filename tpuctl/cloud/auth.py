"""Finding the user's Google credentials. Only a credentials file pays for importing google.auth."""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import urllib3

from tpuctl.clock import now
from tpuctl.cloud.failures import SIGN_IN
from tpuctl.errors import Unauthenticated, Unreachable

# Without the second scope, RBAC knows a service account by its number in place of its address.
SCOPES = ("https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email")
IMPERSONATION_VARIABLE = "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT"

_RENEW_EARLY = timedelta(minutes=2)
_GCLOUD_SECONDS = 60


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expiry: datetime | None = None
    quota_project: str | None = None


class Source(NamedTuple):
    kind: Literal["access-token", "application-default", "gcloud", "machine"]
    issue: Callable[[], Token]


class Renewing:
    """One token for all threads, replaced shortly before it expires."""

    def __init__(self, issue: Callable[[], Token]) -> None:
        self._issue = issue
        self._lock = threading.Lock()
        self._token: Token | None = None

    def get(self, refused: Token | None = None) -> Token:
        """However many threads report the same `refused` token, it is replaced once."""
        with self._lock:
            held = self._token
            if not held or held is refused or (held.expiry and held.expiry - _RENEW_EARLY < now()):
                held = self._token = self._issue()
            return held


def find_source() -> Source:
    """The first way of signing in that is set up. Looking costs no request and no subprocess."""
    if token := os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN", "").strip():
        return Source("access-token", partial(_literal, token))
    if path := os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"):
        return Source("access-token", partial(_from_token_file, path))
    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud"))
    saved = folder / "application_default_credentials.json"
    if path := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or (
        str(saved) if os.path.exists(saved) else None
    ):
        return Source("application-default", partial(_from_credentials_file, path))
    # gcloud makes this folder on the first login, and takes over a second to say that there was none.
    if os.path.exists(folder / "legacy_credentials") and shutil.which("gcloud"):
        return Source("gcloud", _from_gcloud)
    if host := _metadata_host():
        return Source("machine", partial(_from_metadata_server, host))
    raise _no_credentials()


def _no_credentials() -> Unauthenticated:
    return Unauthenticated("No Google credentials were found.", fix=SIGN_IN)


def _literal(text: str) -> Token:
    # Anything else would come back, token and all, in the HTTP library's complaint about the header.
    if not (text.isascii() and text.isprintable() and text):
        fix = "Give only what `gcloud auth print-access-token` prints."
        raise Unauthenticated("The access token is not one line of plain text.", fix=fix)
    return Token(text)


def _from_token_file(path: str) -> Token:
    try:
        return _literal(Path(path).read_text("utf-8-sig", "replace").strip())
    except OSError as error:
        fix = "Check CLOUDSDK_AUTH_ACCESS_TOKEN_FILE."
        raise Unauthenticated(f"Cannot read {path}: {error.strerror}.", fix=fix) from error


def _from_credentials_file(path: str) -> Token:
    import warnings

    import google.auth
    from google.auth import credentials as base
    from google.auth import exceptions
    from google.auth.transport.requests import Request

    library: Any = google.auth
    scoping: Any = base
    fix = "Run `gcloud auth application-default login`, or correct GOOGLE_APPLICATION_CREDENTIALS."
    try:
        # `default()` would also start gcloud, only to ask it for a project.
        # The library warns about a user's file with no quota project, which these APIs do not need.
        with warnings.catch_warnings(action="ignore"):
            loaded, _ = library.load_credentials_from_dict(
                msgspec.json.decode(Path(path).read_text("utf-8-sig"))
            )
        credentials = scoping.with_scopes_if_required(loaded, SCOPES)
        credentials.refresh(partial(Request(), timeout=20))
    except (exceptions.TransportError, exceptions.RefreshError) as error:
        if error.retryable or isinstance(error, exceptions.TransportError):
            message, fix = "Cannot reach Google's sign-in service.", "Check the network, then try again."
            raise Unreachable(message, fix=fix, detail=str(error)) from error
        message = f"Google no longer accepts the credentials in {path}."
        raise Unauthenticated(message, fix=fix, detail=str(error.args[0])) from error
    except OSError as error:
        raise Unauthenticated(f"Cannot read {path}: {error.strerror}.", fix=fix) from error
    except (exceptions.GoogleAuthError, msgspec.DecodeError, ValueError, TypeError, AttributeError):
        # The library's complaint may quote the file, which is secret.
        raise Unauthenticated(f"{path} is not a Google credentials file.", fix=fix) from None
    expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC)
    return Token(credentials.token, expiry, credentials.quota_project_id)


class _GcloudCredential(msgspec.Struct):
    access_token: str
    token_expiry: datetime | None = None


class _GcloudReply(msgspec.Struct):
    credential: _GcloudCredential


def _from_gcloud() -> Token:
    import subprocess

    try:
        result = subprocess.run(
            ["gcloud", "config", "config-helper", "--format=json", "--min-expiry=10m", "--quiet"],
            # Impersonation is applied on top of this token, and must not happen twice.
            env={name: value for name, value in os.environ.items() if name != IMPERSONATION_VARIABLE},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GCLOUD_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unauthenticated("gcloud gave no answer.", fix=SIGN_IN, detail=str(error)) from None
    try:
        credential = msgspec.json.decode(result.stdout, type=_GcloudReply).credential
    except msgspec.DecodeError:
        detail = result.stderr.decode(errors="replace")
        raise Unauthenticated("gcloud is not signed in.", fix=SIGN_IN, detail=detail) from None
    return Token(credential.access_token, credential.token_expiry)


def _metadata_host() -> str | None:
    """Off Google Cloud nothing answers there, and waiting for that would make every refusal slow."""
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return None
    if host := os.environ.get("GCE_METADATA_HOST") or os.environ.get("GCE_METADATA_ROOT"):
        return host
    with suppress(OSError):
        if Path("/sys/class/dmi/id/product_name").read_text().startswith("Google"):
            return os.environ.get("GCE_METADATA_IP") or "169.254.169.254"
    return None


class _MachineToken(msgspec.Struct):
    access_token: str
    expires_in: int


def _from_metadata_server(host: str) -> Token:
    try:
        response = urllib3.request(
            "GET",
            f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token",
            headers={"Metadata-Flavor": "Google"},
            timeout=urllib3.Timeout(connect=1, read=10),
            retries=False,
        )
        issued = msgspec.json.decode(response.data, type=_MachineToken)
    except (urllib3.exceptions.HTTPError, msgspec.DecodeError):
        raise _no_credentials() from None
    return Token(issued.access_token, now() + timedelta(seconds=issued.expires_in))
