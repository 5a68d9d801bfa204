"""Setup against the guide, the real release manifests, a real API server, and real gcloud and kubectl."""

import os
import re

import pytest

from tests.setup.scenery import (
    change,
    findings,
    get,
    having,
    kueue_config,
    names,
    writes_in,
    written,
)
from tpuctl.documents import bodies, read_documents
from tpuctl.kube import resources
from tpuctl.provision.installation.steps import key_of
from tpuctl.provision.templates import load_template

CHOICES = ("-n", "vision", "--priority-classes", "--quota=64", "--researcher=user:o'neil")


def test_the_slice_controller_is_the_guides_object_by_object(reference):
    [manifest] = reference.glob("*/slice-controller.yaml")
    guide = {key_of(item): item for item in bodies(read_documents(str(manifest)))}
    for item in guide.values():
        item["metadata"]["labels"].pop("app.kubernetes.io/managed-by", None)  # it names kustomize
        if item["kind"] == "Deployment":
            for amounts in item["spec"]["template"]["spec"]["containers"][0]["resources"].values():
                amounts["cpu"] = str(amounts["cpu"])
    assert {key_of(item): item for item in load_template("slice-controller")} == guide


@pytest.fixture(scope="module")
def real(sandbox_factory):
    return sandbox_factory("real", sub_blocks=1)


def test_the_exported_script_leaves_setup_nothing_to_do(real, tool, tmp_path):
    folder = tmp_path / "it's $HOME"
    export = real.run("setup", *CHOICES, "--export", folder, "-v", check=True)
    assert writes_in(export.err) == []
    path = os.pathsep.join([str(tool("kubectl").parent), str(tool("gcloud").parent), real.env["PATH"]])
    real.program(folder / "setup.sh", env={"PATH": path}, check=True)
    changes = change(real, "setup", *CHOICES)
    assert having(changes, "unchanged") == changes.keys()

    first = {path.name: path.read_text() for path in (folder / "manifests").iterdir()}
    real.run("setup", *CHOICES, "--export", folder, check=True)
    assert {path.name for path in (folder / "manifests").iterdir()} == first.keys()
    assert "apply" not in (folder / "setup.sh").read_text()
    (folder / "setup.sh").write_text("echo mine")
    assert real.run("setup", "--export", folder).code == 2


def test_the_real_releases_install_with_their_webhooks_last_and_never_drift(real, reference):
    change(real, "cleanup", "--all")
    real.env["TPUCTL_MANIFESTS_DIR"] = str(reference / "upstream")
    assert not [name for name in names(real, resources.CRD) if name.endswith("x-k8s.io")]
    # Every write is sent with strict validation, here against the upstream CRDs.
    requests = writes_in(real.run("setup", "--yes", "-v", *CHOICES, check=True).err)
    assert all("fieldValidation=Strict" in item for item in requests if item.startswith("PATCH"))
    for name in ("kueue", "jobset", "lws", "slice-controller"):
        [controller, webhook] = (
            next(
                index for index, item in enumerate(requests) if f"/{name}-{suffix}?" in item and kind in item
            )
            for kind, suffix in (
                ("deployments", "controller-manager"),
                ("webhook", "mutating-webhook-configuration"),
            )
        )
        assert controller < webhook
    assert len(kueue_config(real)["integrations"]["frameworks"]) == 17

    # What the controllers and the cluster write into our objects.
    secret = (resources.SECRET, "kueue-webhook-server-cert", "kueue-system")
    real.kube.patch(*secret, {"stringData": {"tls.crt": "rotated"}}, manager="kueue")
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    real.kube.patch(
        resources.CLUSTER_ROLE, "kueue-batch-user-role", None, {"rules": rules}, manager="aggregator"
    )
    second = real.run("setup", "--yes", "-v", "-o", "json", "-n", "vision", check=True)
    assert ({item["action"] for item in second.json}, writes_in(second.err)) == ({"unchanged"}, [])
    assert "dryRun" not in second.err
    assert get(real, *secret)["data"]
    assert findings(real, "-n", "vision") == (0, {})


def test_a_researcher_can_run_a_job_but_not_set_up(real, tmp_path):
    env = {"KUBECONFIG": real.apiserver.user("o'neil").env["KUBECONFIG"]}
    (tmp_path / "run.py").write_text("print(1)\n")
    job = ("--topology", "2x2x1", "--script", tmp_path / "run.py")
    real.run("submit", "-n", "vision", *job, "--wait", env=env, check=True)
    assert real.run("jobs", "list", "-n", "default", env=env).code == 4
    code, found = findings(real, "-n", "vision", env=env)
    assert (code, found["kubernetes-permissions"], "queue" in found) == (0, "warning", False)
    assert written(change(real, "setup", "-n", "vision", "--researcher=group:lab")) == {
        ("RoleBinding", "tpuctl-researcher"),
        ("ClusterRoleBinding", "tpuctl-fleet-viewer"),
    }
    assert len(get(real, resources.ROLE_BINDING, "tpuctl-researcher", "vision")["subjects"]) == 2


def test_cleanup_leaves_nothing_of_the_real_releases(real):
    change(real, "cleanup", "--all")
    for resource in (resources.CRD, resources.API_SERVICE, resources.CLUSTER_ROLE, resources.DEPLOYMENT):
        assert not [name for name in names(real, resource) if re.search("kueue|jobset|lws|tpuctl", name)]
    assert "vision" in names(real, resources.NAMESPACE)
