"""Reading and editing Kubernetes objects as plain JSON."""

import hashlib
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from tpuctl.manifests import Manifest, dig

Obj = Manifest
T = TypeVar("T")
K = TypeVar("K")


def ensure(obj: Obj, *path: str) -> Obj:
    """The mapping at `path`, made if it is missing."""
    for key in path:
        if obj.get(key) is None:
            obj[key] = {}
        obj = obj[key]
    return obj


def clone(value: T) -> T:
    copied: T = msgspec.json.decode(msgspec.json.encode(value))
    return copied


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def merge_patch(old: Obj, new: Obj) -> Obj:
    patch: Obj = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if before != value:
            nested = isinstance(before, dict) and isinstance(value, dict)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def digest(value: object, length: int) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Obj) -> str:
    return str(obj["metadata"].get("namespace", ""))


def uid_of(obj: Obj) -> str:
    return str(obj["metadata"]["uid"])


def labels_of(obj: Obj) -> dict[str, str]:
    return obj.get("metadata", {}).get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def finalizers_of(obj: Obj) -> list[str]:
    return dig(obj, "metadata", "finalizers") or []


def owners_of(obj: Obj) -> list[Obj]:
    return dig(obj, "metadata", "ownerReferences") or []


def is_deleting(obj: Obj) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def set_finalizer(draft: Obj, finalizer: str, *, present: bool) -> None:
    current = finalizers_of(draft)
    if present and finalizer not in current and not is_deleting(draft):
        draft["metadata"]["finalizers"] = [*current, finalizer]
    elif not present and finalizer in current:
        draft["metadata"]["finalizers"] = [other for other in current if other != finalizer] or None


def child_metadata(owner: Obj, **fields: Any) -> Obj:
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": uid_of(owner),
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {"namespace": namespace_of(owner), "ownerReferences": [reference], **fields}


def stamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def age(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def condition(obj: Obj, kind: str) -> Obj:
    """The condition of that type, or an empty mapping."""
    return next((c for c in dig(obj, "status", "conditions") or () if c["type"] == kind), {})


def holds(obj: Obj, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def set_condition(draft: Obj, kind: str, status: bool, reason: str, message: str = "") -> None:
    current = condition(draft, kind)
    if not current:
        section = ensure(draft, "status")
        section["conditions"] = [*(section.get("conditions") or ()), current]
    if current.get("status") != str(status):
        current["lastTransitionTime"] = stamp()
    current.update(type=kind, status=str(status), reason=reason, message=message)


def drop_condition(draft: Obj, kind: str) -> None:
    if found := condition(draft, kind):
        draft["status"]["conditions"].remove(found)
