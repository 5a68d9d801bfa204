"""An API server's refusals, translated once."""

from typing import Any

import msgspec

from tpuctl import errors
from tpuctl.manifests import dig


class Expired(errors.TpuctlError):
    """The server no longer holds the history that a watch or a next page asked for."""


def translate(code: int, body: bytes, *, path: str, target: str) -> errors.TpuctlError:
    try:
        status = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = {}
    message = str(status.get("message") or body[:200].decode(errors="replace").strip())
    if code == 401:
        fix = "Sign in again (`gcloud auth login`), or run `tpuctl credentials`."
        return errors.Unauthenticated(f"Cluster {target} did not accept your credentials.", fix=fix)
    if body.lstrip().startswith(b"<") or code < 400:
        return not_kubernetes(target, f"HTTP {code}")
    if code == 404:
        if dig(status, "details", "name"):
            return errors.NotFound(f"{message} on cluster {target}.", fix="Check the name and the namespace.")
        api = "/".join(path.partition("?")[0].split("/")[2:4])
        fix = "Run `tpuctl doctor` to see what is missing; `tpuctl setup` installs what slicing needs."
        return errors.ApiMissing(f"Cluster {target} does not serve the API {api}.", fix=fix)
    # Admission refuses with 403 too, but no role would change its mind.
    if code == 403 and not any(sign in message for sign in ("denied the request", "denied request", "quota")):
        fix = "Ask an administrator for the role; docs/permissions.md lists what each command needs."
        return errors.Forbidden(f"Not allowed on cluster {target}.", fix=fix, detail=message)
    if code == 409:
        taken = status.get("reason") == "AlreadyExists"
        return errors.AlreadyExists(message) if taken else errors.Conflict(message, fix="Try again.")
    if code == 410:
        return Expired(message, fix="Try again.")
    if code == 429 or code >= 500:
        fix = "Try again; if it lasts, run `tpuctl doctor`."
        return errors.Unreachable(f"Cluster {target} keeps answering HTTP {code}.", fix=fix, detail=message)
    return errors.Rejected(f"Cluster {target} refused the request.", detail=message)


def not_kubernetes(target: str, detail: str) -> errors.Unreachable:
    fix = "Check the server address, and any proxy or sign-in page in between."
    return errors.Unreachable(
        f"The reply of cluster {target} is not the Kubernetes API's.", fix=fix, detail=detail
    )
