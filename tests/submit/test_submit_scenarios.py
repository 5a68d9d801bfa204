"""Submitted jobs, run to their end by the sandbox's controllers on both API servers."""

import pytest

from tests.harness.background import eventually
from tests.submit.samples import changed, lws, ray_job
from tpuctl.kube import resources
from tpuctl.yaml_writing import to_yaml

SANDBOX_OPTIONS = {"blocks": 2, "sub_blocks": 1}
QUICK = ("--env", "TPUCTL_SANDBOX_SECONDS=0", "--wait", "--timeout", "120s", "-o", "json")


@pytest.fixture(scope="module")
def cluster(sandbox):
    sandbox.run("setup", "--yes", check=True)
    return sandbox


def test_a_bug_fails_at_once_and_a_listed_exit_code_restarts(cluster):
    def outcome(name, exits):
        options = (
            "--topology",
            "2x2x1",
            "--restart-on-exit-codes",
            "42",
            "-e",
            f"TPUCTL_SANDBOX_EXIT={exits}",
        )
        result = cluster.run("submit", name, *options, *QUICK)
        status = cluster.kube.get(resources.JOBSET, name, "default", into=dict)["status"]
        return result.code, result.json["state"], status.get("restarts", 0)

    assert outcome("bug", "1,0") == (1, "failed", 0)
    assert outcome("blip", "42,143,0") == (0, "succeeded", 2)

    # As `kubectl get -o yaml` gives it, with all that admission wrote.
    ran = cluster.kube.get(resources.JOBSET, "bug", "default", into=dict)
    again = to_yaml(changed(ran, {("metadata", "name"): "mended"})).replace("1,0", "'0'")
    result = cluster.run("submit", "-f-", "--topology=2x2x2", *QUICK[2:], stdin=again, check=True)
    assert result.json["state"] == "succeeded"
    stored = to_yaml(cluster.kube.get(resources.JOBSET, "mended", "default", into=dict)["spec"])
    assert "jobset-bug" not in stored and "2x2x1-" not in stored


def test_a_job_that_passes_its_deadline_is_told_so(cluster):
    options = ("--topology", "2x2x1", "--deadline", "1s", "-e", "TPUCTL_SANDBOX_SECONDS=inf", "--wait")
    result = cluster.run("submit", "slow", *options, "--timeout", "120s")
    assert (result.code, "past its deadline" in result.err) == (1, True), result.err


def test_slices_span_blocks_and_the_script_goes_with_the_job(cluster, tmp_path):
    def scripts():
        return cluster.kube.list(resources.CONFIG_MAP, "default", into=dict, labels="tpuctl.dev/script-of")

    (tmp_path / "train.py").write_text("print(1)\n")
    options = ("wide", "--topology", "4x4x4", "--replicas", "2", "--script", tmp_path / "train.py")
    assert cluster.run("submit", *options).code == 1
    assert cluster.run("submit", *options, "--across-blocks", *QUICK, check=True).json["state"] == "succeeded"
    assert len(scripts()) == 1
    cluster.run("jobs", "delete", "wide", "--yes", check=True)
    eventually(lambda: not scripts())


def test_a_leader_worker_set_serves_on_sub_slices(cluster):
    static = {("metadata", "labels"): None, ("spec", "leaderWorkerTemplate", "size"): 4}
    options = ("--topology", "2x2x2", "--wait", "--timeout", "120s", "-o", "json")
    result = cluster.run("submit", "-f", "-", *options, stdin=to_yaml(changed(lws(), static)), check=True)
    assert (result.json["kind"], result.json["state"]) == ("LeaderWorkerSet", "running")
    slices = [item for item in cluster.run("slices", "list", "-o", "json").json if item["job"] == "serve"]
    assert [(item["topology"], item["state"]) for item in slices] == [("2x2x2", "ACTIVE")] * 2


def test_a_kind_that_is_not_installed_exits_3(cluster):
    result = cluster.run("submit", "-f", "-", stdin=to_yaml(ray_job()))
    assert result.code == 3
    assert "KubeRay" in result.err
