"""Causes that no recording shows. Each case changes a recording, and names the cause and words it expects."""

import copy

import pytest

from tests.jobs.scenes import CUBE_STATE, Scene, condition, event, exited, pod
from tpuctl.cluster.jobs import find_job
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.why import diagnose
from tpuctl.kube import resources
from tpuctl.tpu import labels

# Blocks of 13 and 8 usable cubes. `first` holds 12 and `second` 8; `train` wants 2.
BUSY = "stuck-capacity-busy"
ADMITTED = "life-3-admitted"
FORMING = "life-2-activating"
CASES = []


def case(recording, cause, *words):
    def register(change):
        CASES.append(pytest.param(recording, change, cause, words, id=change.__name__))

    return register


@case(BUSY, "unknown", "Kueue says: something new")
def room_that_kueue_does_not_use(s):
    s.end("second")
    s.kueue_says("something new")


@case(BUSY, "no-capacity", "first holds")
def kueue_text_is_not_needed(s):
    s.kueue_says("")


@case(BUSY, "quota", "has 20 of its 1,300 left", "first, second")
def quota_in_use(s):
    s.set_quota("1300")


@case(BUSY, "quota", "needs 128 chips", "never grants more than 64")
def quota_never_enough(s):
    s.set_quota(64)


@case(BUSY, "no-capacity")
def quota_that_can_be_borrowed(s):
    s.set_quota(64)
    s.queue["spec"]["cohortName"] = "all"


@case(BUSY, "quota", "never grants more than 96")
def borrowing_has_a_limit(s):
    s.set_quota(64, borrowingLimit="32")
    s.queue["spec"]["cohortName"] = "all"


@case(BUSY, "quota", "insufficient unused quota for cpu")
def quota_of_another_resource(s):
    s.kueue_says("couldn't assign flavors to pod set worker: insufficient unused quota for cpu in flavor f")


@case(BUSY, "never-fits")
def never_fitting_outranks_a_full_quota(s):
    s.set_quota("2k")
    s.ask("8x8x16")


@case(BUSY, "queue-inactive", "ClusterQueue cq is stopped")
def cluster_queue_stopped(s):
    s.queue["spec"]["stopPolicy"] = "Hold"


@case(BUSY, "queue-inactive", "LocalQueue lq is stopped")
def local_queue_stopped(s):
    s.one("LocalQueue")["spec"]["stopPolicy"] = "HoldAndDrain"


@case(BUSY, "queue-inactive", "missing AdmissionCheck")
def queue_lost_its_check(s):
    s.remove("AdmissionCheck")
    s.queue["status"]["conditions"] = [condition("Active", "NotFound", "missing AdmissionCheck", "False")]


@case(BUSY, "queue-missing", "ClusterQueue cq")
def cluster_queue_missing(s):
    s.remove("ClusterQueue")


@case(BUSY, "queue-inactive", "namespaceSelector")
def namespace_not_selected(s):
    s.queue["spec"]["namespaceSelector"] = {"matchLabels": {"team": "a"}}


@case(BUSY, "no-capacity")
def priority_class_deleted_after_the_workload_was_made(s):
    s.job["metadata"]["labels"][labels.PRIORITY_CLASS] = "gone"


@case("stuck-no-priority-class", "priority-class-missing", "PriorityClass urgent")
def pod_priority_class_missing(s):
    del s.job["metadata"]["labels"][labels.PRIORITY_CLASS]
    s.template["spec"]["priorityClassName"] = "urgent"


@case(BUSY, "no-capacity")
def resource_that_kueue_is_told_to_overlook(s):
    s.template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1"}


@case(BUSY, "no-capacity")
def flavor_supplies_the_toleration(s):
    s.one("ResourceFlavor")["spec"]["tolerations"] = s.template["spec"].pop("tolerations")


@case(BUSY, "never-fits", "quarantine", "repaired")
def one_tainted_cube_makes_the_block_too_small(s):
    s.ask("4x4x52")
    s.cube(1, 3)[0]["spec"]["taints"].append({"key": "quarantine", "effect": "NoSchedule"})


@case(BUSY, "taint", "quarantine")
def a_tainted_node_in_every_cube(s):
    for nodes in filter(None, (s.cube(block, number) for block in (1, 2) for number in range(1, 14))):
        nodes[0]["spec"]["taints"].append({"key": "quarantine", "effect": "NoSchedule"})


@case(BUSY, "never-fits", "is cordoned", "repaired")
def a_cordon_is_no_taint_to_tolerate(s):
    for node in s.all("Node"):
        node["spec"]["unschedulable"] = True
        node["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})


@case(BUSY, "taint", "spot")
def the_flavor_has_a_taint_of_its_own(s):
    s.kueue_says("couldn't assign flavors to pod set worker: untolerated taint {spot NoSchedule} in flavor f")


@case(BUSY, "never-fits", "no TPU7x nodes", "tpuctl setup")
def no_nodes(s):
    s.remove("Node")


@case(BUSY, "never-fits", "Choose fewer replicas")
def too_many_replicas_to_go_across_blocks(s):
    s.ask("4x4x4", 20)


@case(BUSY, "never-fits", f"select the node label {labels.ACTIVE_TOPOLOGY}", "--topology 4x4x8")
def the_selector_of_a_static_slice(s):
    s.end("second")
    s.template["spec"]["nodeSelector"][labels.ACTIVE_TOPOLOGY] = "4x4x8"


@case("stuck-cpu-not-in-queue", "queue-inactive", "cq is stopped", "requests cpu", "Drop the request")
def a_stopped_queue_does_not_hide_a_lasting_fault(s):
    s.queue["spec"]["stopPolicy"] = "Hold"


@case(ADMITTED, "slice-failed", "is being deleted under the job")
def someone_deletes_a_slice(s):
    s.one("Slice")["metadata"] |= {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["gke"]}


@case(ADMITTED, "none", "The job is being deleted")
def someone_deletes_the_job(s):
    s.job["metadata"] |= {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["foregroundDeletion"]}


@case(BUSY, "never-fits", "DEGRADED", "without --healthy-only")
def healthy_only_on_degraded_cubes(s):
    s.ask("4x4x52")
    s.require((CUBE_STATE, "In", ["HEALTHY"]))
    for node in s.cube(1, 3):
        node["metadata"]["labels"][CUBE_STATE] = "DEGRADED"


@case(BUSY, "no-capacity", "Slice manual", "does not end by itself")
def hand_made_slice_in_the_way(s):
    s.end("first", "second")
    s.ask("4x4x52")
    s.hand_made_slice("manual", s.cube(1, 1), "2x2x1")
    s.require((CUBE_STATE, "In", ["HEALTHY", "DEGRADED"]), (labels.ACTIVE_SLICE, "NotIn", ["manual"]))
    s.cube(1, 1)[0]["metadata"]["labels"][labels.ACTIVE_SLICE] = "manual"


@case(BUSY, "no-capacity", "2 x 8x8x8", "for each replica")
def slices_across_blocks(s):
    s.end("second")
    s.ask("8x8x8")
    s.add_group("8x8x8")


@case(BUSY, "never-fits", "Beside the job's other slices")
def groups_that_fit_only_one_at_a_time(s):
    s.ask("4x12x16")
    s.add_group("4x12x12")


@case("stuck-subslice-on-three-levels", "no-capacity", "partitions", "Slice manual")
def sub_slices_with_all_levels(s):
    s.one("Topology")["spec"]["levels"].insert(2, {"nodeLabel": labels.partition_id("2x2x2")})
    s.kueue_says("")
    s.ask("2x2x2", 13 * 8)
    s.hand_made_slice("manual", s.cube(1, 1), "2x2x1")


@case(BUSY, "no-capacity", "StrictFIFO", "older waits ahead")
def behind_the_head_of_a_strict_queue(s):
    s.end("second")
    s.queue["spec"]["queueingStrategy"] = "StrictFIFO"
    older = copy.deepcopy(s.workload)
    older["metadata"] |= {"name": "w", "uid": "w", "creationTimestamp": "2020-01-01T00:00:00Z"}
    older["metadata"]["ownerReferences"][0] |= {"name": "older", "uid": "older"}
    s.add(older)


@case(BUSY, "no-capacity", "preempted by second", "needs 2 cubes")
def preempted(s):
    text = (
        f"Preempted to accommodate a workload (UID: {s.one('Workload', 'jobset-second')['metadata']['uid']})"
    )
    s.kueue_says("", condition("Evicted", "Preempted", text))


@case(ADMITTED, "slice-failed", "RuntimeFailure", "1 FAILED")
def being_evicted_for_a_failed_slice(s):
    failure = condition("TPUSliceFailure", "RuntimeFailure", "1 FAILED")
    s.workload["status"]["conditions"] += [condition("Evicted", "AdmissionCheck"), failure]


@case(BUSY, "suspended", "jobs resume train")
def suspended(s):
    s.workload["spec"]["active"] = False


@case(FORMING, "slice-failed", "will not retry", "no such shape")
def rejected(s):
    s.workload["status"]["admissionChecks"][0] |= {"state": "Rejected", "message": "no such shape"}


@case(FORMING, "not-a-slice-job", labels.ACCELERATOR)
def no_accelerator_selector(s):
    del s.template["spec"]["nodeSelector"]


@case(BUSY, "not-a-slice-job", "it is on the JobSet")
def annotation_on_the_job(s):
    s.job["metadata"]["annotations"] = s.template["metadata"].pop("annotations")


@case(FORMING, "slice-failed", "hand-made Slice manual")
def forming_over_a_hand_made_sub_slice(s):
    cube = s.one("Slice")["spec"]["partitionIds"][0]
    s.hand_made_slice(
        "manual", [n for n in s.all("Node") if cube in n["metadata"]["labels"].values()], "2x2x1"
    )


def _refused_behind_a_leaving_slice(s, since):
    mine = s.one("Slice")
    leaving = copy.deepcopy(mine)
    leaving["metadata"] = {"deletionTimestamp": since, "finalizers": ["gke"]}
    leaving["metadata"]["name"] = f"s-{mine['spec']['topology']}-0123abcd"
    mine["status"]["conditions"] = [condition("Ready", "SliceCreationFailed", "in use", "False")]
    s.add(leaving)


@case(FORMING, "forming", "0123abcd, which is being deleted")
def the_slice_of_a_preempted_job_is_still_going(s):
    _refused_behind_a_leaving_slice(s, "2999-01-01T00:00:00Z")


@case(FORMING, "slice-failed", "0123abcd, which is being deleted but is stuck")
def the_slice_of_a_preempted_job_never_goes(s):
    _refused_behind_a_leaving_slice(s, "2020-01-01T00:00:00Z")


def _outside_kueue(s):
    s.job["metadata"]["labels"] = {}
    s.remove("Workload")


@case(ADMITTED, "queue-missing", labels.QUEUE_NAME)
def no_queue_label(s):
    _outside_kueue(s)


@case(ADMITTED, "slice-failed", "Slice manual, which does not exist")
def selects_a_missing_slice(s):
    _outside_kueue(s)
    s.template["spec"]["nodeSelector"][labels.ACTIVE_SLICE] = "manual"


@case(ADMITTED, "pods", "unhealthy nodes", "node-7")
def admitted_on_a_dead_node(s):
    s.workload["status"]["unhealthyNodes"] = [{"name": "node-7"}]


@case(ADMITTED, "pods", "and 1 more cannot pull the image trainer:1", "not found")
def image_pull(s):
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}
    s.add(pod(0), pod(1, "Pending", waiting), pod(2, "Pending", waiting))


@case(ADMITTED, "pods", "FailedMount", "no such bucket")
def volume_does_not_mount(s):
    stuck = pod(0, "Pending", {"waiting": {"reason": "ContainerCreating"}})
    s.add(stuck, event(stuck, "FailedMount", "no such bucket"))


@case(ADMITTED, "pods", "serviceaccount trainer not found")
def pods_may_not_be_created(s):
    s.add(event(resources.JOB.manifest("train-worker-1"), "FailedCreate", "serviceaccount trainer not found"))


@case(ADMITTED, "pods", "no pods yet")
def pods_of_an_earlier_job_do_not_count(s):
    s.add(pod(0, "Failed", exited(1), marks={labels.JOBSET_UID: "earlier"}))


@case("life-7-failed", "pods", "train-worker-0-5", "out of memory")
def the_first_failure_is_not_the_lowest_index(s):
    s.add(pod(0, "Failed", exited(1, 9)), pod(1, "Failed", exited(143, 3)))
    s.add(pod(5, "Failed", exited(137, 3, "OOMKilled")))


@case("life-7-failed", "pods", "train-worker-0-2", "disrupted (node shutdown)")
def a_disruption_is_not_a_crash(s):
    s.add(pod(2, "Failed", exited(143), conditions=[condition("DisruptionTarget", message="node shutdown")]))


@case("life-7-failed", "none", "ran past its deadline")
def a_deadline_shows_only_on_the_child_job(s):
    status = {"conditions": [condition("Failed", "DeadlineExceeded")]}
    child = resources.JOB.manifest(
        "train-worker-0", "default", labels={labels.JOBSET_NAME: "train"}, status=status
    )
    s.add(child, pod(0, "Failed", exited(143)))


@case(ADMITTED, "none", "running")
def running(s):
    s.job["status"]["replicatedJobsStatus"][0]["ready"] = 2


@case(ADMITTED, "slice-failed", "FAILED", "link down")
def slice_fails_under_a_running_job(s):
    s.job["status"]["replicatedJobsStatus"][0]["ready"] = 2
    s.one("Slice")["status"]["conditions"] = [condition("Ready", "FAILED", "link down", "False")]


@case(BUSY, "unknown", "less memory to spare", "Kueue says")
def pods_that_ask_for_more_memory_than_a_node_has(s):
    s.end("second")
    s.kueue_says(
        """doesn't allow to fit any of 2 slice(s). Total nodes: 64; excluded: resource "memory": 64"""
    )


@case(ADMITTED, "slice-failed", "needs 2 hand-made Slices of 4x8x8", "none active")
def replicas_that_each_take_any_hand_made_slice(s):
    s.remove("Workload")
    s.job["metadata"] |= {"labels": {}, "annotations": {labels.EXCLUSIVE_TOPOLOGY: labels.ACTIVE_SLICE}}


@case(ADMITTED, "unknown", "not judged")
def nothing_has_a_status(s):
    s.remove("Slice")
    for each in (s.job, s.workload, s.queue, s.one("LocalQueue")):
        del each["status"]


@pytest.mark.parametrize(("recording", "change", "cause", "words"), CASES)
def test_cause(lab, recording, change, cause, words):
    scene = Scene(recording)
    change(scene)
    with lab.small_server(scene.objects) as server:
        found = diagnose(Facts(server.kube, find_job(server.kube, "train", "default")))
    text = f"{found.summary} {found.fix}"
    assert found.cause == cause, text
    assert [word for word in words if word not in text] == [], text
