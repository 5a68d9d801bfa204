"""Who wrote which field: `managedFields`, and server-side apply on top of it.

A set of fields is a FieldsV1 tree, in which `{}` marks a leaf.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tpuctl.sandbox.apiserver import patches
from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.lifecycle import timestamp
from tpuctl.sandbox.apiserver.status import StatusError

Fields = dict[str, "Fields"]

_OWNABLE_METADATA = ("annotations", "finalizers", "generateName", "labels", "ownerReferences")
_ABSENT = object()


@dataclass(frozen=True)
class Writer:
    manager: str
    subresource: str = ""
    dry_run: bool = False
    applied: Object | None = None

    @property
    def identity(self) -> Object:
        operation = "Update" if self.applied is None else "Apply"
        subresource = {"subresource": self.subresource} if self.subresource else {}
        return {"manager": self.manager, "operation": operation} | subresource

    def wrote(self, entry: Object) -> bool:
        mine = self.identity
        return all(entry.get(key) == mine.get(key) for key in ("manager", "operation", "subresource"))


def apply(live: Object, configuration: Object, writer: Writer, *, force: bool) -> Object:
    """`live` with the configuration merged in, less what only this writer set before."""
    mine, others = _split(live, writer)
    if not force:
        _refuse_conflicts(_changed(configuration, live), others)
    abandoned = _subtract(mine.get("fieldsV1", {}), _changed(configuration, {}))
    for entry in others:
        abandoned = _subtract(abandoned, entry["fieldsV1"])
    merged: Object = patches.merge(_prune(live, abandoned), configuration, strategic=True)
    return merged


def record(before: Object, after: Object, writer: Writer) -> Object:
    """`after`, with its managedFields brought up to date for this write."""
    mine, others = _split(before, writer)
    written, overwritten = _changed(after, before), _changed(before, after)
    if writer.applied is None:
        owned = patches.merge(_subtract(mine.get("fieldsV1", {}), overwritten), written)
    else:
        owned = _changed(writer.applied, {})
    if written or overwritten or owned != mine.get("fieldsV1"):
        header = {"apiVersion": after["apiVersion"], "time": timestamp(), "fieldsType": "FieldsV1"}
        mine = writer.identity | header | {"fieldsV1": owned}
    entries = [mine, *(e | {"fieldsV1": _subtract(e["fieldsV1"], overwritten)} for e in others)]
    kept = sorted(
        (entry for entry in entries if entry["fieldsV1"]),
        key=lambda entry: (entry["operation"], entry["manager"], entry.get("subresource", "")),
    )
    return after | {"metadata": after["metadata"] | {"managedFields": kept}}


def _split(obj: Object, writer: Writer) -> tuple[Object, list[Object]]:
    entries: list[Object] = obj.get("metadata", {}).get("managedFields", [])
    mine = next((entry for entry in entries if writer.wrote(entry)), {})
    return mine, [entry for entry in entries if entry is not mine]


def _refuse_conflicts(changing: Fields, others: list[Object]) -> None:
    causes = [
        {"reason": "FieldManagerConflict", "message": _conflict_with(entry), "field": path}
        for entry in others
        for path in _shared_paths(changing, entry["fieldsV1"])
    ]
    if causes:
        count = f"{len(causes)} conflict{'s' if len(causes) > 1 else ''}"
        listed = "\n".join(f"{cause['message']}: {cause['field']}" for cause in causes)
        raise StatusError(409, f"Apply failed with {count}: {listed}", details={"causes": causes})


def _conflict_with(entry: Object) -> str:
    version = f" using {entry['apiVersion']}" if entry["operation"] == "Update" else ""
    return f'conflict with "{entry["manager"]}"{version}'


def _shared_paths(first: Fields, second: Fields, prefix: str = "") -> Iterator[str]:
    for key in sorted(first.keys() & second.keys()):
        step = f".{key[2:]}" if key.startswith("f:") else _item_path(key)
        if not first[key] and not second[key]:
            yield prefix + step
        yield from _shared_paths(first[key], second[key], prefix + step)


def _item_path(key: str) -> str:
    return "[" + key[2:].strip("{}").replace('":', "=", 1).removeprefix('"') + "]"


def _changed(new: Object, old: Object) -> Fields:
    return _difference(_ownable(new), _ownable(old), "") or {}


def _ownable(obj: Object) -> Object:
    metadata = obj.get("metadata", {})
    owned = {name: metadata[name] for name in _OWNABLE_METADATA if metadata.get(name)}
    rest = {name: obj[name] for name in obj if name not in ("apiVersion", "kind", "metadata")}
    return rest | {"metadata": owned} if owned else rest


def _difference(new: Any, old: Any, field: str) -> Fields | None:
    if new == old:
        return None
    children = _children(new, field)
    if not children:
        return {}
    before = _children(old, field)
    found = {key: _difference(value, before.get(key, _ABSENT), key[2:]) for key, value in children.items()}
    return {key: fields for key, fields in found.items() if fields is not None} or None


def _children(value: Any, field: str) -> Object:
    if isinstance(value, dict):
        return {f"f:{name}": child for name, child in value.items()}
    if not isinstance(value, list):
        return {}
    if field in patches.SET_FIELDS:
        return {f"v:{msgspec.json.encode(item).decode()}": item for item in value}
    if key := patches.merge_key(field, value):
        return {f"k:{msgspec.json.encode({key: item[key]}).decode()}": item for item in value}
    return {}


def _subtract(fields: Fields, removed: Fields) -> Fields:
    rest = dict(fields)
    for key in fields.keys() & removed.keys():
        rest[key] = _subtract(fields[key], removed[key])
        if not rest[key]:
            del rest[key]
    return rest


def _prune(value: Any, fields: Fields, field: str = "") -> Any:
    children = _children(value, field)
    if not children:
        return value
    for key in children.keys() & fields.keys():
        children[key] = _prune(children[key], fields[key], key[2:]) if fields[key] else None
        if not children[key]:
            del children[key]
    if isinstance(value, dict):
        return {key[2:]: child for key, child in children.items()}
    merge_key = patches.merge_key(field, value)
    return [item for item in children.values() if merge_key is None or merge_key in item]
