"""The columns of `kubectl get`: a CRD's own, and the most telling ones of a few built-in kinds."""

import re
from datetime import datetime
from typing import Any

from tpuctl.clock import age
from tpuctl.sandbox.apiserver.kinds import Kind, Object

_STEP = re.compile(r"""\[\?\(@\.(?P<key>\w+) ?== ?["'](?P<value>[^"']*)["']\)\]|\.(?P<name>[\w-]+)""")
_BUILT_IN = {
    "Deployment": {"Desired": ".spec.replicas", "Available": ".status.availableReplicas"},
    "Event": {"Type": ".type", "Reason": ".reason", "Object": ".involvedObject.name", "Message": ".message"},
    "Namespace": {"Status": ".status.phase"},
    "Node": {"Ready": ".status.conditions[?(@.type=='Ready')].status"},
    "Pod": {"Status": ".status.phase", "Node": ".spec.nodeName"},
}


def table(kind: Kind, objects: list[Object], metadata: Object) -> Object:
    own = [{"name": name, "jsonPath": path} for name, path in _BUILT_IN.get(kind.name, {}).items()]
    created = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    columns = [
        {"name": "Name", "format": "name", "jsonPath": ".metadata.name"},
        *(kind.columns or [*own, created]),
    ]
    rows = [{"cells": [_cell(column, obj) for column in columns], "object": obj} for obj in objects]
    header = {"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata}
    return header | {"columnDefinitions": columns, "rows": rows}


def _cell(column: Object, obj: Object) -> Any:
    value: Any = obj
    for step in _STEP.finditer(column["jsonPath"]):
        if step["name"]:
            value = value.get(step["name"]) if isinstance(value, dict) else None
        else:
            value = next((item for item in value or () if item.get(step["key"]) == step["value"]), None)
    return age(datetime.fromisoformat(value)) if value and column.get("type") == "date" else value
