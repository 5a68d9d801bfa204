"""Failures, in the shape and the words of a real API server."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from tpuctl.sandbox.apiserver.kinds import Kind, Object

_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class StatusError(Exception):
    def __init__(self, code: int, message: str, *, reason: str = "", details: Object | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.body: Object = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason or _REASONS.get(code, HTTPStatus(code).phrase.replace(" ", "")),
            "code": code,
        } | ({"details": details} if details else {})

    def response(self) -> web.Response:
        return respond(self.body, self.code)


def respond(body: object, code: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=code, content_type="application/json")


def details(kind: Kind, name: str) -> Object:
    return {"name": name, "kind": kind.plural} | ({"group": kind.group} if kind.group else {})


def not_found(kind: Kind, name: str) -> StatusError:
    return StatusError(404, f'{kind.resource} "{name}" not found', details=details(kind, name))


def already_exists(kind: Kind, name: str) -> StatusError:
    message = f'{kind.resource} "{name}" already exists'
    return StatusError(409, message, reason="AlreadyExists", details=details(kind, name))


def conflict(kind: Kind, name: str, why: str) -> StatusError:
    message = f'Operation cannot be fulfilled on {kind.resource} "{name}": {why}'
    return StatusError(409, message, details=details(kind, name))


def invalid(kind: Kind, name: str, field: str, problem: str) -> StatusError:
    subject = f"{kind.name}.{kind.group}" if kind.group else kind.name
    cause = {"reason": "FieldValueInvalid", "message": problem, "field": field}
    return StatusError(
        422,
        f'{subject} "{name}" is invalid: {field}: {problem}',
        details=details(kind, name) | {"kind": kind.name, "causes": [cause]},
    )
