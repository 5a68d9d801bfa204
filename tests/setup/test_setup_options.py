"""One cluster that tpuctl set up, changed again and again."""

import json

import pytest

from tests.cloud.tap import tapped, tpu_pools
from tests.setup.scenery import (
    KUEUE,
    KUEUE_CONFIG,
    SLICE_CONTROLLER,
    change,
    findings,
    get,
    having,
    kueue_config,
    manager,
    names,
    save_releases,
    writes_in,
    written,
)
from tpuctl.kube import resources
from tpuctl.provision.installation.kueue_config import CONFIG_KEY
from tpuctl.tpu import labels

CHOICES = (
    *("--count=3", "--spare-cubes=1", "--priority-classes", "--no-slice-reuse"),
    *("--kueue-memory=3Gi", "--kueue-version=0.18.2"),
)


@pytest.fixture(scope="module")
def cluster(small_sandbox):
    dry_run = small_sandbox.run("setup", *CHOICES, "--dry-run", "-v", check=True)
    assert writes_in(dry_run.err) == []
    assert "+        - --reuse-slices=false" in dry_run.out
    assert "[quota]" not in dry_run.err
    refusal = small_sandbox.run("setup", "-v", "--count=2", "--spare-cubes=2")
    assert "With 2 healthy cubes and 2 kept spare, ClusterQueue cq admits no job." in refusal.err
    assert (refusal.code, "--yes" in refusal.err, writes_in(refusal.err)) == (2, True, [])
    change(small_sandbox, "setup", *CHOICES)
    return small_sandbox


def tpu_quota(sandbox):
    [group] = get(sandbox, resources.CLUSTER_QUEUE, "cq")["spec"]["resourceGroups"]
    return group["flavors"][0]["resources"][0]["nominalQuota"]


def test_a_bare_rerun_keeps_every_choice_and_serves_a_second_namespace(cluster):
    changes = change(cluster, "setup", "-n", "vision")
    assert written(changes) == {("Namespace", "vision"), ("LocalQueue", "lq")}
    assert (len(tpu_pools(cluster)), tpu_quota(cluster)) == (3, "128")
    assert get(cluster, resources.CLUSTER_QUEUE, "cq")["spec"]["preemption"] == {
        "withinClusterQueue": "LowerPriority"
    }
    assert names(cluster, resources.WORKLOAD_PRIORITY_CLASS) == {"low", "normal", "high"}
    kueue = manager(get(cluster, *KUEUE))
    assert (kueue["image"][-7:], kueue["resources"]["requests"]) == ("v0.18.2", {"cpu": "2", "memory": "3Gi"})
    assert "--reuse-slices=false" in manager(get(cluster, *SLICE_CONTROLLER))["args"]
    assert "featureGates" not in kueue_config(cluster)


def test_a_kueue_that_does_not_come_back_gets_its_configuration_back(cluster):
    original = get(cluster, *KUEUE_CONFIG)["data"]
    # The running Kueue never read this gate, so the fault shows only at our restart.
    latent = {CONFIG_KEY: original[CONFIG_KEY] + "featureGates:\n  NoSuchGate: true\n"}
    # A run that was killed before that edit left its note, which must not undo the edit.
    note = {labels.PREVIOUS: json.dumps({"data": original, "written": "another text"})}
    cluster.kube.patch(*KUEUE_CONFIG, {"data": latent, "metadata": {"annotations": note}})
    template = get(cluster, *KUEUE)["spec"]["template"]
    result = cluster.run("setup", "--yes", "--slice-reuse")
    assert (result.code, "previous configuration was restored" in result.err) == (1, True)
    assert (get(cluster, *KUEUE_CONFIG)["data"], get(cluster, *KUEUE)["spec"]["template"]) == (
        latent,
        template,
    )
    cluster.kube.patch(*KUEUE_CONFIG, {"data": original})


def test_flags_change_what_they_name(cluster):
    cluster.fault("degrade-cube")
    assert written(change(cluster, "setup")) == {("ClusterQueue", "cq")}
    assert tpu_quota(cluster) == "64"
    cluster.fault("repair")
    change(cluster, "setup", "--quota=unlimited", "--slice-reuse", "--kueue-version=v0.18.6")
    kueue = manager(get(cluster, *KUEUE))
    assert (kueue["image"][-7:], kueue["resources"]["requests"]["memory"]) == ("v0.18.6", "3Gi")
    assert kueue_config(cluster)["featureGates"] == {"TASRespectNodeAffinityPreferred": True}
    assert (written(change(cluster, "setup")), tpu_quota(cluster)) == (set(), "999999")


def test_what_is_missing_comes_back_and_what_was_edited_stays(cluster):
    role, hook = "slice-controller-metrics-reader", "slice-controller-mutating-webhook-configuration"
    cluster.kube.delete(resources.MUTATING_WEBHOOKS, hook)
    rules = [{"nonResourceURLs": ["/healthz"], "verbs": ["get"]}]
    cluster.kube.patch(resources.CLUSTER_ROLE, role, None, {"rules": rules}, manager="kubectl-edit")
    assert findings(cluster)[1]["slice-controller-webhook"] == "error"
    changes = change(cluster, "setup")
    assert written(changes) == {("MutatingWebhookConfiguration", hook)}
    assert having(changes, "skipped") == {("ClusterRole", role)}
    assert written(change(cluster, "setup", "--adopt")) == {("ClusterRole", role)}


def test_one_mirror_never_stands_for_another(cluster, tmp_path):
    assert (
        cluster.run("setup", "--dry-run", "--mirror", cluster.env["TPUCTL_MIRROR"] + "/elsewhere").code == 3
    )
    save_releases(tmp_path, kueue="v0.17.8")
    (tmp_path / "kueue-v0.17.8.yaml").rename(tmp_path / "kueue.yaml")
    result = cluster.run("setup", "--dry-run", "--manifests-dir", tmp_path)
    assert (result.code, "holds Kueue v0.17.8, not v0.18.6" in result.err) == (2, True)


def test_a_reservation_setting_hides_no_pool_from_cleanup_or_from_its_name(cluster):
    elsewhere, name = {"TPUCTL_RESERVATION": "another"}, min(tpu_pools(cluster))
    assert written(change(cluster, "pools", "delete", name, "--dry-run", env=elsewhere)) == {
        ("NodePool", name)
    }
    change(cluster, "cleanup", env=elsewhere)
    assert tpu_pools(cluster) == {}


def test_a_run_that_is_cut_short_says_which_pools_it_made(cluster):
    def answer(call):
        if call.method == "POST" and b"any002" in call.content:
            return 403, {"error": {"message": "The role was just taken away."}}
        return None

    with tapped(cluster, answer) as tap:
        changes = change(cluster, "setup", "--by=block", "--count=2", "--parallel=1", env=tap.env, code=4)
    assert [item["action"] for item in changes.values() if item["kind"] == "NodePool"] == [
        "created",
        "failed",
    ]
    # Naming the default outranks the remembered --by block.
    planned = having(change(cluster, "setup", "--by=sub-block", "--dry-run"), "created")
    assert planned and not [name for _, name in planned if "-any" in name]


@pytest.mark.parametrize(
    "flags",
    [
        ("--quota=lots",),
        ("--quota=64", "--spare-cubes=1"),
        ("--kueue-version=../x",),
        ("--kueue-version=v0.15.0",),
        ("--no-pools", "--count=2"),
        ("--no-pools", "--reset-pool-options"),
    ],
)
def test_bad_options_are_refused_before_any_request(cluster, flags):
    result = cluster.run("setup", "--yes", "-v", *flags)
    assert (result.code, "GET /" in result.err) == (2, False)
