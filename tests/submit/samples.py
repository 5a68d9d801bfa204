"""Valid manifests of the five kinds, and ways to change them."""

import copy
import re

import yaml

from tests.harness import recordings
from tpuctl.documents import parse_documents
from tpuctl.jobs.linting.lint import lint_document
from tpuctl.yaml_writing import to_yaml

QUEUES = list(yaml.safe_load_all((recordings.DIRECTORY / "seven-level-queues.yaml").read_text()))
QUEUE = "kueue.x-k8s.io/queue-name"
TOPOLOGY = "cloud.google.com/gke-tpu-slice-topology"
ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
STATIC_TOPOLOGY = "cloud.google.com/gke-tpu-topology"
SLICE = "cloud.google.com/gke-tpu-slice"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"

JOB = ("spec", "replicatedJobs", 0, "template", "spec")
TEMPLATE = (*JOB, "template")
POD = (*TEMPLATE, "spec")
CONTAINER = (*POD, "containers", 0)


def template(topology, restart="Never"):
    container = {"name": "main", "image": "python:3.12", "resources": {"limits": {"google.com/tpu": 4}}}
    spec = {
        "restartPolicy": restart,
        "nodeSelector": {ACCELERATOR: "tpu7x"},
        "tolerations": [{"key": "google.com/tpu", "operator": "Exists"}],
        "containers": [container],
    }
    return {"metadata": {"annotations": {TOPOLOGY: topology}}, "spec": spec}


def _manifest(api_version, kind, name, spec):
    metadata = {"name": name, "labels": {QUEUE: "lq"}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def job(name="train", topology="4x4x4", pods=16):
    counts = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return _manifest("batch/v1", "Job", name, counts | {"template": template(topology)})


def jobset(name="train", topology="4x4x4", pods=16):
    worker = {"name": "worker", "replicas": 1, "template": {"spec": job(name, topology, pods)["spec"]}}
    return _manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": [worker]})


def lws(name="serve"):
    both = {key: template("2x2x2", "Always") for key in ("leaderTemplate", "workerTemplate")}
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 2, **both}}
    return _manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec)


def ray_cluster(name="ray"):
    head = {"template": {"spec": {"containers": [{"name": "head", "image": "rayproject/ray:2.50.0"}]}}}
    workers = {"groupName": "tpu", "replicas": 1, "numOfHosts": 2, "template": template("2x2x2")}
    return _manifest("ray.io/v1", "RayCluster", name, {"headGroupSpec": head, "workerGroupSpecs": [workers]})


def ray_job(name="ray"):
    spec = {"shutdownAfterJobFinishes": True, "entrypoint": "true", "rayClusterSpec": ray_cluster()["spec"]}
    return _manifest("ray.io/v1", "RayJob", name, spec)


KINDS = (jobset, job, lws, ray_cluster, ray_job)


def at(value, path):
    for step in path:
        value = value[step]
    return value


def changed(manifest, changes):
    """A copy with each path set to its value; None removes the field."""
    result = copy.deepcopy(manifest)
    for path, value in changes.items():
        holder = result
        for step in path[:-1]:
            holder = holder[step] if isinstance(step, int) else holder.setdefault(step, {})
        if value is None:
            del holder[path[-1]]
        else:
            holder[path[-1]] = copy.deepcopy(value)
    return result


def findings(content):
    text = content if isinstance(content, str | bytes) else to_yaml(content)
    return [finding for document in parse_documents(text, "job.yaml") for finding in lint_document(document)]


def rules(content):
    return {finding.rule for finding in findings(content)}


def filled_in(path):
    """A public manifest after envsubst."""
    return re.sub(r"\$\{[A-Z_]+\}", "default", path.read_text())


def rendered(shell, *args, **options):
    return list(yaml.safe_load_all(shell.run("submit", "--dry-run", *args, check=True, **options).out))
