"""create and default, in a sandbox."""

import pytest

from tests.classes.manifests import SLICED, compute_class, namespace, pod, rules_of, selecting, text, workload
from tests.harness.background import eventually
from tpuctl.kube import resources
from tpuctl.tpu import labels

SANDBOX_OPTIONS = {"sub_blocks": 1}
NO_GOOGLE = {"CLOUDSDK_AUTH_ACCESS_TOKEN": "expired"}


@pytest.fixture(scope="module")
def classes(small_sandbox):
    def run(*arguments, **options):
        return small_sandbox.run("classes", *arguments, "-o", "json", **options)

    run(
        "create", "batch", "--rule", "family=n4,spot", "--rule", "family=e2", "--active-migration", check=True
    )
    return run


def actions(changes):
    return [(change["kind"], change["action"]) for change in changes]


def stored(sandbox, resource, name):
    return sandbox.kube.find(resource, name, into=dict)


def test_a_change_shows_its_diff_needs_consent_and_keeps_others_labels(classes, small_sandbox):
    classes("create", "web", "--rule", "family=n4", check=True)
    small_sandbox.kube.patch(resources.COMPUTE_CLASS, "web", None, {"metadata": {"labels": {"team": "a"}}})
    change = ("create", "web", "--rule", "family=c4")
    asked = classes(*change)
    assert asked.code == 2
    assert "-  - machineFamily: n4\n+  - machineFamily: c4" in asked.err
    assert actions(classes(*change, "--yes").json) == [("ComputeClass", "configured")]
    web = stored(small_sandbox, resources.COMPUTE_CLASS, "web")
    assert (web["spec"]["priorities"], web["metadata"]["labels"]["team"]) == ([{"machineFamily": "c4"}], "a")
    assert actions(classes("delete", "web", "--yes").json) == [("ComputeClass", "deleted")]
    assert stored(small_sandbox, resources.COMPUTE_CLASS, "web") is None


def test_anothers_class_is_changed_only_by_force_and_stays_theirs(classes, small_sandbox):
    small_sandbox.kube.create(compute_class("theirs", {"spot": True}))
    change = ("create", "-f", "-", "--yes")
    manifest = text(compute_class("theirs", {"nodepools": ["no-such-pool"]}))
    assert "not made by tpuctl" in classes(*change, stdin=manifest).err
    classes(*change, "--force", stdin=manifest, check=True)
    eventually(lambda: "NodePoolNotExist" in str(stored(small_sandbox, resources.COMPUTE_CLASS, "theirs")))
    described = classes("describe", "theirs").json
    assert (described["managed"], described["health"]) == (False, "unhealthy")
    assert "default-unhealthy" in rules_of(classes("default", "theirs", "--yes").json["findings"], "error")


def test_a_multi_host_tpu_rule_gets_its_policy(classes, small_sandbox):
    create = ("create", "cube", "--rule", "tpu=tpu7x,topology=4x4x4,flex-start")
    assert classes(*create, env=NO_GOOGLE).code == 4
    assert stored(small_sandbox, resources.COMPUTE_CLASS, "cube") is None
    for action in ("created", "unchanged"):
        assert actions(classes(*create).json) == [("WorkloadPolicy", action), ("ComputeClass", action)]
    misfit = ("create", "small", "--rule", "tpu=tpu7x,topology=2x2x2,policy=tpuctl-tpu7x-static-4x4x4")
    refused = classes(*misfit)
    assert (refused.code, "class-policy-topology" in refused.err) == (1, True)


def test_a_namespace_default_refuses_harm_and_keeps_one_label(classes, small_sandbox):
    kube = small_sandbox.kube
    for manifest in (
        *map(namespace, ("risky", "calm")),
        workload(resources.DEPLOYMENT, "spot", "risky", nodeSelector={labels.SPOT: "true"}),
        workload(resources.JOB, "train", "risky", SLICED, limits={labels.TPU_RESOURCE: 4}),
        workload(resources.DAEMON_SET, "agent", "risky"),
        workload(resources.DEPLOYMENT, "infer", "risky", limits={labels.GPU_RESOURCE: 1}),
        workload(resources.DEPLOYMENT, "pinned", "risky", nodeSelector={labels.NODE_POOL: "db"}),
        workload(resources.DEPLOYMENT, "linux", "risky", nodeSelector={"kubernetes.io/os": "linux"}),
        workload(resources.DAEMON_SET, "agent", "calm", nodeSelector={labels.SPOT: "true"}),
        workload(resources.DEPLOYMENT, "chosen", "calm", nodeSelector=selecting("autopilot")),
    ):
        kube.create(manifest)

    def marks(name):
        found = stored(small_sandbox, resources.NAMESPACE, name)["metadata"].get("labels", {})
        return {key: value for key, value in found.items() if "compute-class" in key}

    risky = classes("default", "batch", "-n", "risky", "--yes")
    assert (risky.code, risky.json["applied"], marks("risky")) == (1, False, {})
    harms = ["class-too-small", "default-daemonset", "default-selector-conflict", "default-strands-slices"]
    assert rules_of(risky.json["findings"], "error") == harms
    assert rules_of(risky.json["findings"], "warning") == ["default-may-strand"]
    system = classes("default", "batch", "-n", "kube-system", "--yes")
    assert (system.code, rules_of(system.json["findings"], "error")) == (1, ["default-system-namespace"])

    kube.patch(resources.NAMESPACE, "calm", None, {"metadata": {"labels": {labels.DEFAULT_CLASS: "old"}}})
    calm = ("default", "batch", "-n", "calm", "--skip-daemonsets", "--yes")
    classes(*calm, "--dry-run", check=True)
    assert marks("calm") == {labels.DEFAULT_CLASS: "old"}
    classes(*calm, env=NO_GOOGLE, check=True)
    assert marks("calm") == {labels.DEFAULT_CLASS_NON_DAEMONSET: "batch"}
    classes("default", "--unset", "-n", "calm", "--yes", check=True)
    assert marks("calm") == {}


def test_the_cluster_default_is_the_switch_and_the_class_together(classes, small_sandbox):
    def source():
        return classes("explain", "-f", "-", stdin=text(pod("p"))).json[0]["source"]

    small_sandbox.fault("gke-cluster", "auto-provisioning=true")
    turn_on = ("default", "batch", "--cluster-wide", "--yes")
    outcome = classes(*turn_on, check=True).json
    assert actions(outcome["changes"]) == [("ComputeClass", "created"), ("Cluster", "configured")]
    [migration] = [item for item in outcome["findings"] if item["rule"] == "active-migration"]
    assert "2 nodes" in migration["message"]
    assert (
        stored(small_sandbox, resources.COMPUTE_CLASS, "default")["spec"]["whenUnsatisfiable"]
        == "ScaleUpAnyway"
    )
    assert {change["action"] for change in classes(*turn_on).json["changes"]} == {"unchanged"}
    assert source() == "cluster"
    assert classes("create", "default", "--rule", "family=n4", "--no-auto-create", "--yes").code == 1
    assert classes("default", env=NO_GOOGLE, check=True).json["cluster"]["switch"] == "unknown"
    assert "is the cluster's default" in classes("delete", "default", "--yes").err

    outcome = classes("default", "--cluster-wide", "--unset", "--yes", check=True).json
    assert actions(outcome["changes"]) == [("Cluster", "configured"), ("ComputeClass", "deleted")]
    assert source() == "none"

    # The error on auto-creation shows that auto-provisioning outlived both changes.
    strict = compute_class("default", {"machineFamily": "n4"}, nodePoolAutoCreation={})
    small_sandbox.kube.create(strict)
    small_sandbox.kube.create(
        workload(resources.DEPLOYMENT, "c3", nodeSelector={labels.MACHINE_FAMILY: "c3"})
    )
    refused = classes("default", "default", "--cluster-wide", "--yes")
    assert rules_of(refused.json["findings"], "error") == [
        "default-leaves-pending",
        "default-no-auto-creation",
    ]
    shown = classes("default").json
    assert (refused.code, shown["cluster"]["switch"], rules_of(shown["findings"])) == (
        1,
        "off",
        ["default-half-set"],
    )


def test_a_stockout_moves_nodes_to_the_fallback(classes, small_sandbox):
    small_sandbox.fault("class-stockout", "class=batch")
    rules = classes("describe", "batch").json["rules"]
    assert [(rule["nodes"], rule["state"]) for rule in rules] == [(0, "resting"), (1, None)]


def test_slice_jobs_are_protected_from_a_default(classes, small_sandbox):
    small_sandbox.run("setup", "--yes", check=True)
    refused = classes("default", "batch", "--yes")
    assert "holds the slicing queue" in refused.err
    [pool] = small_sandbox.run("pools", "list", "-o", "json").json
    assert "class-slicing-pool" in classes("create", "pooled", "--rule", f"pools={pool['name']}").err

    by_hand = {"metadata": {"labels": {labels.DEFAULT_CLASS: "batch"}}}
    small_sandbox.kube.patch(resources.NAMESPACE, "default", None, by_hand)
    assert "namespace-default-class" in rules_of(small_sandbox.run("doctor", "-o", "json").json, "error")
    submitted = small_sandbox.run("submit", "--topology", "4x4x4")
    assert submitted.code != 0
    assert "tpuctl classes default --unset -n default" in submitted.err
