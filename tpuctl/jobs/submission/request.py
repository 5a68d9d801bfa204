"""What a user asks `submit` to run, and the reading of each option's text."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpuctl.clock import parse_duration
from tpuctl.errors import UsageError
from tpuctl.jobs import names
from tpuctl.jobs.submission.script import Script, read_script
from tpuctl.jobs.submission.variables import SecretRef, parse_secrets, read_variables
from tpuctl.settings import Settings
from tpuctl.text import comma_separated
from tpuctl.tpu.topology import Topology, parse_topology

DEFAULT_QUEUE = "lq"
DEFAULT_IMAGE = "python:3.12"
DEFAULT_MAX_RESTARTS = 3
DEFAULT_GRACE_SECONDS = 60
DEFAULT_TTL_SECONDS = 7 * 86400
LARGEST_INT32 = 2**31 - 1

_AS_GIVEN = (
    "replicas",
    "priority",
    "max_restarts",
    "containers",
    "host_network",
    "healthy_only",
    "delete_slices",
    "across_blocks",
)
_MOUNT = re.compile(
    r"(?:gs://(?P<bucket>[a-z0-9][-_.a-z0-9]+)(?:/(?P<folder>[^:,]*))?|pvc:(?://)?(?P<claim>[^:]+))"
    r":(?P<path>/[^:]*)(?::(?P<mode>ro|rw))?"
)
_NUMBER = r"(?=[0-9.]*[1-9])[0-9]{1,9}(?:\.[0-9]{1,3})?"


class Mount(NamedTuple):
    path: str
    read_only: bool
    claim: str | None = None
    bucket: str | None = None
    folder: str = ""


@dataclass(frozen=True)
class JobRequest:
    name: str
    topology: Topology
    replicas: int = 1
    image: str = DEFAULT_IMAGE
    command: tuple[str, ...] = ()
    """With a script, its arguments. Empty runs the image's own entrypoint."""
    script: Script | None = None
    variables: dict[str, str | SecretRef] = field(default_factory=dict)
    whole_secrets: tuple[str, ...] = ()
    cpu: str | None = None
    memory: str | None = None
    mounts: tuple[Mount, ...] = ()
    service_account: str | None = None
    pull_secrets: tuple[str, ...] = ()
    queue: str = DEFAULT_QUEUE
    priority: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    max_restarts: int = DEFAULT_MAX_RESTARTS
    restart_codes: frozenset[int] = frozenset()
    grace_seconds: int = DEFAULT_GRACE_SECONDS
    deadline_seconds: int | None = None
    ttl_seconds: int | None = DEFAULT_TTL_SECONDS
    host_network: bool = False
    containers: int = 1
    healthy_only: bool = False
    delete_slices: bool = False
    across_blocks: bool = False


def from_options(given: Mapping[str, Any], settings: Settings) -> JobRequest:
    """`given` holds the options that were used, as typed, under the names of the command's parameters."""
    secrets, whole_secrets = parse_secrets(given.get("secrets", []))
    readers: dict[str, tuple[str, Callable[[Any], Any]]] = {
        "words": ("command", tuple),
        "script_file": ("script", read_script),
        "cpu": ("cpu", parse_cpu),
        "memory": ("memory", parse_memory),
        "mounts": ("mounts", lambda texts: tuple(map(parse_mount, texts))),
        "service_account": (
            "service_account",
            lambda text: names.require_object_name(text, "ServiceAccount"),
        ),
        "pull_secrets": (
            "pull_secrets",
            lambda texts: tuple(names.require_object_name(text, "Secret") for text in texts),
        ),
        "labels": ("labels", parse_labels),
        "restart_codes": ("restart_codes", parse_exit_codes),
        "grace_period": ("grace_seconds", lambda text: parse_seconds(text, "--grace-period")),
        "deadline": ("deadline_seconds", lambda text: parse_seconds(text, "--deadline", least=1)),
        "ttl": ("ttl_seconds", lambda text: None if text == "forever" else parse_seconds(text, "--ttl")),
    }
    return JobRequest(
        name=given.get("name", ""),
        topology=parse_topology(given["topology"]),
        image=parse_image(given.get("image", settings.image or DEFAULT_IMAGE)),
        queue=settings.queue or DEFAULT_QUEUE,
        variables={**read_variables(given.get("env_files", []), given.get("env", [])), **secrets},
        whole_secrets=whole_secrets,
        **{key: given[key] for key in _AS_GIVEN if key in given},
        **{key: read(given[option]) for option, (key, read) in readers.items() if option in given},
    )


def parse_mount(text: str) -> Mount:
    match = _MOUNT.fullmatch(text)
    if not match or {".", ".."} & set(match["path"].split("/")) or not match["path"].strip("/"):
        fix = "Write gs://BUCKET[/FOLDER]:/PATH or pvc:CLAIM:/PATH, with :ro at the end for read-only."
        raise UsageError(f"{text!r} is not a mount.", fix=fix)
    claim = match["claim"] and names.require_object_name(match["claim"], "volume claim")
    path = "/" + "/".join(filter(None, match["path"].split("/")))
    return Mount(path, match["mode"] == "ro", claim, match["bucket"], (match["folder"] or "").strip("/"))


def parse_labels(entries: list[str]) -> dict[str, str]:
    found = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not (equals and names.is_label_key(key) and names.is_label_value(value)):
            raise UsageError(f"{entry!r} is not a label.", fix=f"Write KEY=VALUE. {names.LABEL_RULE}")
        if re.match(r"(kueue\.x-k8s\.io/(queue-name|priority-class)$|tpuctl\.dev/|jobset\.sigs\.)", key):
            fix = "Use --queue or --priority, or another key."
            raise UsageError(f"The label {key} is not yours to set.", fix=fix)
        found[key] = value
    return found


def parse_exit_codes(entries: list[str]) -> frozenset[int]:
    """`42`, `1,2` or `128-255`."""
    codes: set[int] = set()
    for part in comma_separated(entries):
        match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= 255:
            fix = "Give codes from 1 to 255, such as 42 or 1,128-255."
            raise UsageError(f"{part!r} is not an exit code to restart on.", fix=fix)
        codes.update(range(first, last + 1))
    return frozenset(codes)


def parse_seconds(text: str, option: str, *, least: int = 0) -> int:
    seconds = math.ceil(parse_duration(text))
    if not least <= seconds <= LARGEST_INT32:
        raise UsageError(f"{option} {text} is out of range.", fix=f"Give from {least}s to 68 years.")
    return seconds


def parse_cpu(text: str) -> str:
    if not re.fullmatch(f"{_NUMBER}|[1-9][0-9]{{0,8}}m", text):
        raise UsageError(f"{text!r} is not an amount of CPU.", fix="Write it like 8, 0.5 or 500m.")
    return text


def parse_memory(text: str) -> str:
    # Kubernetes would take 64 for bytes and 64m for thousandths of a byte.
    if not re.fullmatch(f"{_NUMBER}[MGT]i?", text):
        raise UsageError(f"{text!r} is not an amount of memory.", fix="Give it a unit, as in 512Mi or 64Gi.")
    return text


def parse_image(text: str) -> str:
    if not names.is_image(text):
        raise UsageError(f"{text!r} is not an image.", fix="Write it like REGISTRY/PATH:TAG, in lower case.")
    return text
