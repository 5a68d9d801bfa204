"""One cluster of four cubes, emptied step by step."""

import os
import pty
import signal
import threading
from contextlib import suppress

import pytest

from tests.cloud.tap import strangers_pool, tapped, tpu_pools
from tests.harness.background import eventually
from tests.setup.scenery import (
    await_running,
    change,
    findings,
    having,
    names,
    start_job,
    writes_in,
)
from tpuctl.cluster.nodes import read_fleet
from tpuctl.kube import resources
from tpuctl.sandbox.options import RESERVATION
from tpuctl.tpu.topology import CUBE


@pytest.fixture(scope="module")
def cluster(small_sandbox):
    """Ours: `mine` and `borrowed` (on the foreign pool). Not ours: `theirs`, `waiting` and Slice `manual`."""
    sandbox = small_sandbox
    change(sandbox, "setup", "--count=3")
    for name in ("mine", "theirs"):
        start_job(sandbox, name, "4x4x4", by_hand=name == "theirs")
        await_running(sandbox, name)
    cubes = read_fleet(sandbox.kube).partitions(CUBE).values()
    taken = {item["spec"]["partitionIds"][0] for item in sandbox.kube.list(resources.SLICE, into=dict)}
    [free] = [cube for cube in cubes if cube.id not in taken]
    spec = {"type": "tpu7x", "topology": "4x4x4", "partitionIds": [free.id]}
    sandbox.kube.create(resources.SLICE.manifest("manual", spec=spec))
    for host in free.hosts[:1]:  # Kueue cannot see a hand-made Slice
        sandbox.kube.patch(resources.NODE, host.name, None, {"spec": {"unschedulable": True}})
    strangers_pool(sandbox, "theirs", f"{RESERVATION}/reservationBlocks/{RESERVATION}-block-0001")
    eventually(lambda: len(read_fleet(sandbox.kube).hosts) == 64)
    start_job(sandbox, "borrowed", "4x4x4")
    await_running(sandbox, "borrowed")
    start_job(sandbox, "waiting", "4x4x4", by_hand=True)
    return sandbox


def test_nothing_is_deleted_without_consent_or_on_an_unknown(cluster):
    unasked = cluster.run("cleanup", "-v")
    assert (unasked.code, writes_in(unasked.err)) == (2, [])
    assert "This ends JobSet default/mine.\n" in unasked.err
    assert cluster.run("cleanup", "--yes", "-n", "default").code == 2
    for hidden in ("jobsets", "slices", "pods"):
        cluster.fault("kube-errors", status=403, path=hidden)
        blind = cluster.run("cleanup", "--yes", "-v")
        cluster.fault("kube-recover")
        assert (blind.code, writes_in(blind.err)) == (4, [])


def cordoned(sandbox):
    return {name for name, host in read_fleet(sandbox.kube).hosts.items() if host.cordoned}


def test_other_peoples_work_keeps_its_pools(cluster):
    changes = change(cluster, "cleanup", "--all", code=1)
    assert sorted(kind for kind, _ in having(changes, "deleted")) == [
        "JobSet",
        "NodePool",
        "Slice",
    ]
    kept = sorted(changes[key]["detail"] for key in having(changes, "failed"))
    assert kept == ["kept for JobSet default/theirs", "kept for Slice manual"]
    assert names(cluster, resources.JOBSET) == {"theirs", "borrowed", "waiting"}
    assert len(tpu_pools(cluster)) == 3


def test_a_slice_made_while_the_plan_waits_for_consent_is_not_part_of_it(cluster):
    terminal, side = pty.openpty()
    with cluster.popen("cleanup", "--end-foreign-work", "-o", "json", stdin=side, stderr=side) as process:
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(terminal, 65536)
        manual = cluster.kube.get(resources.SLICE, "manual", into=dict)
        cluster.kube.delete(resources.SLICE, "manual")
        eventually(lambda: "manual" not in names(cluster, resources.SLICE))
        cluster.kube.create(resources.SLICE.manifest("manual", spec=manual["spec"]))
        os.write(terminal, b"y\n")
        os.close(side)
        with suppress(OSError):  # reading ends with an error once the process has closed its side
            while os.read(terminal, 65536):
                pass
        assert process.wait() == 1
    os.close(terminal)
    assert ("manual" in names(cluster, resources.SLICE), len(tpu_pools(cluster))) == (True, 2)


def test_cordons_outlive_ctrl_c_during_a_deletion_and_a_rerun_lifts_only_its_own(cluster):
    by_hand, asked = cordoned(cluster), threading.Event()

    def busy(call):
        if call.method == "DELETE":
            asked.set()
            return 400, {"error": {"message": "Cluster is running incompatible operation x"}}
        return None

    with (
        tapped(cluster, busy) as tap,
        cluster.popen("cleanup", "--yes", "--end-foreign-work", env=tap.env) as run,
    ):
        assert asked.wait(120)
        run.send_signal(signal.SIGINT)
        run.communicate()
    assert (run.returncode, len(by_hand), len(cordoned(cluster))) == (130, 1, 16)
    assert findings(cluster)[1]["cordons"] == "warning"

    [cube] = [cube for cube in read_fleet(cluster.kube).partitions(CUBE).values() if cube.hosts[0].cordoned]
    spec = {"type": "tpu7x", "topology": "4x4x4", "partitionIds": [cube.id]}
    cluster.kube.create(resources.SLICE.manifest("manual", spec=spec))
    assert having(change(cluster, "cleanup", code=1), "deleted") == {("Cordon", cube.pool)}
    assert cordoned(cluster) == by_hand


def test_ending_foreign_work_still_leaves_foreign_pools_and_their_jobs(cluster):
    change(cluster, "cleanup", "--end-foreign-work")
    assert list(tpu_pools(cluster)) == ["theirs"]
    states = {job["name"]: job["state"] for job in cluster.run("jobs", "list", "-o", "json").json}
    assert states == {"borrowed": "running", "waiting": "queued"}


def test_everything_goes_in_the_safe_order_once_nothing_relies_on_it(cluster):
    cluster.run("jobs", "delete", "waiting", "borrowed", "--yes", check=True)
    eventually(lambda: not names(cluster, resources.WORKLOAD))
    result = cluster.run("cleanup", "--all", "--yes", "-v", check=True)
    requests = writes_in(result.err)
    assert requests[0].endswith("/slice-controller-mutating-webhook-configuration")
    order = list(dict.fromkeys(request.split("/")[-2] for request in requests))
    assert order[1:6] == ["localqueues", "clusterqueues", "resourceflavors", "admissionchecks", "topologies"]
    assert order.index("validatingwebhookconfigurations") < order.index("deployments")
    assert not {name for name in names(cluster, resources.NAMESPACE) if name.endswith("-system")} - {
        "kube-system"
    }
    assert not [name for name in names(cluster, resources.CRD) if name.endswith("x-k8s.io")]
