"""Settings, from flag, then TPUCTL_* variable, then tpuctl.yaml."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from tpuctl.clock import parse_duration
from tpuctl.documents import read_documents
from tpuctl.errors import UsageError
from tpuctl.text import is_utf8

FILE_NAME = "tpuctl.yaml"
FILE_VERSION = 1
LOOPBACK_ONLY = "TPUCTL_LOOPBACK_ONLY"
"""A variable. While it is set, a cluster on another machine is refused."""
_CLUSTER_KEYS = ("project", "location", "cluster")


class ClusterRef(NamedTuple):
    project: str
    location: str
    name: str

    @classmethod
    def from_kubeconfig_name(cls, name: str) -> "ClusterRef | None":
        match = re.fullmatch(r"gke_([^_]+)_([^_]+)_([^_]+)", name)
        return cls(*match.groups()) if match else None

    @property
    def kubeconfig_name(self) -> str:
        return f"gke_{self.project}_{self.location}_{self.name}"

    @property
    def path(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.name}"

    def __str__(self) -> str:
        return f"{self.name} ({self.project}, {self.location})"


class Settings(msgspec.Struct, frozen=True):
    """Each field is also a key of tpuctl.yaml, and a variable once upper-cased behind TPUCTL_."""

    project: str | None = None
    location: str | None = None
    cluster: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    namespace: str | None = None
    output: Literal["table", "json", "yaml"] | None = None
    timeout: str | None = None
    endpoint: Literal["ip", "dns", "internal"] | None = None
    impersonate_service_account: str | None = None
    reservation: str | None = None
    reservation_project: str | None = None
    zone: str | None = None
    queue: str | None = None
    image: str | None = None
    mirror: str | None = None
    manifests_dir: str | None = None
    cache_dir: str | None = None

    @property
    def timeout_seconds(self) -> float | None:
        return None if self.timeout is None else parse_duration(self.timeout)


KEYS = Settings.__struct_fields__


def load_settings(flags: Mapping[str, Any]) -> Settings:
    variables = {key: os.environ.get(f"TPUCTL_{key.upper()}") for key in KEYS}
    merged: dict[str, Any] = {}
    for origin, source in (_read_file(), ("the TPUCTL_* variables", variables), ("the options", flags)):
        given = {key: value for key, value in source.items() if value not in (None, "")}
        _validate(given, origin)
        # A context and a cluster name both choose the cluster, so the stronger source's choice stands whole.
        overridden = _CLUSTER_KEYS if "context" in given else ("context",) if "cluster" in given else ()
        merged = {key: value for key, value in merged.items() if key not in overridden} | given
    return Settings(**merged)


def _validate(given: dict[str, Any], origin: str) -> None:
    for key, value in given.items():
        if isinstance(value, str) and (not is_utf8(value) or "\0" in value):
            raise UsageError(f"Bad setting in {origin}: {key} is not UTF-8 text.", fix="Type it again.")
    try:
        msgspec.convert(given, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad setting in {origin}: {error}.", fix="See docs/settings.md.") from error
    # These become segments of request paths.
    for key in (*_CLUSTER_KEYS, "namespace", "zone", "reservation_project"):
        if key in given and not re.fullmatch(r"[a-z0-9][-a-z0-9.:]*", given[key]):
            message = f"Bad setting in {origin}: {given[key]!r} is not a valid {key.replace('_', ' ')}."
            raise UsageError(message, fix="Use lower-case letters, digits and hyphens.")


def _read_file() -> tuple[str, dict[str, Any]]:
    user_folder = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "tpuctl"
    usual = (str(path) for path in (Path(FILE_NAME), user_folder / FILE_NAME) if os.path.exists(path))
    path = os.environ.get("TPUCTL_CONFIG") or next(usual, None)
    documents = read_documents(path) if path else []
    if not path or not documents:
        return FILE_NAME, {}
    if len(documents) > 1:
        raise UsageError(f"{path} holds {len(documents)} documents.", fix="Keep all settings in one.")
    # A project number or a timeout in seconds is written without quotes.
    values = {key.replace("-", "_"): documents[0].as_written(key) for key in documents[0].body}
    if str(values.pop("version", FILE_VERSION)) != str(FILE_VERSION):
        raise UsageError(f"{path} is not format version {FILE_VERSION}.", fix="Upgrade tpuctl.")
    for key in sorted(values.keys() - KEYS):
        choices = ", ".join(get_close_matches(key, KEYS) or KEYS)
        raise UsageError(f"{path} has an unknown setting {key!r}.", fix=f"Use one of: {choices}.")
    for key in ("kubeconfig", "manifests_dir", "cache_dir"):
        if values.get(key) and isinstance(values[key], str):
            values[key] = str(Path(path).parent / os.path.expanduser(values[key]))
    return path, values
