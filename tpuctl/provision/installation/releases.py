"""An add-on's release manifests: from a folder, the cache, a mirror or GitHub."""

import hashlib
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tpuctl.documents import bodies, parse_documents
from tpuctl.errors import NotFound, Unreachable, UsageError
from tpuctl.files import read_file
from tpuctl.kube.records import Record
from tpuctl.manifests import Manifest
from tpuctl.provision.installation.components import Component, find_controller, version_of
from tpuctl.session import Session
from tpuctl.transport import Http

_GITHUB = "https://github.com"
_MAX_BYTES = 32 * 1024 * 1024
_OFFLINE_FIX = "Check the version. On a closed network, pass --mirror or --manifests-dir."


class _Metadata(Record, frozen=True):
    name: str
    namespace: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Object(Record, frozen=True):
    """The fields of a manifest that setup reads or edits."""

    api_version: str
    kind: str
    metadata: _Metadata
    data: dict[str, str] | None = None


class _Container(Record, frozen=True):
    image: str
    args: tuple[str, ...] = ()
    resources: dict[Literal["requests", "limits"], dict[str, str | float]] | None = None


class _PodSpec(Record, frozen=True):
    containers: tuple[_Container, ...]


class _Template(Record, frozen=True):
    spec: _PodSpec


class _ControllerSpec(Record, frozen=True):
    template: _Template


class _Controller(_Object, frozen=True, kw_only=True):
    spec: _ControllerSpec


def load_release(session: Session, component: Component, version: str) -> list[Manifest]:
    if folder := session.settings.manifests_dir:
        path = str(_file_in(Path(folder), component, version))
        return _parse(read_file(path, limit=_MAX_BYTES), path, component, version)
    host = (session.settings.mirror or _GITHUB).rstrip("/")
    if not re.match(r"https?://[^/]", host):
        raise UsageError("The mirror is not a URL.", fix="Write it like https://mirror.example.com/github.")
    asset = f"/kubernetes-sigs/{component.key}/releases/download/{version}/manifests.yaml"
    # The whole address is in the key, so that one mirror's asset never stands for another's.
    digest = hashlib.sha256((host + asset).encode()).hexdigest()[:32]
    cached = _cache_folder(session) / f"{component.key}-{version}-{digest}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=list[Manifest])
    source = f"The download of {component.title} {version}"
    manifests = _parse(
        _download(session, host, asset, f"{component.title} {version}"), source, component, version
    )
    with suppress(OSError):  # a read-only home costs only the next download
        _store(cached, msgspec.json.encode(manifests))
    return manifests


def _file_in(folder: Path, component: Component, version: str) -> Path:
    key = component.key
    names = (f"{key}-{version}.yaml", f"{key}/{version}/manifests.yaml", f"{key}.yaml")
    for name in names:
        if (folder / name).is_file():
            return folder / name
    fix = f"Save the release's manifests.yaml there as {names[0]}."
    raise UsageError(f"{folder} has no manifests for {component.title} {version}.", fix=fix)


def _download(session: Session, host: str, asset: str, what: str) -> bytes:
    http = Http(host, service="the release server", deadline=session.deadline, debug=session.reporter.debug)
    try:
        response = http.request("GET", asset, redirect=True)
    except Unreachable as error:
        raise Unreachable(error.message, fix=_OFFLINE_FIX, detail=error.detail) from error
    if response.status != 200:
        kind = NotFound if response.status == 404 else Unreachable
        raise kind(f"Cannot download {what}: HTTP {response.status}.", fix=_OFFLINE_FIX)
    return response.data


def _parse(content: bytes, source: str, component: Component, version: str) -> list[Manifest]:
    manifests = bodies(parse_documents(content, source))
    fix = f"Use the manifests.yaml of release {version}, or pass --{component.key}-version."
    try:
        for item in manifests:
            msgspec.convert(item, _Controller if item.get("kind") == "Deployment" else _Object)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{source} holds something that is not a Kubernetes object: {error}.", fix=fix
        ) from error
    controller = find_controller(component, (item for item in manifests if item["kind"] == "Deployment"))
    if not controller:
        raise UsageError(f"{source} has no Deployment of {component.title}.", fix=fix)
    if (actual := version_of(controller)) not in (None, version):
        raise UsageError(f"{source} holds {component.title} {actual}, not {version}.", fix=fix)
    return manifests


def _cache_folder(session: Session) -> Path:
    from platformdirs import user_cache_path

    return Path(session.settings.cache_dir or user_cache_path("tpuctl"))


def _store(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(content)
    Path(partial.name).replace(path)
