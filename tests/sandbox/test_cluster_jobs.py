"""Jobs of every kind on the sandbox's hardware, with Slice reuse on, as setup leaves it."""

import pytest

from tests.harness.background import eventually
from tests.sandbox.bench import QUEUED, REUSE_FLAGS, bare_bench, conditions, job_spec, jobset, template
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.kube.resources import (
    CLUSTER_QUEUE,
    JOB,
    JOBSET,
    LOCAL_QUEUE,
    LWS,
    NODE,
    POD,
    RAY_JOB,
    SLICE,
    WORKLOAD,
)
from tpuctl.tpu import labels


@pytest.fixture(scope="module", params=["small", "real"])
def two_cubes(request, lab, tool):
    if request.param == "real":
        tool("kube-apiserver")
    with bare_bench(lab, request.param) as bench:
        bench.add_cubes(2)
        bench.install(REUSE_FLAGS)
        bench.add_queues()
        yield bench


@pytest.fixture
def bench(two_cubes):
    yield two_cubes
    two_cubes.fault("repair")
    two_cubes.clear_jobs()


def hand_made(name, node, shape="4x4x4", **fields):
    spec = {
        "type": "tpu7x",
        "topology": shape,
        "partitionIds": [node["metadata"]["labels"][labels.partition_id(shape)]],
    }
    return SLICE.manifest(name, spec=spec, **fields)


def log(bench, pod, query=""):
    path = f"{POD.path(pod['metadata']['name'], 'default', 'log')}?{query}"
    return bench.server.request("GET", path).data.decode().splitlines()


def test_an_idle_slice_is_reused_and_one_in_the_way_is_deleted(bench):
    counts = bench.cluster.slice_check.metrics.counts
    before = counts.copy()
    bench.apply(jobset("first", "4x4x8", seconds=0))
    idle = bench.wait(
        SLICE, eventually(lambda: bench.list(SLICE))[0]["metadata"]["name"], KueueAcInUse="False"
    )
    assert idle["metadata"]["name"].startswith("s-4x4x8-")
    # The status and the metadata are written one after the other.
    eventually(lambda: labels.OWNER_WORKLOAD not in bench.list(SLICE)[0]["metadata"]["annotations"])

    bench.apply(jobset("second", "4x4x8", seconds="inf"))
    workload = bench.wait(WORKLOAD, "second", Admitted="True")
    [reused] = bench.list(SLICE)
    assert reused["metadata"]["uid"] == idle["metadata"]["uid"]
    assert reused["metadata"]["labels"][labels.USED_BY_WORKLOAD] == workload["metadata"]["name"]
    bench.clear_jobs(slices=False)

    bench.apply(jobset("third", "2x2x2", seconds=0))
    bench.wait(JOBSET, "third", Completed="True")
    assert [each["spec"]["topology"] for each in bench.list(SLICE)] == ["2x2x2"]
    assert len(bench.list(NODE, labels=labels.ACTIVE_SLICE)) == 2
    gained = counts - before
    assert [
        gained[key] for key in (("slices_created", "true"), ("slices_reused", ""), ("slices_conflict", ""))
    ] == [2, 1, 1]


def test_a_job_moves_off_a_failed_host_but_stays_on_a_degraded_cube(bench):
    bench.apply(jobset("train", "4x4x4", seconds="inf"))
    eventually(lambda: len(bench.pods("Running")) == 16)
    before = {pod["spec"]["nodeName"] for pod in bench.pods()}
    [first] = bench.list(SLICE)
    bench.fault("degrade-cube")
    degraded = bench.wait(SLICE, first["metadata"]["name"], Ready="ACTIVE_DEGRADED")
    assert labels.STATE_CHANGED_AT in degraded["metadata"]["annotations"]

    assert bench.fault("fail-host", job="train").split()[1] in before
    bench.wait(WORKLOAD, "train", Evicted="Previously: Evicted due to AdmissionCheck", Admitted="True")
    eventually(lambda: len(bench.pods("Running")) == 16)
    assert not before & {pod["spec"]["nodeName"] for pod in bench.pods()}
    assert first["metadata"]["uid"] not in [each["metadata"]["uid"] for each in bench.list(SLICE)]
    assert bench.cluster.pool_has_slices("pool-0") != bench.cluster.pool_has_slices("pool-1")


def test_hand_made_slices_pass_preflight_and_may_not_overlap(bench):
    node = bench.list(NODE, labels=labels.ACCELERATOR)[0]
    bench.apply(hand_made("whole", node))
    bench.wait(SLICE, "whole", Ready="ACTIVE", NodeLabeled="True")
    assert len(bench.list(NODE, labels=f"{labels.ACTIVE_SLICE}=whole,{labels.ACTIVE_TOPOLOGY}=4x4x4")) == 16

    nowhere = SLICE.manifest("nowhere", spec={"type": "tpu7x", "topology": "4x4x4", "partitionIds": ["x"]})
    bench.apply(hand_made("part", node, "2x2x2", annotations={labels.RETRY_ON_FAILURE: "true"}), nowhere)
    bench.wait(SLICE, "nowhere", Ready="PreflightError: MIG info not found for partition ID x")
    bench.wait(SLICE, "part", Ready="external slice ID whole-")
    bench.kube.delete(SLICE, "whole")
    bench.wait(SLICE, "part", Ready="ACTIVE")
    bench.fault("fail-cube", node=node["metadata"]["name"])
    bench.wait(SLICE, "part", Ready="FAILED")


def test_failure_policies_restart_on_a_listed_code_and_fail_on_any_other(bench):
    pod_rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}
    policy = {
        "maxRestarts": 3,
        "rules": [{"action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}],
    }
    spec = {"failurePolicy": policy, "coordinator": {"replicatedJob": "worker"}}
    job = {"podFailurePolicy": {"rules": [pod_rule]}}
    bench.apply(jobset("train", "2x2x2", spec=spec, job=job, seconds=0, exit="42,7", worker=1))
    failed = bench.wait(JOBSET, "train", Failed="FailJobSetFailurePolicyAction")
    assert failed["status"]["restarts"] == 1
    bench.wait(JOB, "train-worker-0", Failed="failed with exit code 7 matching FailJob rule at index 0")
    [pod] = bench.pods()
    assert pod["metadata"]["labels"][labels.COMPLETION_INDEX] == "1"
    assert pod["metadata"]["labels"][labels.JOBSET_COORDINATOR] == "train-worker-0-0.train"

    bench.apply(jobset("brief", "2x2x1", spec={"failurePolicy": {"maxRestarts": 1}}, seconds=0, exit=1))
    bench.wait(JOBSET, "brief", Failed="ReachedMaxRestarts")
    bench.patch(JOBSET, "brief", {"spec": {"ttlSecondsAfterFinished": 0}})
    eventually(lambda: not bench.get(JOBSET, "brief") and not bench.workloads("brief"))


def test_a_deleted_pod_counts_as_a_failure(bench):
    bench.apply(jobset("train", "2x2x2", seconds="inf"))
    [victim, *_] = eventually(lambda: bench.pods("Running"))
    bench.kube.delete(POD, victim["metadata"]["name"], "default")
    bench.wait(JOBSET, "train", Failed="FailedJobs")
    eventually(lambda: not bench.pods())


def test_a_plain_job_can_be_deactivated_and_resumed(bench):
    bench.apply(JOB.manifest("plain", "default", labels=QUEUED, spec=job_spec("2x2x2", seconds="inf")))
    eventually(lambda: len(bench.pods("Running")) == 2)
    name = bench.workloads("plain")[0]["metadata"]["name"]
    bench.patch(WORKLOAD, name, {"spec": {"active": False}})
    bench.wait(WORKLOAD, name, Evicted="Deactivated", QuotaReserved="False")
    assert not bench.pods()
    bench.patch(WORKLOAD, name, {"spec": {"active": True}})
    bench.wait(WORKLOAD, name, Requeued="Reactivated", Admitted="True")
    eventually(lambda: len(bench.pods("Running")) == 2)

    bench.fault("reject-check")
    rejected = bench.wait(WORKLOAD, name, Evicted="DeactivatedDueToAdmissionCheck", QuotaReserved="False")
    assert rejected["spec"]["active"] is False


def test_each_leader_worker_group_gets_a_workload_and_a_slice(bench):
    group = {"size": 2, "leaderTemplate": template("2x2x2"), "workerTemplate": template("2x2x2")}
    bench.apply(
        LWS.manifest("serve", "default", labels=QUEUED, spec={"replicas": 3, "leaderWorkerTemplate": group})
    )
    assert bench.wait(LWS, "serve", Available="True")["status"]["readyReplicas"] == 3
    assert len(bench.workloads("serve")) == len(bench.list(SLICE)) == 3
    slice_of = {
        n["metadata"]["name"]: n["metadata"]["labels"].get(labels.ACTIVE_SLICE) for n in bench.list(NODE)
    }
    homes = {pod["metadata"]["name"]: slice_of[pod["spec"]["nodeName"]] for pod in bench.pods()}
    assert homes["serve-0"] == homes["serve-0-1"] != homes["serve-1"]
    bench.patch(LWS, "serve", {"spec": {"replicas": 1}})
    eventually(lambda: len(bench.workloads("serve")) == 1 and len(bench.pods()) == 2)


def test_a_ray_job_ends_with_its_head(bench):
    head = {"template": {"spec": {"containers": [{"name": "head", "image": "ray"}]}}}
    workers = [{"groupName": "tpu", "replicas": 1, "numOfHosts": 2, "template": template("2x2x2")}]
    spec = {"rayClusterSpec": {"headGroupSpec": head, "workerGroupSpecs": workers}}
    bench.apply(RAY_JOB.manifest("ray", "default", labels=QUEUED, spec=spec))
    bench.wait(WORKLOAD, "ray", Finished="Succeeded")
    assert bench.get(RAY_JOB, "ray")["status"]["jobStatus"] == "SUCCEEDED"
    assert [each["spec"]["topology"] for each in bench.list(SLICE)] == ["2x2x2"]


def test_quota_priority_and_stopping_a_queue(bench):
    flavor = {"name": "slice-rf", "resources": [{"name": "google.com/tpu", "nominalQuota": "8"}]}
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["google.com/tpu"], "flavors": [flavor]}],
    }
    bench.apply(
        CLUSTER_QUEUE.manifest("small", spec=spec),
        LOCAL_QUEUE.manifest("small", "default", spec={"clusterQueue": "small"}),
        resources.WORKLOAD_PRIORITY_CLASS.manifest("high", value=100),
    )
    queue = {labels.QUEUE_NAME: "small"}
    bench.apply(jobset("low", "2x2x2", labels=queue, seconds="inf"), jobset("big", "2x2x4", labels=queue))
    bench.wait(WORKLOAD, "big", QuotaReserved="request (16) > maximum capacity (8)")
    bench.wait(WORKLOAD, "low", Admitted="True")
    bench.apply(jobset("urgent", "2x2x1", labels=queue | {labels.PRIORITY_CLASS: "high"}, seconds="inf"))
    bench.wait(WORKLOAD, "urgent", Admitted="True")
    lacking = "insufficient unused quota for google.com/tpu in flavor slice-rf, 4 more needed"
    bench.wait(WORKLOAD, "low", Preempted="InClusterQueue", QuotaReserved=lacking)

    def usage():
        status = bench.get(CLUSTER_QUEUE, "small")["status"]
        return status["pendingWorkloads"], status["flavorsUsage"][0]["resources"][0]["total"]

    eventually(lambda: usage() == (2, "4"))
    bench.patch(CLUSTER_QUEUE, "small", {"spec": {"stopPolicy": "HoldAndDrain"}})
    bench.wait(WORKLOAD, "urgent", Evicted="ClusterQueueStopped", QuotaReserved="False")
    bench.wait(LOCAL_QUEUE, "small", Active="ClusterQueueIsInactive")
    bench.patch(CLUSTER_QUEUE, "small", {"spec": {"stopPolicy": "None"}})
    bench.wait(WORKLOAD, "urgent", Requeued="ClusterQueueRestarted", Admitted="True")


def test_logs_say_that_nothing_ran_and_honour_their_options(bench):
    bench.apply(jobset("train", "2x2x1", seconds=0.4, lines=3))
    [pod] = eventually(lambda: bench.pods("Running") or bench.pods("Succeeded"))
    followed = log(bench, pod, "follow=true")
    assert "No container ran" in followed[0]
    assert followed[1:] == [*(f"[sandbox] line {n}" for n in (1, 2, 3)), "[sandbox] exited with code 0"]
    [last] = log(bench, pod, "tailLines=1&timestamps=true")
    assert last.split(" ", 1)[1] == followed[-1]
    assert log(bench, pod, "sinceTime=2000-01-01T00:00:00Z") == followed
    assert log(bench, pod, "sinceTime=2200-01-01T00:00:00Z") == []
    assert "not found" in log(bench, pod, "previous=true")[0]


def test_containers_that_cannot_start_or_keep_failing(bench):
    restarting = template("2x2x1", seconds=0, exit="3,0")
    restarting["spec"]["restartPolicy"] = "OnFailure"
    bench.apply(jobset("again", "2x2x1", job={"template": restarting, "backoffLimit": 4}))
    bench.apply(jobset("typo", "2x2x1", image="does-not-exist:1"))
    [pod] = eventually(lambda: bench.pods("Succeeded"))
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 1
    assert log(bench, pod, "previous=true")[-1] == "[sandbox] exited with code 3"
    [stuck] = eventually(lambda: [p for p in bench.pods("Pending") if "containerStatuses" in p["status"]])
    assert stuck["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "ImagePullBackOff"


def test_node_faults_change_labels_and_repair_restores_them(bench):
    def snapshot():
        return [(node["metadata"]["labels"], node["spec"], conditions(node)) for node in bench.list(NODE)]

    healthy = snapshot()
    bench.fault("node-maintenance", pool="pool-1", after="0")
    assert len(bench.list(NODE, labels=f"{labels.MAINTENANCE_ACTIVE},{labels.NODE_POOL}=pool-1")) == 16
    bench.fault("fail-host", pool="pool-0")
    unhealthy = [
        len(bench.list(NODE, labels=f"{labels.partition_state(s)}=UNHEALTHY"))
        for s in ("4x4x4", "2x2x4", "2x2x1")
    ]
    assert unhealthy == [16, 4, 1]
    bench.fault("no-sub-slices")
    assert not bench.list(NODE, labels=labels.partition_id("2x2x2"))
    for arguments in ({"pool": "absent"}, {"colour": "red"}):
        with pytest.raises(UsageError):
            bench.fault("fail-cube", **arguments)
    bench.fault("repair")
    eventually(lambda: snapshot() == healthy)
