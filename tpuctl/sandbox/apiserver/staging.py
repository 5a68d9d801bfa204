"""The faults that the API server's front door can stage."""

import asyncio
import math
from http import HTTPStatus

from tpuctl.errors import UsageError
from tpuctl.sandbox.apiserver.gate import Gate, Refusal
from tpuctl.sandbox.faults import Count, Fault, with_settings


def gate_faults(gate: Gate) -> dict[str, Fault]:
    """Call this on the loop that serves `gate`; the faults themselves run on other threads."""
    loop = asyncio.get_running_loop()

    async def cut(*, expire: bool) -> int:
        return gate.cut_watches(expire=expire)

    def drop() -> str:
        return f"Watches dropped: {asyncio.run_coroutine_threadsafe(cut(expire=False), loop).result()}"

    def expire() -> str:
        return f"Watches expired: {asyncio.run_coroutine_threadsafe(cut(expire=True), loop).result()}"

    def refuse(status: int = 503, count: Count | None = None, method: str = "", path: str = "") -> str:
        if status < 400 or status not in set(HTTPStatus):
            raise UsageError(f"status={status} is not an HTTP error status.", fix="Try 403, 429 or 503.")
        gate.refusals.append(Refusal(status, method.upper(), path, math.inf if count is None else count))
        return f"The API server now answers matching requests with {status}."

    def recover() -> str:
        gate.refusals = []
        return "The API server answers normally again."

    return {
        "drop-watches": Fault("Cuts the connection of every open watch.", with_settings(drop)),
        "expire-watches": Fault("Cuts every watch, and refuses to resume it.", with_settings(expire)),
        "kube-errors": Fault(
            "Kubernetes requests fail. [status=503] [count=N] [method=M] [path=TEXT]", with_settings(refuse)
        ),
        "kube-recover": Fault("Ends kube-errors.", with_settings(recover)),
    }
