"""Our requests beside the ones that real gcloud was recorded sending, and real gcloud on the sandbox."""

import json
from pathlib import Path

import pytest

from tests.cloud.tap import strangers_pool, tapped, tpu_pools
from tpuctl.cloud import clusters, reservations
from tpuctl.cloud.client import Google
from tpuctl.cloud.policies import PolicySpec, delete_policy
from tpuctl.cloud.pools import NodeOptions, PoolSpec, Target
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE
from tpuctl.settings import ClusterRef, Settings

SANDBOX_OPTIONS = {"sub_blocks": 2}
REF = ClusterRef(PROJECT, LOCATION, CLUSTER)
BLOCK = f"{RESERVATION}-block-0001"
ACCOUNT = f"nodes@{PROJECT}.iam.gserviceaccount.com"

DIFFERENCES = {
    "nodePool.upgradeSettings.maxSurge": "a full sub-block has no host to surge onto; zero is left out",
    "nodePool.upgradeSettings.maxUnavailable": "Google recommends upgrading all 16 nodes together",
    "nodePool.config.resourceLabels.tpuctl-managed": "marks the pool as ours",
    "description": "marks the policy as ours, since a policy takes no labels",
}
POOL_DIFFERENCES = {path for path in DIFFERENCES if path.startswith("nodePool")}


def _recordings():
    text = (Path(__file__).parents[1] / "recordings" / "gcloud-requests.json").read_text()
    for theirs, here in (
        ("demo-project", PROJECT),
        ("clusters/demo", f"clusters/{CLUSTER}"),
        ("reservations/res/", f"reservations/{RESERVATION}/"),
        ("res-block-", f"{RESERVATION}-block-"),
    ):
        text = text.replace(theirs, here)
    return json.loads(text)


def recorded(*words, note=None, name=None):
    """The write of the first recording with these words and this note."""
    run = next(
        run for run in _recordings() if set(words) <= set(run["argv"]) and note in (None, run.get("note"))
    )
    write = next(request for request in run["requests"] if request["method"] != "GET")
    return json.loads(json.dumps(write).replace("pool-1", name or "pool-1"))


def flat(value, path=""):
    if not isinstance(value, dict):
        return {path: value} if path else {}
    return {k: v for key, inner in value.items() for k, v in flat(inner, f"{path}.{key}".lstrip(".")).items()}


def differences(ours, theirs):
    """The fields that differ. In these APIs an absent field and a false or zero one are the same."""
    ours, theirs = flat(ours), flat(theirs)
    return {path for path in ours | theirs if (ours.get(path) or None) != (theirs.get(path) or None)}


def assert_same(call, write, expected=frozenset()):
    assert (call.method, call.path) == (write["method"], write["path"])
    assert differences(call.body, write["body"]) == expected


@pytest.fixture
def wire(box, monkeypatch):
    with tapped(box) as tap:
        for name, value in (tap.env | {"CLOUDSDK_AUTH_ACCESS_TOKEN": "any"}).items():
            monkeypatch.setenv(name, value)
        tap.google = Google(Settings())
        yield tap


def test_pools_and_their_policy(box, wire):
    options = ("--yes", "--policy", "wp", "-o", "json")
    profiled = wire.env | {"PYTHONPROFILEIMPORTTIME": 1}
    made = box.run("pools", "create", "--sub-block", "1", *options, env=profiled, check=True)
    assert ("container_v1" in made.err, "compute_v1" in made.err) == (True, False)
    name = made.json[1]["name"]
    policy, pool = wire.writes
    assert_same(policy, recorded("workload-policy"), {"description"})
    assert_same(pool, recorded(note="sub-block target", name=name), POOL_DIFFERENCES)
    assert pool.body["nodePool"]["upgradeSettings"] == {"maxUnavailable": 16}

    box.run("pools", "delete", name, "--yes", env=wire.env, check=True)
    assert_same(wire.writes[-1], recorded("node-pools", "delete", name=name))
    delete_policy(wire.google, PROJECT, LOCATION, "wp")
    assert_same(wire.writes[-1], recorded("resource-policies", "delete"))


def test_the_policy_is_a_message_of_googles_library():
    from google.cloud.compute_v1 import ResourcePolicy, ResourcePolicyWorkloadPolicy

    body = PolicySpec(PROJECT, LOCATION, "wp", "4x4x4", "PROVISION_ONLY").body()
    workload = ResourcePolicy.from_json(json.dumps(body)).workload_policy  # raises on an unknown field
    assert workload.type_ in ResourcePolicyWorkloadPolicy.Type.__members__
    assert (
        workload.accelerator_topology_mode in ResourcePolicyWorkloadPolicy.AcceleratorTopologyMode.__members__
    )


def spec(target, **nodes):
    return PoolSpec("pool-1", ZONE, "wp", target, NodeOptions(**nodes))


def test_other_targets_and_node_options():
    whole = Target(PROJECT, RESERVATION, BLOCK, f"{BLOCK}-subblock-0001")
    for note, target in (
        ("block target", whole._replace(sub_block="")),
        ("shared reservation owned by another project", whole._replace(project="owner-project")),
    ):
        assert differences(spec(target).body(REF), recorded(note=note)["body"]) == POOL_DIFFERENCES

    # The recordings use further flags, so only the fields of ours are compared.
    ours = spec(whole, service_account=ACCOUNT, node_labels={"team": "a"}, labels={"owner": "b"}).body(REF)
    unoffered = {
        "nodePool.config.imageType",
        "nodePool.management.autoRepair",
        "nodePool.management.autoUpgrade",
    }
    assert differences(ours, recorded(note="optional flags")["body"]) == POOL_DIFFERENCES | unoffered
    ours = flat(spec(whole, disk_type="hyperdisk-balanced", disk_size_gb=200, max_pods_per_node=32).body(REF))
    theirs = flat(recorded(note="more optional flags")["body"])
    for path in ("config.diskType", "config.diskSizeGb", "maxPodsConstraint.maxPodsPerNode"):
        assert ours[f"nodePool.{path}"] == theirs[f"nodePool.{path}"]


def test_cluster_updates(box, wire):
    for change, enabled, flag in (
        (clusters.set_slice_controller, True, "--enable-slice-controller"),
        (clusters.set_slice_controller, False, "--no-enable-slice-controller"),
        (clusters.set_default_compute_class, True, "--enable-default-compute-class"),
        (clusters.set_default_compute_class, False, "--no-enable-default-compute-class"),
    ):
        change(wire.google, REF, enabled)
        assert_same(wire.writes[-1], recorded(flag))
        # Switching off still has to name the switch.
        assert len(next(iter(wire.writes[-1].body["update"].values()))) == 1
    box.fault("gke-cluster", auto_provisioning="true")
    clusters.set_default_compute_class(wire.google, REF, True)
    assert_same(wire.writes[-1], recorded(note="cluster already has auto-provisioning settings"))


def test_maintenance(box, wire):
    [reservation] = reservations.list_reservations(wire.google, PROJECT)
    box.fault("pending-maintenance")
    reservations.start_block_maintenance(wire.google, reservation, BLOCK, "UNUSED_CAPACITY")
    assert_same(wire.writes[-1], recorded("blocks", "--scope=unused"))

    strangers_pool(box, "any", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    box.fault("pending-maintenance")
    node = box.request("GET", "/api/v1/nodes").json()["items"][-1]["metadata"]["name"]
    start = ("reservations", "maintenance", "--start", "--yes")
    box.run(*start, "--node", node, env=wire.env, check=True)
    write = recorded("instances", "perform-maintenance")
    assert_same(wire.writes[-1], write | {"path": write["path"].replace("gke-tpu-1234abcd-x1y2", node)})
    box.run(*start, "--sub-block", "1", env=wire.env, check=True)
    assert_same(wire.writes[-1], recorded("sub-blocks", "perform-maintenance"))


def test_real_gcloud_sends_for_our_commands_what_we_send_ourselves(box, wire, tool):
    def gcloud(argv, *more):
        return box.program(tool("gcloud"), *argv[1:], *more, "--quiet", env=wire.env, check=True)

    gcloud(PolicySpec(PROJECT, LOCATION, "exported", "4x4x4", "PROVISION_ONLY").argv())
    nodes = NodeOptions(ACCOUNT, "hyperdisk-balanced", 200, 32, {"example.com/team": "a"}, {"owner": "b"})
    pool = PoolSpec("pool-1", ZONE, "exported", Target(PROJECT, RESERVATION, BLOCK), nodes)
    gcloud(pool.argv(REF), "--async")
    assert differences(pool.body(REF), wire.writes[-1].body) == set()
    assert list(tpu_pools(box)) == ["pool-1"]
