"""How Google's APIs refuse, page and read a request."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aiohttp import web

from tpuctl.clock import now

Json = dict[str, Any]
Answer = Callable[[web.Request], Awaitable[Json]]

COMPUTE_LINK = "https://www.googleapis.com/compute/v1"
_MOST_RESULTS = 500
_PAGE_SIZE = 100  # a server may give fewer than were asked for, so a full block takes two pages
_STATUSES = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Refusal(Exception):
    def __init__(self, code: int, message: str, reason: str = "", status: str = "") -> None:
        super().__init__(message)
        self._code = code
        self._error: Json = {"code": code, "message": message, "status": status or _STATUSES[code]}
        # GKE gives its reason in an ErrorInfo, and Compute in its older list.
        if reason.isupper():
            self._error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}]
        elif reason:
            self._error["errors"] = [{"message": message, "domain": "global", "reason": reason}]

    def response(self) -> web.Response:
        return web.json_response({"error": self._error}, status=self._code)


def missing(resource: str) -> Refusal:
    return Refusal(404, f"The resource '{resource}' was not found", "notFound")


def timestamp() -> str:
    return f"{now():%FT%T.%f}Z"


async def read_body(request: web.Request) -> Json:
    try:
        body = await request.json() if await request.read() else {}
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "Invalid JSON payload received.")
    return body


def page(request: web.Request, items: Sequence[Json]) -> Json:
    size, token = request.query.get("maxResults", "0"), request.query.get("pageToken", "0")
    if not (size.isdecimal() and token.isdecimal()) or int(size) > _MOST_RESULTS:
        raise Refusal(400, "Invalid value for field 'maxResults' or 'pageToken'.", "invalid")
    end = int(token) + min(int(size) or _PAGE_SIZE, _PAGE_SIZE)
    found = {"items": items[int(token) : end], "nextPageToken": str(end) if end < len(items) else ""}
    return {key: value for key, value in found.items() if value}
