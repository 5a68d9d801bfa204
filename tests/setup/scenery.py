"""What the tests of setup, cleanup and doctor share."""

import re

import yaml

from tests.harness.background import eventually
from tpuctl.cluster.jobs import read_jobs
from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.manifests import Manifest
from tpuctl.provision.installation.kueue_config import CONFIG_KEY
from tpuctl.provision.templates import load_template
from tpuctl.provision.waits import lacks_certificate, lacks_rollout
from tpuctl.sandbox import releases
from tpuctl.yaml_writing import to_yaml

KUEUE = (resources.DEPLOYMENT, "kueue-controller-manager", "kueue-system")
KUEUE_CONFIG = (resources.CONFIG_MAP, "kueue-manager-config", "kueue-system")
SLICE_CONTROLLER = (resources.DEPLOYMENT, "slice-controller-controller-manager", "slice-controller-system")
FOR_EVER = ("--env", "TPUCTL_SANDBOX_SECONDS=inf")


def change(sandbox, *words, code=0, **options):
    """What a command says it did, by kind and name."""
    result = sandbox.run(*words, "--yes", "-o", "json", **options)
    assert result.code == code, result.err
    return {(item["kind"], item["name"]): item for item in result.json}


def having(changes, *actions):
    return {key for key, item in changes.items() if item["action"] in actions}


def written(changes):
    return having(changes, "created", "configured", "deleted")


def writes_in(log):
    """The requests of a `-v` log that could change something."""
    requests = re.findall(r"^(?:POST|PUT|PATCH|DELETE) \S+", log, re.MULTILINE)
    assert re.search(r"^GET ", log, re.MULTILINE)
    return [item for item in requests if "dryRun=All" not in item and "accessreviews" not in item]


def get(sandbox, *address):
    return sandbox.kube.get(*address, into=Manifest)


def names(sandbox, resource):
    return {item.name for item in sandbox.kube.list_if_installed(resource, into=Object)}


def manager(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def kueue_config(sandbox):
    return yaml.safe_load(get(sandbox, *KUEUE_CONFIG)["data"][CONFIG_KEY])


def pools(sandbox):
    return sandbox.run("pools", "list", "-o", "json", check=True).json


def findings(sandbox, *flags, **options):
    """Doctor's exit code and troubles."""
    result = sandbox.run("doctor", "-o", "json", *flags, **options)
    return result.code, troubles(result)


def troubles(result):
    """The severity of each rule that is not ok."""
    found = [item for item in result.json if item["severity"] != "ok"]
    assert all(item["fix"] and item["message"] for item in found)
    return {item["rule"]: item["severity"] for item in found}


def create_by_hand(sandbox, manifests):
    """As a person with kubectl would, waiting for each controller."""
    for manifest in manifests:
        sandbox.kube.apply(manifest, manager="kubectl")
        lack = {"Deployment": lacks_rollout, "MutatingWebhookConfiguration": lacks_certificate}.get(
            manifest["kind"]
        )
        if lack:
            metadata = manifest["metadata"]
            address = (sandbox.kube.resource_of(manifest), metadata["name"], metadata.get("namespace"))
            eventually(lambda lack=lack, address=address: not lack(get(sandbox, *address)))


def install_by_hand(sandbox, kueue_version, tune=lambda deployment, config_map: None):
    kueue = releases.manifests("kueue", kueue_version)
    by_kind = {item["kind"]: item for item in kueue}
    tune(by_kind["Deployment"], by_kind["ConfigMap"])
    create_by_hand(
        sandbox, [*releases.manifests("jobset", "v0.12.0"), *kueue, *load_template("slice-controller")]
    )


def save_releases(folder, **versions):
    for name, version in ({"kueue": "v0.18.6", "jobset": "v0.12.0", "lws": "v0.8.0"} | versions).items():
        (folder / f"{name}-{version}.yaml").write_text(to_yaml(*releases.manifests(name, version)))


def start_job(sandbox, name, topology, *, by_hand=False):
    if by_hand:
        manifest = sandbox.run(
            "submit", name, "--topology", topology, *FOR_EVER, "--dry-run", "-o", "json"
        ).json
        manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "lq"}
        manifest["metadata"]["namespace"] = "default"
        sandbox.kube.create(manifest)
    else:
        sandbox.run("submit", name, "--topology", topology, *FOR_EVER, check=True)


def await_running(sandbox, name):
    eventually(
        lambda: (name, "running") in {(job.name, job.state) for job in read_jobs(sandbox.kube, None)[0]}
    )
