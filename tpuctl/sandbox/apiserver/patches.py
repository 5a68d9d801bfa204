"""Merge, strategic and JSON patches. None changes its input; results share unchanged parts."""

from typing import Any

import jsonpatch

from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.status import StatusError

# A real server reads these from each kind's schema; here the field's name decides.
_MERGE_KEYS = {
    "admissionChecks": "name",
    "conditions": "type",
    "containers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "initContainers": "name",
    "ownerReferences": "uid",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumes": "name",
    "webhooks": "name",
}
SET_FIELDS = {"finalizers"}
_DELETE_FROM_LIST = "$deleteFromPrimitiveList/"


def merge_key(field: str, items: object) -> str | None:
    """The field that tells a list's items apart, or None if the list is replaced whole."""
    key = _MERGE_KEYS.get(field)
    keyed = isinstance(items, list) and all(isinstance(i, dict) and key in i for i in items)
    return key if keyed else None


def merge(target: Any, patch: Any, *, strategic: bool = False, field: str = "") -> Any:
    if strategic and isinstance(patch, list) and isinstance(target, list):
        return _merge_lists(target, patch, field)
    if not isinstance(patch, dict):
        return patch
    keep = isinstance(target, dict) and not (strategic and patch.get("$patch") == "replace")
    result = dict(target) if keep else {}
    for name, value in patch.items():
        if strategic and name.startswith(_DELETE_FROM_LIST):
            listed = name.removeprefix(_DELETE_FROM_LIST)
            result[listed] = [item for item in result.get(listed, ()) if item not in value]
        elif value is None or (strategic and name.startswith(("$patch", "$setE", "$retainKeys"))):
            result.pop(name, None)
        else:
            result[name] = merge(result.get(name), value, strategic=strategic, field=name)
    return result


def _merge_lists(target: list[Any], patch: list[Any], field: str) -> list[Any]:
    if field in SET_FIELDS:
        return list(dict.fromkeys(target + patch))
    key = merge_key(field, target + patch)
    if key is None:
        return patch
    merged = {item[key]: item for item in target}
    for item in patch:
        if item.get("$patch") == "delete":
            merged.pop(item[key], None)
        else:
            merged[item[key]] = merge(merged.get(item[key]), item, strategic=True)
    return list(merged.values())


def json_patch(target: Object, operations: Any) -> Object:
    try:
        patched: Object = jsonpatch.apply_patch(target, operations)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        message = "the server rejected our request due to an error in our request"
        raise StatusError(422, message) from error
    return patched
