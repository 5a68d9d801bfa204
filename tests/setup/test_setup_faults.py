import json
import re

from tests.setup.scenery import KUEUE, KUEUE_CONFIG, change, findings, get, having, pools, troubles, written
from tpuctl.provision.installation.restarts import is_unconfirmed


def assert_complete(sandbox, count):
    rows = pools(sandbox)
    assert len({row["sub_block"] for row in rows}) == count
    assert [(row["status"], row["nodes"]) for row in rows] == [("RUNNING", 16)] * count
    assert written(change(sandbox, "setup")) == set()


def kill_after(sandbox, request, *flags):
    with sandbox.popen("setup", "--yes", "-v", *flags) as process:
        assert any(re.match(request, line) for line in process.stderr)
        process.kill()


def test_a_rerun_finishes_what_a_killed_run_began(sandbox_factory):
    sandbox = sandbox_factory(sub_blocks=2, pool_seconds=1)
    kill_after(sandbox, r"PATCH \S+/deployments/kueue", "--no-slice-reuse")
    kill_after(sandbox, r"POST \S+/nodePools", "--no-slice-reuse")
    change(sandbox, "setup", "--no-slice-reuse")
    kill_after(sandbox, r"PUT \S+/configmaps/kueue-manager-config", "--slice-reuse")
    change(sandbox, "setup", "--slice-reuse")
    notes = get(sandbox, *KUEUE)["spec"]["template"]["metadata"]["annotations"]
    assert "tpuctl.dev/config-version" in notes
    assert not is_unconfirmed(get(sandbox, *KUEUE_CONFIG))
    assert_complete(sandbox, 2)


def test_two_runs_at_once_on_a_flaky_day_then_a_stock_out(sandbox_factory):
    sandbox = sandbox_factory(sub_blocks=3)
    sandbox.fault("google-flaky", percent=20)
    sandbox.fault("lose-create-reply")
    sandbox.fault("kube-errors", count=4, method="PATCH")
    runs = [sandbox.popen("setup", "--yes", "--count=2") for _ in range(2)]
    logs = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], logs
    sandbox.fault("google-recover")
    assert_complete(sandbox, 2)

    sandbox.fault("stock-out", sub_block=3)
    changes = change(sandbox, "setup", "--reset-pool-options", code=1)
    [failed] = having(changes, "failed")
    assert "STOCKOUT" in changes[failed]["detail"]
    doctor = sandbox.run("doctor", "-o", "json")
    assert (doctor.code, troubles(doctor)) == (1, {"pools": "error"})
    assert doctor.json[-1]["fix"] == "Run `tpuctl setup`."
    assert written(change(sandbox, "setup")) == {failed}
    assert_complete(sandbox, 3)


def test_a_failed_check_changes_nothing_and_another_context_is_never_asked(
    small_sandbox, small_server, tmp_path
):
    other = small_server()
    project, location, cluster = small_sandbox.context.split("_")[1:]
    config = tmp_path / "kubeconfig"
    text = json.dumps(json.loads(other.kubeconfig.read_text()))
    config.write_text(text.replace('"small"', f'"gke_{project}_{location}_other"'))
    place = {"env": {"KUBECONFIG": config}}

    small_sandbox.fault("gke-cluster", version="1.34.1-gke.1", pod_range="10.0.0.0/20")
    refusal = small_sandbox.run("setup", "--yes", "--cluster", cluster, **place)
    assert (refusal.code, re.findall(r"\[([-a-z]+)\]", refusal.err)) == (1, ["gke-version", "pod-addresses"])
    small_sandbox.fault("google-recover")

    assert (
        having(change(small_sandbox, "setup", "--no-pools", "--cluster", cluster, **place), "unchanged")
        == set()
    )
    assert findings(small_sandbox, "--cluster", cluster, **place) == (1, {"pools": "error"})
    assert written(change(small_sandbox, "cleanup", "--all", "--cluster", cluster, **place))
    assert other.requests == []
