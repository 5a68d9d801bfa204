"""Google's refusals, translated once."""

import re

import msgspec

from tpuctl import errors
from tpuctl.cloud.records import Record

SIGN_IN = "Run `gcloud auth login`, or see docs/sign-in.md for the other ways to sign in."

_RATE_LIMITS = {"rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"}
_BUSY_WORDS = re.compile(
    "running incompatible operation|is currently .* cluster|Cluster is currently being|Please wait and try"
)
_ASK_FOR_ROLE = "Ask an administrator for the role; `tpuctl doctor` lists the permissions that you lack."
_FORBIDDEN_FIXES = {
    "USER_PROJECT_DENIED": "Run `gcloud auth application-default set-quota-project` with a project of yours.",
    "ACCESS_TOKEN_SCOPE_INSUFFICIENT": "Run `gcloud auth login`, or give the VM the cloud-platform scope.",
    **dict.fromkeys(("SERVICE_DISABLED", "accessNotConfigured"), "Enable the API in the project."),
}


class Busy(errors.Unreachable):
    """Not now: a rate limit, the cap on concurrent operations, or another operation on the cluster."""


class OperationFailed(errors.TpuctlError):
    """Google accepted the request, and its operation then ended in an error."""


class _Reason(Record, frozen=True):
    reason: str = ""


class _Error(Record, frozen=True):
    message: str = ""
    errors: tuple[_Reason, ...] = ()
    details: tuple[_Reason, ...] = ()


class _Reply(Record, frozen=True):
    error: _Error


def translate(code: int, body: bytes, *, service: str) -> errors.TpuctlError:
    try:
        error = msgspec.json.decode(body, type=_Reply).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        if code not in (401, 429):
            return not_google(service, f"HTTP {code}")
        error = _Error()
    reasons = {item.reason for item in (*error.errors, *error.details)}
    subject, said = service[0].upper() + service[1:], error.message
    if code == 401:
        return errors.Unauthenticated("Google did not accept your credentials.", fix=SIGN_IN)
    if code == 429 or reasons & _RATE_LIMITS:
        return Busy(f"{subject} is limiting requests.", fix="Try again in a minute.", detail=said)
    if code == 400 and ("CLUSTER_ALREADY_HAS_OPERATION" in reasons or _BUSY_WORDS.search(said)):
        return Busy("The cluster is busy with another operation.", fix="Try again later.", detail=said)
    # A used-up resource quota is a 403 too, but no role would change it.
    if code == 403 and "quotaExceeded" not in reasons and not re.match("Insufficient .*quota", said):
        fix = next((fix for reason, fix in _FORBIDDEN_FIXES.items() if reason in reasons), _ASK_FOR_ROLE)
        return errors.Forbidden(f"Not allowed by {service}.", fix=fix, detail=said)
    if code == 404:
        return errors.NotFound(said, fix="Check the name, the project and the location.")
    if code == 409:
        return errors.AlreadyExists(said)
    if code >= 500:
        return errors.Unreachable(f"{subject} keeps answering HTTP {code}.", fix="Try again.", detail=said)
    return errors.Rejected(f"{subject} refused the request.", detail=said)


def not_google(service: str, detail: str) -> errors.Unreachable:
    fix = "Check CLOUDSDK_API_ENDPOINT_OVERRIDES_*, and any proxy or sign-in page in between."
    return errors.Unreachable(f"The reply did not come from {service}.", fix=fix, detail=detail)
