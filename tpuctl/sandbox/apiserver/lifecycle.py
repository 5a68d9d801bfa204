"""What the server itself sets on an object and checks in it. Pure."""

import base64
import random
import re
import time
import uuid

from tpuctl.sandbox.apiserver import kinds, patches, status
from tpuctl.sandbox.apiserver.kinds import Kind, Object

_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_LABEL_VALUE = re.compile(r"(?=.{0,63}$)([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?")
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SERVER_METADATA = (
    *("name", "namespace", "uid", "creationTimestamp", "generation", "resourceVersion"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"),
)
_DEFAULTS: dict[str, Object] = {
    "Deployment": {"spec": {"replicas": 1}},
    "Namespace": {"status": {"phase": "Active"}},
    "Pod": {"status": {"phase": "Pending"}},
    "Secret": {"type": "Opaque"},
    "Service": {"spec": {"type": "ClusterIP"}},
}


def timestamp(seconds_ahead: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds_ahead))


def with_metadata(obj: Object, **values: object) -> Object:
    """A copy with these metadata fields set; empty ones are dropped, as Go's encoder does."""
    merged = obj.get("metadata", {}) | values
    return obj | {"metadata": {key: value for key, value in merged.items() if value or value == 0}}


def created(kind: Kind, obj: Object) -> Object:
    metadata = obj["metadata"]
    name = metadata.get("name", "")
    if not name and metadata.get("generateName"):
        name = metadata["generateName"][:58] + "".join(random.choices(_SUFFIX_LETTERS, k=5))
    if kind.has_status and kind is not kinds.NODE:
        obj = without_status(obj)
    obj = with_metadata(
        obj,
        name=name,
        uid=str(uuid.uuid4()),
        creationTimestamp=timestamp(),
        generation=1 if kind.custom or "spec" in obj else None,
        deletionTimestamp=None,
    )
    return _completed(kind, obj)


def updated(kind: Kind, before: Object, proposed: Object, subresource: str) -> Object:
    """`proposed`, less whatever a write to this (sub)resource may not change."""
    if subresource == "status":
        after = before | {"status": proposed.get("status", {})}
        if kind.custom:
            return after
        proposed = after | {"metadata": proposed["metadata"]}
    elif kind.has_status:
        kept = {"status": before["status"]} if "status" in before else {}
        proposed = without_status(proposed) | kept
    metadata = before["metadata"]
    after = with_metadata(proposed, **{key: metadata.get(key) for key in _SERVER_METADATA})
    after = _completed(kind, after)
    if "generation" in metadata and after.get("spec") != before.get("spec"):
        return with_metadata(after, generation=metadata["generation"] + 1)
    return after


def without_status(obj: Object) -> Object:
    return {key: value for key, value in obj.items() if key != "status"}


def _completed(kind: Kind, obj: Object) -> Object:
    _validate(kind, obj["metadata"])
    if kind.custom:
        return obj
    obj = obj | {"spec": {}} if kind is kinds.NODE and "spec" not in obj else obj
    obj = patches.merge(_DEFAULTS[kind.name], obj) if kind.name in _DEFAULTS else obj
    if kind is kinds.NAMESPACE:
        label = {"kubernetes.io/metadata.name": obj["metadata"]["name"]}
        return with_metadata(obj, labels=obj["metadata"].get("labels", {}) | label)
    if kind is kinds.CRD:
        return obj | {"status": _established(obj)}
    if kind.name == "Secret" and "stringData" in obj:
        encoded = {k: base64.b64encode(v.encode()).decode() for k, v in obj["stringData"].items()}
        obj = patches.merge(obj, {"data": encoded, "stringData": None})
    return obj


def _established(crd: Object) -> Object:
    reasons = {"NamesAccepted": "NoConflicts", "Established": "InitialNamesAccepted"}
    return {
        "acceptedNames": crd["spec"]["names"],
        "storedVersions": [kind.version for kind in kinds.defined_by(crd)[:1]],
        "conditions": [
            {"type": condition, "status": "True", "reason": reason} for condition, reason in reasons.items()
        ],
    }


def _validate(kind: Kind, metadata: Object) -> None:
    name = metadata.get("name", "")
    if not name:
        problem = "Required value: name or generateName is required"
        raise status.invalid(kind, name, "metadata.name", problem)
    free_form = kind.group.startswith("rbac.") or kind.name == "Event"
    if not free_form and not _SUBDOMAIN.fullmatch(name):
        problem = f'Invalid value: "{name}": must be a lowercase RFC 1123 subdomain'
        raise status.invalid(kind, name, "metadata.name", problem)
    for value in metadata.get("labels", {}).values():
        if not _LABEL_VALUE.fullmatch(value):
            problem = f'Invalid value: "{value}": not a valid label value of at most 63 characters'
            raise status.invalid(kind, name, "metadata.labels", problem)
