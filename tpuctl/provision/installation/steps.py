"""One planned write to one Kubernetes object: deciding on it, and making it."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import tenacity

from tpuctl.concurrency import map_concurrently
from tpuctl.diffs import portable
from tpuctl.errors import Conflict
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.components import installer_of, is_ours
from tpuctl.reports import Action, Change
from tpuctl.tpu import labels

Key = tuple[str, str, str]
"""Kind, namespace and name."""
Edit = Callable[[Manifest], list[str]]
"""Changes an object in place and says what it changed. A second call changes nothing."""

WEBHOOKS = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
# Their content is huge, secret or filled in by the cluster, so it is enough that they exist.
_UNCOMPARED = frozenset(
    {"APIService", "CustomResourceDefinition", "Namespace", "Secret", "Service", "ServiceAccount"}
)


@dataclass(frozen=True)
class Step:
    part: str
    """What the object belongs to: a component's key, `queues` or `access`."""
    action: Action
    manifest: Manifest
    """The object as it will be."""
    live: Manifest | None = None
    detail: str = ""
    edit: Edit | None = None
    """If set, the write edits the object as it is by then, instead of applying `manifest`."""
    result: Manifest | None = None
    """What the server would make of `manifest`, where it was asked."""

    @property
    def key(self) -> Key:
        return key_of(self.manifest)

    @property
    def kind(self) -> str:
        return self.key[0]

    @property
    def writes(self) -> bool:
        return self.action in ("created", "configured")

    @property
    def change(self) -> Change:
        kind, namespace, name = self.key
        return Change(kind, name, self.action, self.detail, namespace or None)


def key_of(manifest: Manifest) -> Key:
    return manifest["kind"], dig(manifest, "metadata", "namespace", default=""), manifest["metadata"]["name"]


def nested(parent: Manifest, *keys: str) -> Manifest:
    """The mapping at `keys`, made if it is missing or null."""
    for key in keys:
        parent[key] = parent.get(key) or {}
        parent = parent[key]
    return parent


def labelled(manifest: Manifest, part: str) -> Manifest:
    marks = dig(manifest, "metadata", "labels", default={}) | labels.MANAGED_LABELS | {labels.PART: part}
    return manifest | {"metadata": manifest["metadata"] | {"labels": marks}}


def list_manifests(
    kube: Kube, resource: Resource, namespace: str | None = None, **how: Any
) -> list[Manifest]:
    """The items of a list, each with its own kind."""
    items = kube.list_if_installed(resource, namespace, into=Manifest, **how)
    return [item | {"apiVersion": resource.api_version, "kind": resource.kind} for item in items]


def read_live(kube: Kube, manifests: Iterable[Manifest]) -> dict[Key, Manifest]:
    """What the cluster holds of these objects' kinds, in their namespaces."""

    def read(place: tuple[Resource, str]) -> list[Manifest]:
        return list_manifests(kube, *place, metadata_only=place[0].kind in _UNCOMPARED)

    places = {(kube.resource_of(item), key_of(item)[1]) for item in manifests}
    return {key_of(item): item for items in map_concurrently(read, places) for item in items}


def plan_object(kube: Kube, part: str, manifest: Manifest, live: Manifest | None, *, adopt: bool) -> Step:
    """Create the object, or bring ours back to `manifest` where nobody else has set a field."""
    wanted = labelled(manifest, part)
    if live is None:
        return Step(part, "created", wanted)
    if not is_ours(live):
        return found(part, live)
    if manifest["kind"] in _UNCOMPARED or _holds(live, wanted):
        return Step(part, "unchanged", wanted, live)
    try:
        result = kube.apply(wanted, force=adopt, dry_run=True)
    except Conflict:
        return Step(part, "skipped", wanted, live, "was edited by someone else; --adopt restores it")
    same = portable(result) == portable(live)
    return Step(part, "unchanged" if same else "configured", wanted, live, result=result)


def plan_edit(part: str, manifest: Manifest, live: Manifest | None, edit: Edit, *, adopt: bool) -> Step:
    """For an object that people tune: start from what is there, and change only what `edit` changes."""
    edited = copy.deepcopy(portable(live) if live else labelled(manifest, part))
    detail = "; ".join(edit(edited))
    if live is None:
        return Step(part, "created", edited)
    if not detail:
        return found(part, live)
    if not (is_ours(live) or adopt):
        return Step(part, "skipped", live, live, f"made by {installer_of(live)}; --adopt would {detail}")
    return Step(part, "configured", edited, live, detail, edit)


def found(part: str, live: Manifest) -> Step:
    """An object that serves as it is."""
    return Step(
        part, "unchanged", portable(live), live, "" if is_ours(live) else f"made by {installer_of(live)}"
    )


def _holds(live: Any, wanted: Any) -> bool:
    """Whether `live` has every value of `wanted`. Servers add defaults and drop empty values."""
    if isinstance(wanted, dict):
        return all(_holds(dig(live, key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and wanted:
        return isinstance(live, list) and len(live) == len(wanted) and all(map(_holds, live, wanted))
    return bool(live == wanted) or (live is None and not wanted)


def write(kube: Kube, step: Step) -> None:
    if step.edit:
        edit_live(kube, step.manifest, step.edit)
    else:
        kube.apply(step.manifest, force=step.live is not None)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Conflict),
    wait=tenacity.wait_random(0, 0.2),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)
def edit_live(kube: Kube, manifest: Manifest, edit: Edit) -> None:
    """Read, edit and write back, again if someone else wrote in between."""
    _, namespace, name = key_of(manifest)
    live = kube.get(kube.resource_of(manifest), name, namespace, into=Manifest)
    if edit(live):
        kube.replace(live)
