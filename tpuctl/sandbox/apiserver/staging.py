"""The faults that the API server's front door can stage."""

import asyncio
import math
from collections.abc import Callable
from http import HTTPStatus

from tpuctl.errors import UsageError
from tpuctl.sandbox.apiserver.gate import Gate, Refusal
from tpuctl.sandbox.faults import Fault

_ERROR_CODES = {str(status.value) for status in HTTPStatus if status >= 400}


def gate_faults(gate: Gate) -> dict[str, Fault]:
    """Call this on the loop that serves `gate`; the faults themselves run on other threads."""
    loop = asyncio.get_running_loop()

    def cutter(*, expire: bool) -> Callable[[dict[str, str]], str]:
        async def cut() -> int:
            return gate.cut_watches(expire=expire)

        def apply(arguments: dict[str, str]) -> str:
            _accept_only(arguments)
            count = asyncio.run_coroutine_threadsafe(cut(), loop).result()
            return f"Watches {'expired' if expire else 'dropped'}: {count}"

        return apply

    def refuse(arguments: dict[str, str]) -> str:
        refusal = _refusal(arguments)
        gate.refusals.append(refusal)
        return f"The API server now answers matching requests with {refusal.code}"

    def recover(arguments: dict[str, str]) -> str:
        _accept_only(arguments)
        gate.refusals = []
        return "The API server answers normally again"

    return {
        "drop-watches": Fault("Cuts the connection of every open watch.", cutter(expire=False)),
        "expire-watches": Fault("Cuts every watch, and refuses to resume it.", cutter(expire=True)),
        "kube-errors": Fault(
            "Kubernetes requests fail. [status=503] [count=N] [method=M] [path=TEXT]", refuse
        ),
        "kube-recover": Fault("Ends kube-errors.", recover),
    }


def _refusal(arguments: dict[str, str]) -> Refusal:
    _accept_only(arguments, "status", "count", "method", "path")
    code, count = arguments.get("status", "503"), arguments.get("count")
    if code not in _ERROR_CODES:
        raise UsageError(f"status={code} is not an HTTP error status.")
    if count is not None and not count.isdecimal():
        raise UsageError(f"count={count} is not a whole number.")
    method, path = arguments.get("method", "").upper(), arguments.get("path", "")
    return Refusal(int(code), method, path, math.inf if count is None else int(count))


def _accept_only(arguments: dict[str, str], *keys: str) -> None:
    if unknown := sorted(arguments.keys() - set(keys)):
        raise UsageError(f"This fault takes {', '.join(keys) or 'no arguments'}, not {unknown[0]}.")
