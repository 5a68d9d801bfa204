import pytest

from tests.harness.background import eventually
from tests.setup.scenery import SLICE_CONTROLLER, add_policy, change, findings, get, start_job
from tpuctl.cluster.slices import Slice
from tpuctl.kube import resources

SANDBOX_OPTIONS = {"sub_blocks": 1}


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
    change(add_policy(small_sandbox), "setup")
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
    cluster.fault("google-recover")
    cluster.fault("kube-errors", status=401)
    assert findings(cluster) == (4, {"kubernetes": "unknown"})
    cluster.fault("kube-recover")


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
