from tests.cloud.tap import tpu_pools
from tests.setup.scenery import findings, kueue_config, names, pools, writes_in
from tpuctl.kube import resources

SCRIPT = """
tpuctl setup --yes
tpuctl setup --yes -v -o json 2>second.log >second.json
tpuctl submit --topology 4x8x8 --wait
tpuctl slices list
"""


def test_from_a_reservation_to_a_job_and_back(sandbox, tmp_path):
    result = sandbox.program("bash", "-ec", SCRIPT, cwd=tmp_path, check=True)
    # Whether a real slice controller keeps the Slice for reuse is up to its build.
    keeps_slice = sandbox.backend != "controllers"
    assert "s-4x8x8-" in result.out or not keeps_slice
    second = (tmp_path / "second.json").read_text()
    assert second.count('"action"') == second.count('"action": "unchanged"') > 50
    assert writes_in((tmp_path / "second.log").read_text()) == []
    assert [(pool["status"], pool["nodes"]) for pool in pools(sandbox)] == [("RUNNING", 16)] * 4
    config = kueue_config(sandbox)
    assert config["featureGates"] == {"TASRespectNodeAffinityPreferred": True}
    assert config["integrations"]["labelKeysToCopy"] == ["kueue.gke.io/tpu-enforce-slice-deletion"]
    assert findings(sandbox) == (0, {})

    cleanup = sandbox.run("cleanup", "--yes", "-v", check=True)
    kinds = [request.split("/")[-2] for request in writes_in(cleanup.err)]
    slices = ["slices"] * (keeps_slice or "slices" in kinds)
    assert kinds == ["jobsets", *slices, *["nodePools"] * 4]
    assert (tpu_pools(sandbox), names(sandbox, resources.SLICE)) == ({}, set())
    assert names(sandbox, resources.CLUSTER_QUEUE) == {"cq"}
