"""Google's REST APIs, decoded into the caller's own records."""

import os
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
import tenacity

from tpuctl.clock import Deadline
from tpuctl.cloud.auth import IMPERSONATION_VARIABLE, SCOPES, Renewing, Source, Token, find_source
from tpuctl.cloud.failures import Busy, not_google, translate
from tpuctl.cloud.records import Record
from tpuctl.concurrency import start
from tpuctl.errors import Forbidden, NotFound, TimedOut, UsageError
from tpuctl.settings import Settings
from tpuctl.transport import Http

T = TypeVar("T")
Query = Mapping[str, str | int | list[str] | None]

_QUOTA_WINDOW_SECONDS = 70


class Api(NamedTuple):
    """`root` is what gcloud's CLOUDSDK_API_ENDPOINT_OVERRIDES_<NAME> replaces."""

    name: str
    title: str
    root: str


COMPUTE = Api("compute", "the Compute Engine API", "https://compute.googleapis.com/compute/v1/")
CONTAINER = Api("container", "the GKE API", "https://container.googleapis.com/")
MONITORING = Api("monitoring", "the Cloud Monitoring API", "https://monitoring.googleapis.com/")
PROJECTS = Api(
    "cloudresourcemanager", "the Resource Manager API", "https://cloudresourcemanager.googleapis.com/"
)
IAM = Api("iamcredentials", "the IAM Credentials API", "https://iamcredentials.googleapis.com/")


class _Impersonation(Record, frozen=True):
    access_token: str
    expire_time: datetime


class Google:
    """Safe to share between threads. Credentials are looked for on the first call."""

    def __init__(
        self,
        settings: Settings,
        *,
        deadline: Deadline | None = None,
        debug: Callable[[str], None] | None = None,
    ) -> None:
        self.deadline = deadline or Deadline()
        self.impersonated = settings.impersonate_service_account or os.environ.get(IMPERSONATION_VARIABLE)
        self._debug = debug
        self._connections: dict[Api, Http] = {}
        self._own = Renewing(self._sign_in)
        self._acting = Renewing(self._impersonate) if self.impersonated else self._own

    @cached_property
    def source(self) -> Source:
        return find_source()

    @property
    def credential(self) -> Token:
        return self._acting.get()

    def token(self, refresh: bool = False) -> str:
        """A bearer token that is valid now. `refresh` means that the last one was refused."""
        return self._acting.get(self.credential if refresh else None).value

    def get(self, api: Api, path: str, *, into: type[T], query: Query | None = None) -> T:
        return self.call(api, "GET", path, into=into, query=query)

    def find(self, api: Api, path: str, *, into: type[T]) -> T | None:
        """None only when the resource is known to be absent."""
        try:
            return self.get(api, path, into=into)
        except NotFound:
            return None

    def call(
        self,
        api: Api,
        method: str,
        path: str,
        *,
        into: type[T],
        query: Query | None = None,
        body: object = None,
        read_seconds: float = 45,
        patience: Deadline | None = None,
        on_busy: Callable[[Busy], None] | None = None,
    ) -> T:
        """Any JSON request. While Google says "not now" it is repeated, for as long as `patience` lasts."""
        given = {key: value for key, value in (query or {}).items() if value not in (None, "")}
        url = f"{path}?{urlencode(given, doseq=True)}" if given else path
        limit = patience or Deadline(min(_QUOTA_WINDOW_SECONDS, self.deadline.remaining))
        backoff = tenacity.wait_exponential(0.25, max=10) + tenacity.wait_random(0, 0.25)

        def attempt() -> T:
            try:
                return self._send(self._acting, api, method, url, body, into, read_seconds)
            except Busy as busy:
                if limit.expired and (patience or self.deadline.expired):
                    raise TimedOut(f"Timed out. {busy.message}", fix=busy.fix, detail=busy.detail) from busy
                if on_busy:
                    on_busy(busy)
                raise

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Busy),
            wait=lambda state: min(backoff(state), limit.remaining),
            stop=lambda _: limit.expired and not (patience or self.deadline.expired),
            reraise=True,
        )(attempt)

    def _sign_in(self) -> Token:
        issuing = start(self.source.issue)
        if not issuing.ends_within(max(2, self.deadline.remaining)):
            raise TimedOut(
                "Timed out waiting for Google credentials.", fix="Run it again, or raise --timeout."
            )
        return issuing.result()

    def _send(
        self, tokens: Renewing, api: Api, method: str, url: str, body: object, into: type[T], seconds: float
    ) -> T:
        content = None if body is None else msgspec.json.encode(body)
        token = None
        for _ in range(2):
            token = tokens.get(refused=token)
            headers = {"Authorization": f"Bearer {token.value}", "Content-Type": "application/json"}
            if token.quota_project:
                headers["X-Goog-User-Project"] = token.quota_project
            response = self._http(api).request(
                method, f"/{url}", headers=headers, body=content, read_seconds=seconds
            )
            if response.status != 401:
                break
        if response.status >= 300:
            raise translate(response.status, response.data, service=api.title)
        try:
            return msgspec.json.decode(response.data, type=into, strict=False)  # 64-bit numbers are quoted
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise not_google(api.title, str(error)) from error

    def _http(self, api: Api) -> Http:
        if api not in self._connections:
            variable = f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.name.upper()}"
            root = os.environ.get(variable) or api.root
            if not root.startswith(("http://", "https://")):
                raise UsageError(f"{variable} is not a URL.", fix=f"Write it like {api.root}, or unset it.")
            self._connections[api] = Http(root, service=api.title, deadline=self.deadline, debug=self._debug)
        return self._connections[api]

    def _impersonate(self) -> Token:
        """As in gcloud, a comma-separated list is a chain of delegates that ends in the target."""
        accounts = [account.strip() for account in str(self.impersonated).split(",")]
        if not all(re.fullmatch(r"[\w.+-]+@[\w.-]+|\d+", account) for account in accounts):
            fix = "Give its address, such as NAME@PROJECT.iam.gserviceaccount.com."
            raise UsageError(f"{self.impersonated!r} is not a service account.", fix=fix)
        *delegates, target = (f"projects/-/serviceAccounts/{account}" for account in accounts)
        url, body = f"v1/{target}:generateAccessToken", {"scope": SCOPES, "delegates": delegates}
        try:
            issued = self._send(self._own, IAM, "POST", url, body, _Impersonation, 20)
        except (Forbidden, NotFound) as error:
            fix = "Check its address, and ask for roles/iam.serviceAccountTokenCreator on it."
            detail = error.detail or error.message
            raise Forbidden(f"You may not act as {accounts[-1]}.", fix=fix, detail=detail) from error
        return Token(issued.access_token, issued.expire_time)
