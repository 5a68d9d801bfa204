"""Clusters that someone else set up."""

from tests.setup.scenery import (
    KUEUE,
    KUEUE_CONFIG,
    await_running,
    change,
    create_by_hand,
    findings,
    get,
    having,
    install_by_hand,
    kueue_config,
    manager,
    names,
    start_job,
    written,
)
from tpuctl.kube import resources
from tpuctl.provision.installation.kueue_config import CONFIG_KEY, REUSE_GATE
from tpuctl.provision.templates import load_template

CQ = (resources.CLUSTER_QUEUE, "cq")


def guide_queue():
    """Three levels, and TPUs only."""
    topology, flavor, check, queue, _ = manifests = load_template("queues")
    del topology["spec"]["levels"][2:6]
    topology["metadata"]["name"] = flavor["spec"]["topologyName"] = "superslice-topology"
    [group] = queue["spec"]["resourceGroups"]
    flavor["metadata"]["name"] = group["flavors"][0]["name"] = "superslice-rf"
    del group["coveredResources"][1:], group["flavors"][0]["resources"][1:]
    check["metadata"]["name"] = "superslice-ac"
    queue["spec"]["admissionChecksStrategy"]["admissionChecks"] = [
        {"name": "superslice-ac", "onFlavors": ["superslice-rf"]}
    ]
    return manifests


def test_the_guides_cluster_is_adopted_and_its_queue_migrated(sandbox_factory):
    def customise(deployment, config_map):
        config_map["data"][CONFIG_KEY] += "# Slow images.\nwaitForPodsReady:\n  timeout: 40m\n"

    sandbox = sandbox_factory(sub_blocks=1)
    install_by_hand(sandbox, "v0.16.6", customise)
    create_by_hand(sandbox, guide_queue())

    def foreign():
        return [get(sandbox, *KUEUE)["spec"], get(sandbox, *KUEUE_CONFIG)["data"], get(sandbox, *CQ)["spec"]]

    before = foreign()
    changes = change(sandbox, "setup")
    assert foreign() == before
    assert having(changes, "configured") == set()
    assert {("Deployment", "lws-controller-manager"), ("ServiceAccount", "tpuctl-metrics-reader")} <= written(
        changes
    )
    assert "--migrate-queue" in changes["ClusterQueue", "cq"]["detail"]
    warned = ("kueue-version", "kueue-size", "kueue-config", "queue-coverage", "topology-levels")
    assert findings(sandbox) == (0, dict.fromkeys(warned, "warning"))
    assert sandbox.run("setup", "--yes", "--kueue-version=v0.18.6").code == 2

    start_job(sandbox, "train", "4x4x4")
    await_running(sandbox, "train")
    refusal = sandbox.run("setup", "--yes", "--migrate-queue")
    assert (refusal.code, "default/train" in refusal.err, foreign()) == (1, True, before)
    sandbox.run("jobs", "delete", "train", "--yes", check=True)

    change(sandbox, "setup", "--adopt", "--migrate-queue")
    text = get(sandbox, *KUEUE_CONFIG)["data"][CONFIG_KEY]
    assert (REUSE_GATE in text, "# Slow images." in text, "labelKeysToCopy" in text) == (False, True, True)
    assert kueue_config(sandbox)["waitForPodsReady"] == {"timeout": "40m"}
    [rule] = get(sandbox, *CQ)["spec"]["admissionChecksStrategy"]["admissionChecks"]
    assert rule == {"name": "superslice-ac", "onFlavors": ["slice-rf"]}
    sandbox.run("submit", "--topology", "2x2x2", "--wait", check=True)

    change(sandbox, "cleanup", "--all")
    assert {"kueue-controller-manager", "slice-controller-controller-manager"} <= names(
        sandbox, resources.DEPLOYMENT
    )
    assert names(sandbox, resources.CLUSTER_QUEUE) == {"cq"}


def test_helms_kueue_gets_the_gate_where_its_other_gates_are(sandbox_factory):
    def by_helm(deployment, config_map):
        deployment["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "Helm"
        manager(deployment)["args"].append("--feature-gates=MultiKueue=false")

    sandbox = sandbox_factory(sub_blocks=1)
    sandbox.fault("gke-cluster", version="1.35.2-gke.1842000")
    install_by_hand(sandbox, "v0.18.2", by_helm)
    create_by_hand(sandbox, [resources.CLUSTER_QUEUE.manifest("cq", spec={"namespaceSelector": {}})])
    hook = (resources.MUTATING_WEBHOOKS, "slice-controller-mutating-webhook-configuration")
    sandbox.kube.delete(*hook)
    taken = sandbox.run("setup", "--yes", "--no-pools")
    assert (taken.code, "--cluster-queue" in taken.err) == (2, True)
    upgrade = sandbox.run(
        "setup", "--yes", "--no-pools", "--adopt", "--cluster-queue=tpu", "--kueue-version=v0.18.6"
    )
    assert (upgrade.code, "installed by Helm" in upgrade.err) == (2, True)

    change(sandbox, "setup", "--no-pools", "--adopt", "--cluster-queue=tpu")
    assert manager(get(sandbox, *KUEUE))["args"][-1] == f"--feature-gates=MultiKueue=false,{REUSE_GATE}=true"
    assert "featureGates" not in kueue_config(sandbox)
    assert "tpuctl.dev/managed" not in get(sandbox, *hook)["metadata"]["labels"]
    assert len(get(sandbox, resources.TOPOLOGY, "superslice-topology")["spec"]["levels"]) == 3
    assert written(change(sandbox, "setup", "--no-pools", "--adopt")) == set()
