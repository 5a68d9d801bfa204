"""Ways for a server to answer. Each takes a `front.Call`."""

import asyncio
import functools
import json
import re
import zlib

from aiohttp import web

from tests.hardening.front import KUBE
from tpuctl.tpu import labels

MARKUP = "[bold]x[/nope]"
DRIVERS = ("\x1b]0;", "\x07", "\x1b[41m", "\x9b", "\u202e", "\r")
HOSTILE = f"{MARKUP} \x1b]0;title\x07 \x1b[41m \x9b2J \u202e \r $(touch owned) `touch owned` '\"\ntouch owned"
_PAGE = "<!DOCTYPE html><html><body><h1>Sign in to the network</h1></body></html>"
_ENUMS = ("reason", "phase", "state", "status", "type", "healthStatus", "effect", "channel", "terminalState")
_MESSAGES = ("message", "reason", "description", "image")
_OF_JOBS = ("/jobsets", "/jobs", "/workloads", "/slices", "/pods")
_OUR_MARKS = [
    text for text in vars(labels).values() if isinstance(text, str) and re.fullmatch(r"\S+\.\w+/\S+", text)
]
_ODD_LABELS = (None, "", "0", "x", "true", "1.5", "9" * 63, "0x0x0", "4x4", "999999x999999x999999")
_ODD_ANNOTATIONS = (
    HOSTILE,
    "-1",
    "9" * 5000,
    "²",
    "[]",
    "{}",
    "[" * 5000,
    "0001-01-01T00:00:00+23:00",
    "9999-12-31T23:59:59",
)


async def healthy(call):
    return await call.forward()


def only(service, behaviour):
    return lambda call: (behaviour if call.service == service else healthy)(call)


def refusing(status, message="no"):
    async def refuse(call):
        kube = {"kind": "Status", "status": "Failure", "code": status, "message": message}
        google = {"error": {"code": status, "message": message}}
        return web.json_response(kube if call.service == KUBE else google, status=status)

    return refuse


def html(status):
    async def page(_):
        return web.Response(status=status, text=_PAGE, content_type="text/html")

    return page


async def hanging(call):
    await call.stall()


async def trickling(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.5)


async def without_crds(call):
    if re.match(r"/apis/[^/]*(x-k8s\.io|gke\.io|google\.com|ray\.io|koordinator\.sh)/", call.request.path):
        return web.Response(status=404, text="404 page not found")
    return await call.forward()


def editing(edit):
    """`edit(key, value)` gives each field of a healthy reply its new value, or None to drop it."""

    def walk(value):
        if isinstance(value, list):
            return [walk(item) for item in value]
        if not isinstance(value, dict):
            return value
        edited = ((key, edit(key, walk(item))) for key, item in value.items())
        return {key: item for key, item in edited if item is not None}

    @functools.cache
    def rewritten(text):
        return json.dumps(walk(json.loads(text)))

    async def answer(call):
        response = await call.forward()
        if response.status >= 300 or response.prepared:
            return response
        if call.request.path.endswith("/log"):
            return web.Response(text=edit("message", response.text) or "")
        return web.Response(text=rewritten(response.text))

    return answer


def _texts(keys, change):
    return editing(lambda key, value: change(value) if isinstance(value, str) and key in keys else value)


without_status = editing(lambda key, value: None if key in ("status", "healthInfo") else value)
with_new_enums = _texts({*_ENUMS, *_MESSAGES}, lambda _: f"NEW_IN_V9 {HOSTILE}")
with_hostile_messages = _texts(_MESSAGES, lambda _: HOSTILE)
with_hostile_names = _texts({"name"}, lambda name: name + HOSTILE)


def with_odd_marks(seed, percent=30):
    """Anyone can write any text into an annotation, and nearly any into a label."""

    def edit(key, value):
        if key not in ("labels", "annotations") or not isinstance(value, dict):
            return value
        odd = _ODD_LABELS if key == "labels" else (*_ODD_LABELS, *_ODD_ANNOTATIONS)
        marks = dict(value)
        for name in (*_OUR_MARKS, *value):
            roll = zlib.crc32(f"{seed} {name}".encode())
            if roll % 100 < (percent if name in value else percent / 4):
                marks[name] = odd[roll // 100 % len(odd)]
        return {name: text for name, text in marks.items() if text is not None}

    return editing(edit)


def with_more_jobs(copies):
    """Each job, with its Workload, Slice and pods, is listed `copies` more times under other names."""

    def copy(item, number):
        text = re.sub(r"\b(train|waiting|s-\d+x\d+x\d+)\b", rf"\g<1>{number}", json.dumps(item))
        return json.loads(re.sub(r'"[0-9a-f]{8}(-[0-9a-f]{4}-)', rf'"{number:08}\1', text))

    async def answer(call):
        response = await call.forward()
        query = call.request.query
        whole = not re.search(
            "train|waiting|uid", query.get("labelSelector", "") + query.get("fieldSelector", "")
        )
        if whole and call.request.method == "GET" and call.request.path.endswith(_OF_JOBS):
            body = json.loads(response.text)
            others = (copy(item, number) for item in body["items"] for number in range(copies))
            body["items"] += [item for item in others if str(item["metadata"]["name"]) not in response.text]
            return web.json_response(body)
        return response

    return answer
