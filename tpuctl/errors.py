"""Every way a command can fail, with its exit code."""


class TpuctlError(Exception):
    """What happened, what to do next, and any third party's own words about it."""

    exit_code = 1

    def __init__(self, message: str, *, fix: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.detail = detail


class Conflict(TpuctlError):
    """Someone else changed the object first, or owns the field."""


class AlreadyExists(Conflict):
    """The name is taken."""


class Rejected(TpuctlError):
    """A server understood the request and refused its content."""


class UsageError(TpuctlError):
    """Bad input, or consent that cannot be asked for. Nothing was changed."""

    exit_code = 2


class NotFound(TpuctlError):
    exit_code = 3


class ApiMissing(NotFound):
    """The cluster does not serve this kind at all, so no such object can exist."""


class Denied(TpuctlError):
    exit_code = 4


class Unauthenticated(Denied):
    """There are no credentials, or the server does not accept them."""


class Forbidden(Denied):
    """The caller is known but not allowed. What was asked for is unknown, not absent."""


class Unreachable(TpuctlError):
    exit_code = 5


class TimedOut(TpuctlError):
    exit_code = 124


class Interrupted(TpuctlError):
    exit_code = 130
