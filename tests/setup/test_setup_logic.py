import copy

import msgspec
import pytest
import yaml

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.diffs import manifest_diff
from tpuctl.errors import UsageError
from tpuctl.provision.checks.google_checks import check_pod_range
from tpuctl.provision.checks.room_check import check_restart_room, check_room, sketch_controller
from tpuctl.provision.installation.components import (
    KUEUE,
    SLICE_CONTROLLER,
    find_controller,
    installer_of,
    version_of,
)
from tpuctl.provision.installation.kueue_config import CONFIG_KEY, REUSE_GATE, KueueTuning, gates_in_arguments
from tpuctl.provision.installation.sizing import resize, size_for
from tpuctl.provision.installation.steps import Step

LABEL = "kueue.gke.io/tpu-enforce-slice-deletion"
HEAD = "apiVersion: config.kueue.x-k8s.io/v1beta1  # ours\nkind: Configuration\n"


def deployment(name="x", **container):
    return {"metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [container]}}}}


def merged(text, version="v0.18.6"):
    config_map = {"metadata": {"name": "config"}, "data": {CONFIG_KEY: text}}
    tuning = KueueTuning(version, reuse=True, gates_as_arguments=False)
    tuning.edit_config(config_map)
    assert tuning.edit_config(config_map) == []
    return config_map["data"][CONFIG_KEY]


@pytest.mark.parametrize(
    ("rest", "keeps_comments"),
    [
        ("", True),
        ("featureGates:\n    MultiKueue: false\nintegrations:\n    frameworks:\n    - pod\n# the end", True),
        ("integrations:\n  labelKeysToCopy:\n    - team\n  frameworks: [pod]\n", True),
        ("integrations:\n  labelKeysToCopy:\n  - team\n", True),
        ("integrations: {frameworks: [pod], labelKeysToCopy: [team]}\nfeatureGates: {}\n", False),
        ("featureGates:\nintegrations:\n  labelKeysToCopy:\n", False),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_merge_adds_two_settings_and_keeps_the_rest(rest, keeps_comments, line_end):
    before = yaml.safe_load(HEAD + rest)
    integrations = before.get("integrations") or {}
    text = merged((HEAD + rest).replace("\n", line_end))
    assert yaml.safe_load(text) == before | {
        "featureGates": (before.get("featureGates") or {}) | {REUSE_GATE: True},
        "integrations": integrations
        | {"labelKeysToCopy": [*(integrations.get("labelKeysToCopy") or []), LABEL]},
    }
    assert "# ours" in text or not keeps_comments


@pytest.mark.parametrize("version", ["v0.16.6", "v0.17.8", None])
def test_a_kueue_that_may_not_know_the_gate_does_not_get_it(version):
    assert REUSE_GATE not in merged(HEAD, version)


def test_a_fatal_gate_is_removed_and_a_refused_one_stays_off():
    assert REUSE_GATE not in merged(f"{HEAD}featureGates: {{{REUSE_GATE}: true}}", "v0.16.6")
    assert yaml.safe_load(merged(f"{HEAD}featureGates: {{{REUSE_GATE}: false}}"))["featureGates"] == {
        REUSE_GATE: False
    }


@pytest.mark.parametrize("text", ["", "- a", "a: [", f"{HEAD}featureGates: [a]", f"{HEAD}integrations: 3"])
def test_a_damaged_configuration_is_refused(text):
    with pytest.raises(UsageError, match="ConfigMap config"):
        merged(text)


@pytest.mark.parametrize("words", [["--feature-gates=A=false"], ["-feature-gates", "A=false", "--v=2"]])
def test_gates_given_as_arguments_are_extended_there(words):
    kueue = deployment(args=list(words))
    tuning = KueueTuning("v0.18.6", reuse=True, gates_as_arguments=True)
    assert tuning.edit_arguments(kueue)
    assert not tuning.edit_arguments(kueue)
    assert gates_in_arguments(kueue) == {"A": False, REUSE_GATE: True}


def test_sizes_follow_the_fleet():
    assert size_for(KUEUE, 64) == {"cpu": "2", "memory": "4Gi"}
    assert size_for(KUEUE, 2304) == {"cpu": "10", "memory": "64Gi"}
    assert size_for(SLICE_CONTROLLER, 2304) == {"cpu": "8", "memory": "16Gi"}


def test_a_controller_only_grows_unless_its_size_was_chosen():
    kueue = deployment(
        resources={"requests": {"cpu": "16", "memory": "512Mi"}, "limits": {"memory": "512Mi"}}
    )
    sizes = kueue["spec"]["template"]["spec"]["containers"][0]["resources"]
    resize(kueue, size_for(KUEUE, 64), {})
    assert sizes == {"requests": {"cpu": "16", "memory": "4Gi"}, "limits": {"memory": "4Gi"}}
    resize(kueue, size_for(KUEUE, 64), {"memory": "2048Mi"})
    assert resize(kueue, size_for(KUEUE, 2304), {}) == resize(kueue, {}, {"memory": "2Gi"}) == []
    assert sizes["requests"]["memory"] == "2048Mi"


def test_a_helm_release_is_found_under_any_name():
    helm = deployment("batch-manager", image="mirror.example:5000/kueue/kueue:v0.17.8@sha256:ab")
    helm["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "Helm"}
    found = find_controller(KUEUE, [deployment(image="kueue/kueueviz-backend:v0.17.8"), helm])
    assert (found, version_of(found), installer_of(found)) == (helm, "v0.17.8", "Helm")


def test_the_default_pod_range_cannot_hold_a_full_block():
    cluster = msgspec.convert({"clusterIpv4Cidr": "10.4.0.0/14"}, GkeCluster)
    [refusal] = check_pod_range(cluster, 144)
    assert (refusal.severity, "--max-pods-per-node 32" in refusal.fix) == ("error", True)
    assert [
        item.severity for item in (*check_pod_range(cluster, 64), *check_pod_range(cluster, 144, 32))
    ] == ["ok"] * 2


def test_a_full_block_needs_large_untainted_cpu_nodes():
    def verdict(*nodes):
        wanted = [sketch_controller(component, 2304) for component in (KUEUE, SLICE_CONTROLLER)]
        return [item.severity for item in check_room(nodes, wanted, grows=False)]

    large = {"status": {"allocatable": {"cpu": "15890m", "memory": "120Gi"}}}
    tainted = large | {"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}
    assert (verdict(large, large), verdict(large, tainted)) == (["ok"], ["error"])


def test_a_restart_needs_room_for_the_old_pod_and_the_new():
    def warnings(cpus, available=1):
        old = sketch_controller(KUEUE, 64) | {"status": {"availableReplicas": available}}
        new = copy.deepcopy(old)
        new["spec"]["template"]["metadata"] = {"annotations": {"restarted": "now"}}
        node = {"status": {"allocatable": {"cpu": cpus, "memory": "64Gi"}}}
        return len(list(check_restart_room([node], [Step("kueue", "configured", new, old)])))

    assert (warnings("3"), warnings("4"), warnings("3", available=0)) == (1, 0, 0)


def test_a_diff_ignores_what_the_server_keeps():
    wanted = {"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"x": "1", "y": "2"}}
    live = copy.deepcopy(wanted) | {"status": {}, "data": {"y": "2", "x": "1"}}
    live["metadata"] |= {"uid": "u", "managedFields": [{}]}
    assert manifest_diff(live, wanted) == []
    wanted["data"]["x"] = "3"
    assert [line for line in manifest_diff(live, wanted)[2:] if line[0] in "+-"] == ["-  x: '1'", "+  x: '3'"]
