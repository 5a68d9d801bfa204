import pytest

from tests.cloud.tap import CLUSTER_PATH, ask, tapped
from tests.harness.background import eventually
from tests.setup.scenery import SLICE_CONTROLLER, change, findings, get, having, start_job, troubles
from tpuctl.cluster.slices import Slice
from tpuctl.kube import resources
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE
from tpuctl.tpu import labels

SANDBOX_OPTIONS = {"sub_blocks": 2}


def with_static_pool(cluster):
    """Adds to Google's replies an old, broken pool of fixed topology, which the sandbox cannot make."""
    block = f"{RESERVATION}-block-0001"
    target = f"{RESERVATION}/reservationBlocks/{block}/reservationSubBlocks/{block}-subblock-0002"
    static = {
        "name": "static",
        "status": "ERROR",
        "version": "1.34.1-gke.1",
        "initialNodeCount": 16,
        "locations": [ZONE],
        "upgradeSettings": {"maxSurge": 1},
        "placementPolicy": {"policyName": "fixed"},
        "config": {"machineType": "tpu7x-standard-4t", "reservationAffinity": {"values": [target]}},
    }

    def answer(call):
        if call.path.endswith("/resourcePolicies/fixed"):
            return 200, {"name": "fixed", "workloadPolicy": {"acceleratorTopology": "4x4x4"}}
        if call.method == "GET" and call.path in (CLUSTER_PATH, f"{CLUSTER_PATH}/nodePools"):
            reply = ask(cluster, "GET", call.path)
            return 200, reply | {"nodePools": [*reply["nodePools"], static]}
        return None

    return tapped(cluster, answer)


@pytest.fixture(scope="module")
def cluster(small_sandbox):
    code, bare = findings(small_sandbox)
    missing = (
        "gke-slice-controller",
        "pools",
        "slice-api",
        "queue",
        "kueue-health",
        "jobset-health",
        "slice-controller-health",
    )
    assert (code, bare) == (1, dict.fromkeys(missing, "error") | {"lws-health": "warning"})
    with with_static_pool(small_sandbox) as tap:
        change(small_sandbox, "setup", "--count=1", env=tap.env)
    return small_sandbox


def test_what_cannot_be_read_is_unknown_and_the_rest_is_checked(cluster):
    cluster.fault("kube-errors", status=403, path="deployments")
    cluster.fault("deny-permission", name="compute.reservations.list")
    code, found = findings(cluster)
    cluster.fault("kube-recover")
    assert (code, found.pop("google-permissions"), set(found.values())) == (0, "warning", {"unknown"})
    assert {"controller-health", "kueue-config", "reservation-mode"} <= found.keys() and "queue" not in found
    cluster.fault("deny-permission", name="container.clusters.get")
    assert findings(cluster) == (0, {"google": "unknown"})
    # Without a context the cluster's address must come from GKE, which is not asked a second time.
    named = (f"--project={PROJECT}", f"--location={LOCATION}", f"--cluster={CLUSTER}")
    unplaced = cluster.run("doctor", "-v", *named, env={"KUBECONFIG": "absent"})
    assert (unplaced.code, unplaced.err.count(f"GET {CLUSTER_PATH} ->")) == (4, 1)
    cluster.fault("google-recover")
    cluster.fault("kube-errors", status=401)
    refused = cluster.run("doctor", "-o", "json", "-v")
    assert (refused.code, troubles(refused)) == (4, {"kubernetes": "unknown"})
    # A server that takes no read is sent no write, for which a silent one would be given a minute.
    assert "accessreviews" not in refused.err
    cluster.fault("kube-recover")


def test_a_static_pool_is_neither_judged_nor_counted_nor_replaced(cluster):
    marks = {labels.ACCELERATOR: labels.TPU7X, labels.NODE_POOL: "static"}
    cluster.kube.create(resources.NODE.manifest("static-0", labels=marks))
    with with_static_pool(cluster) as tap:
        assert findings(cluster, env=tap.env) == (0, {"policy-mode": "info"})
        flags = ("--recreate", "--include-foreign", "--dry-run")
        planned = change(cluster, "pools", "create", *flags, env=tap.env)
        [skipped] = having(planned, "skipped", "created", "failed")
        assert planned[skipped]["detail"] == "block-0001-subblock-0002: in use by static pool static"
    cluster.kube.delete(resources.NODE, "static-0")
    # Its old version did not cost the queue its sub-slices.
    assert len(get(cluster, resources.TOPOLOGY, "slice-topology")["spec"]["levels"]) == 7


def test_every_fault_is_found_in_one_run(cluster):
    cluster.fault("fail-slice-creation")
    start_job(cluster, "train", "4x4x4")
    eventually(lambda: any(item.failed for item in cluster.kube.list(resources.SLICE, into=Slice)))
    cluster.fault(
        "gke-cluster", channel="STABLE", image_type="UBUNTU_CONTAINERD", version="1.35.2-gke.1842000"
    )
    cluster.fault("reservation", all_capacity="false")
    cluster.fault("pending-maintenance", ends="2026-09-20T00:00:00Z")
    cluster.fault("crash-controller", name="slice-controller")
    eventually(lambda: not get(cluster, *SLICE_CONTROLLER)["status"].get("availableReplicas"))
    marks = {"cloud.google.com/default-compute-class": "spot"}
    cluster.kube.create(resources.NAMESPACE.manifest("vision", labels=marks))
    code, found = findings(cluster, "-n", "vision")
    errors = {
        *("reservation-mode", "node-image", "slice-controller-health", "slice-controller-webhook"),
        *("local-queue", "namespace-default-class", "stuck-slices"),
    }
    assert (code, {rule for rule in found if found[rule] == "error"}) == (1, errors)
    assert found.keys() - errors >= {"release-channel", "gke-version", "maintenance"}


def test_without_a_cluster_it_says_so(tpuctl):
    result = tpuctl("doctor")
    assert (result.code in (2, 4), result.out, "Unexpected" in result.err) == (True, "", False)
