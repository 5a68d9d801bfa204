"""What a user can ask of new pools, checked before anything is read or changed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tpuctl.errors import UsageError

MAX_OPERATIONS = 100
"""GKE's cap on the concurrent operations of one cluster."""

_NODE_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_NODE_LABEL = re.compile(rf"([a-z0-9][-a-z0-9.]*/)?{_NODE_LABEL_PART}=({_NODE_LABEL_PART})?", re.ASCII)
_CLOUD_LABEL = re.compile(r"[^\W\dA-Z_]([^\WA-Z]|-){0,62}=([^\WA-Z]|-){0,63}")
_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"


@dataclass(frozen=True)
class PoolRequest:
    """With no field set: one pool on every sub-block of the reservation."""

    blocks: tuple[str, ...] = ()
    sub_blocks: tuple[str, ...] = ()
    count: int | None = None
    """How many pools the selection should have in all, those that exist included."""
    healthy_only: bool = False
    by: Literal["sub-block", "block"] | None = None
    """None aims at sub-blocks too, unless setup remembers otherwise."""
    policy: str | None = None
    service_account: str | None = None
    disk_type: str | None = None
    disk_size_gb: int | None = None
    max_pods_per_node: int | None = None
    node_labels: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    recreate: bool = False
    """Also replace pools that are RUNNING_WITH_ERROR."""
    include_foreign: bool = False
    """Let `recreate` replace pools that tpuctl did not make."""
    parallel: int = MAX_OPERATIONS

    def __post_init__(self) -> None:
        if self.by == "block" and (self.sub_blocks or self.healthy_only):
            option = "--sub-block" if self.sub_blocks else "--healthy-only"
            message = f"With --by block GKE picks the sub-blocks, so {option} cannot hold."
            raise UsageError(message, fix="Leave one of the two out.")
        for option, value, pattern, example in (
            ("--policy", self.policy, _NAME, "my-policy"),
            ("--disk-type", self.disk_type, _NAME, "hyperdisk-balanced"),
            (
                "--service-account",
                self.service_account,
                r"[\w.+-]+@[\w.-]+",
                "NAME@PROJECT.iam.gserviceaccount.com",
            ),
        ):
            if value is not None and not re.fullmatch(pattern, value):
                raise UsageError(f"{value!r} is not a valid {option}.", fix=f"Write it like {example}.")


def parse_node_labels(texts: Iterable[str]) -> dict[str, str]:
    return _pairs(texts, _NODE_LABEL, "Write it like team=vision or example.com/tier=gold.")


def parse_cloud_labels(texts: Iterable[str]) -> dict[str, str]:
    return _pairs(texts, _CLOUD_LABEL, "Write it like team=vision, in lower-case letters, digits, - and _.")


def _pairs(texts: Iterable[str], pattern: re.Pattern[str], fix: str) -> dict[str, str]:
    pairs = {}
    for pair in texts:
        if not pattern.fullmatch(pair):
            raise UsageError(f"{pair!r} is not a valid label.", fix=fix)
        key, _, pairs[key] = pair.partition("=")
    return pairs
