"""Small manifests for the ComputeClass tests."""

import yaml

from tpuctl.kube import resources
from tpuctl.tpu import labels
from tpuctl.yaml_writing import to_yaml

SLICED = {labels.SLICE_TOPOLOGY: "4x4x4"}


def upstream_crd(reference):
    return yaml.load((reference / "upstream/crd-computeclass.yaml").read_bytes(), yaml.CSafeLoader)


def compute_class(name="batch", *rules, **spec):
    usual = {"priorities": list(rules), "nodePoolAutoCreation": {"enabled": True}}
    return resources.COMPUTE_CLASS.manifest(name, spec=usual | spec)


def selecting(name):
    return {labels.COMPUTE_CLASS: name}


def requiring(key, *values, operator="In"):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def pod_spec(limits=None, **fields):
    return {"containers": [{"name": "main", "image": "app", "resources": {"limits": limits or {}}}], **fields}


def pod(name, namespace="default", **fields):
    return resources.POD.manifest(name, namespace, spec=pod_spec(**fields))


def workload(resource, name, namespace="default", annotations=None, **fields):
    metadata = {"labels": {"app": name}, "annotations": annotations or {}}
    spec = {"template": {"metadata": metadata, "spec": pod_spec(**fields)}}
    if resource == resources.JOB:
        spec["template"]["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    return resource.manifest(name, namespace, spec=spec)


def namespace(name, marks=None):
    return resources.NAMESPACE.manifest(name, labels=marks)


def condition(kind, status, reason, message="Details."):
    moment = "2026-01-01T00:00:00Z"
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": moment,
    }


def text(*manifests):
    return to_yaml(*manifests)


def rules_of(findings, *severities):
    return sorted(item["rule"] for item in findings if not severities or item["severity"] in severities)
