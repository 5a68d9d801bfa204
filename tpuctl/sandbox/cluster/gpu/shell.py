"""The kubelet's exec endpoint. It runs nothing, and makes up what a few commands would print."""

import json

from aiohttp import web

from tpuctl.gpu.amounts import MIB
from tpuctl.kube.exec import Completed
from tpuctl.sandbox.cluster.gpu.install import CARD_BYTES, MODEL, card_id
from tpuctl.sandbox.cluster.gpu.runtime import Box, Runtime
from tpuctl.sandbox.cluster.logs import requested_pod
from tpuctl.sandbox.cluster.objects import Obj, uid_of
from tpuctl.sandbox.cluster.store import Store

_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
# This endpoint takes no token, so a user's other variables stay out of it.
_SHOWN = ("CUDA_", "NVIDIA_", "LD_")


def exec_route(store: Store, runtime: Runtime) -> web.RouteDef:
    async def serve(request: web.Request) -> web.StreamResponse:
        container = request.match_info["container"]
        box = runtime.boxes.get((uid_of(requested_pod(store, request)), container))
        if not box or box.run.is_over:
            raise web.HTTPNotFound(text=f'container not found ("{container}")')
        socket = web.WebSocketResponse(protocols=_PROTOCOLS)
        await socket.prepare(request)
        command = request.query.getall("command", [""])
        await socket.send_bytes(b"\1")  # as a kubelet does, to show that the streams are up
        if box.hangs and command[0] in ("nvidia-smi", "python3"):
            async for _ in socket:
                pass
            return socket
        done = _answer(runtime, box, command)
        for channel, text in ((b"\1", done and done.out), (b"\2", done and done.err)):
            if text:
                await socket.send_bytes(channel + text.encode())
        await socket.send_bytes(b"\3" + json.dumps(_status(command[0], done)).encode())
        await socket.close()
        return socket

    return web.get("/exec/{namespace}/{pod}/{container}", serve)


def _status(program: str, done: Completed | None) -> Obj:
    if not done:
        return {"status": "Failure", "message": f'exec: "{program}": executable file not found in $PATH'}
    if not done.code:
        return {"status": "Success"}
    causes = [{"reason": "ExitCode", "message": str(done.code)}]
    return {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}


def _answer(runtime: Runtime, box: Box, command: list[str]) -> Completed | None:
    match command:
        case ["env" | "printenv"]:
            shown = (name for name in box.variables if name.startswith(_SHOWN))
            return Completed(0, "".join(f"{name}={box.variables[name]}\n" for name in shown), "")
        case ["ls", "/dev"]:
            files = [] if box.minors is None else ["nvidiactl", *(f"nvidia{minor}" for minor in box.minors)]
            return Completed(0, "".join(f"{name}\n" for name in ("null", *files)), "")
        case ["cat", path]:
            return Completed(1, "", f"cat: {path}: No such file or directory\n")
        case ["nvidia-smi", *options] if box.minors is not None:
            return _smi(box, box.minors, options)
        case ["python3", "-c", program, size] if "cuMemAlloc" in program and size.isdecimal():
            refused = 0 < box.limit < int(size) or int(size) > runtime.free_for(box)
            return Completed(0, f"results 0 {2 * refused}\n", "")
    return None


def _smi(box: Box, minors: list[int], options: list[str]) -> Completed:
    if box.lost:
        return Completed(255, "Failed to initialize NVML: Unknown Error\n", "")
    if not minors:
        return Completed(6, "No devices were found\n", "")
    ids = [card_id(box.pod.spec.node_name, minor) for minor in minors]
    facts = {"memory.total": (box.limit or CARD_BYTES) // MIB, "memory.used": box.used // MIB}
    asked = "".join(options[:1]).removeprefix("--query-gpu=").split(",")
    if set(asked) <= facts.keys():
        return Completed(0, (", ".join(str(facts[name]) for name in asked) + "\n") * len(ids), "")
    return Completed(0, "".join(f"GPU {n}: {MODEL} (UUID: {each})\n" for n, each in enumerate(ids)), "")
