"""The types of the fields that tpuctl reads. Every later check relies on them."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from tpuctl.flaws import Flaw
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu.workloads import Path

# A mapping lists its known keys, or "*" for all; a list holds the type of its items.
_AMOUNT = (str, int, float)
_TEXTS = {"*": str}
_METADATA = {"name": str, "generateName": str, "namespace": str, "labels": _TEXTS, "annotations": _TEXTS}
_REFERENCE = {"name": str, "key": str, "optional": bool}
_CONTAINER = {
    "name": str,
    "image": str,
    "command": [str],
    "args": [str],
    "env": [
        {"name": str, "value": str, "valueFrom": {"secretKeyRef": _REFERENCE, "configMapKeyRef": _REFERENCE}}
    ],
    "envFrom": [{"secretRef": _REFERENCE, "configMapRef": _REFERENCE}],
    "resources": {"limits": {"*": _AMOUNT}, "requests": {"*": _AMOUNT}},
    "volumeMounts": [{"name": str, "mountPath": str}],
}
_TERM = {"matchExpressions": [{"key": str, "operator": str, "values": [str]}]}
_POD = {
    "metadata": _METADATA,
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "nodeSelector": _TEXTS,
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_TERM]}}
        },
        "tolerations": [{"key": str, "operator": str, "value": str, "effect": str}],
        "volumes": [{"name": str, "secret": {}, "configMap": _REFERENCE, "persistentVolumeClaim": {}}],
        "restartPolicy": str,
        "serviceAccountName": str,
        "hostNetwork": bool,
        "dnsPolicy": str,
    },
}
_JOB = {
    "parallelism": int,
    "completions": int,
    "completionMode": str,
    "backoffLimit": int,
    "podFailurePolicy": {"rules": [{"onExitCodes": {"containerName": str}}]},
    "template": _POD,
}
_RAY_CLUSTER = {
    "enableInTreeAutoscaling": bool,
    "headGroupSpec": {"template": _POD},
    "workerGroupSpecs": [{"groupName": str, "replicas": int, "numOfHosts": int, "template": _POD}],
}
_SPECS = {
    "Job": _JOB,
    "JobSet": {
        "replicatedJobs": [{"name": str, "replicas": int, "template": {"metadata": _METADATA, "spec": _JOB}}],
        "coordinator": {"replicatedJob": str, "jobIndex": int, "podIndex": int},
        "network": {"subdomain": str},
        "successPolicy": {"targetReplicatedJobs": [str]},
        "volumeClaimPolicies": [{"templates": [{"metadata": _METADATA}]}],
    },
    "LeaderWorkerSet": {
        "replicas": int,
        "leaderWorkerTemplate": {"size": int, "leaderTemplate": _POD, "workerTemplate": _POD},
    },
    "RayCluster": _RAY_CLUSTER,
    "RayJob": {"shutdownAfterJobFinishes": bool, "clusterSelector": _TEXTS, "rayClusterSpec": _RAY_CLUSTER},
}
_DATA = {"ConfigMap": {"data": _TEXTS}, "Secret": {"data": _TEXTS, "stringData": _TEXTS}}
_WORDS = {
    str: "text",
    int: "a whole number",
    float: "a fraction",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}


def type_flaws(manifest: Manifest) -> list[Flaw]:
    kind = str(manifest.get("kind"))
    schema = {"apiVersion": str, "kind": str, "metadata": _METADATA, **_DATA.get(kind, {})}
    return list(_compare(manifest, schema | ({"spec": _SPECS[kind]} if kind in _SPECS else {}), ()))


def with_quotes_mended(manifest: Manifest) -> Manifest:
    """A copy in which numbers have gained or lost their quotes, so that the other checks can go on."""
    mended = deepcopy(manifest)
    for flaw in type_flaws(manifest):
        holder, key = dig(mended, *flaw.path[:-1]), flaw.path[-1]
        if isinstance(holder[key], int | float):
            holder[key] = str(holder[key])
        elif isinstance(holder[key], str) and re.fullmatch("[0-9]{1,9}", holder[key]):
            holder[key] = int(holder[key])
    return mended


def _compare(value: Any, schema: Any, path: Path) -> Iterator[Flaw]:
    kinds = (type(schema),) if isinstance(schema, dict | list) else schema if schema is _AMOUNT else (schema,)
    if type(value) not in kinds:
        # The value is not quoted: it may be a secret.
        wanted, found = (
            _WORDS[kinds[0]],
            _WORDS.get(type(value), "nothing" if value is None else "something else"),
        )
        quotable = schema is str and isinstance(value, int | float)
        fix = (
            "Put it in quotes." if quotable else f"Write {wanted} here; check the quotes and the indentation."
        )
        yield Flaw(path, "wrong-type", f"Kubernetes expects {wanted} here, not {found}.", fix)
    elif schema is int and not 0 <= value < 2**31:
        yield Flaw(path, "wrong-type", "This count is negative or too large.", "Correct the number.")
    elif isinstance(schema, list):
        for index, item in enumerate(value):
            yield from _compare(item, schema[0], (*path, index))
    elif isinstance(schema, dict):
        for key, item in value.items():
            if (expected := schema.get(key, schema.get("*"))) is not None:
                yield from _compare(item, expected, (*path, key))
