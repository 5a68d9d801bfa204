"""Cluster states that the real controllers wrote, as objects that a server can hold."""

import gzip
from pathlib import Path

import msgspec

DIRECTORY = Path(__file__).parents[1] / "recordings"

_KUEUE = "kueue.x-k8s.io/v1beta2"
_CUSTOM_KINDS = (
    (_KUEUE, "AdmissionCheck", "admissionchecks", "Cluster"),
    (_KUEUE, "ClusterQueue", "clusterqueues", "Cluster"),
    (_KUEUE, "Cohort", "cohorts", "Cluster"),
    (_KUEUE, "LocalQueue", "localqueues", "Namespaced"),
    (_KUEUE, "ResourceFlavor", "resourceflavors", "Cluster"),
    (_KUEUE, "Topology", "topologies", "Cluster"),
    (_KUEUE, "Workload", "workloads", "Namespaced"),
    (_KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses", "Cluster"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", "Namespaced"),
    ("accelerator.gke.io/v1beta1", "Slice", "slices", "Cluster"),
)


def names(prefix=""):
    return sorted(p.name.removesuffix(".json.gz") for p in DIRECTORY.glob(f"{prefix}*.json.gz"))


def read(name):
    path = DIRECTORY / f"{name.removesuffix('.json.gz')}.json.gz"
    return msgspec.json.decode(gzip.decompress(path.read_bytes()))


def crd(api_version, kind, plural, scope="Namespaced"):
    """A definition that accepts any content, and has a status subresource."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"subresources": {"status": {}}}],
        },
    }


def slicing_crds():
    return [crd(*kind) for kind in _CUSTOM_KINDS]


def objects(data):
    events = [_event(data, index, event) for index, event in enumerate(data.get("events", ()))]
    return [*slicing_crds(), *data["objects"], *events]


def _event(data, index, recorded):
    """Recordings keep an event's text and subject, but not its times."""
    subject = {"kind": recorded["kind"], "name": recorded["name"], "namespace": "default"}
    for obj in data["objects"]:
        if (obj["kind"], obj["metadata"]["name"]) == (subject["kind"], subject["name"]):
            subject |= {"apiVersion": obj["apiVersion"], "uid": obj["metadata"].get("uid", "")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{recorded['name']}.{index:04}", "namespace": "default"},
        "involvedObject": subject,
        **{key: recorded[key] for key in ("type", "reason", "message")},
    }
