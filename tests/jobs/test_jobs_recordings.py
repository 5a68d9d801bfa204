"""The jobs commands on what the real controllers wrote."""

import copy

import pytest

from tests.harness import recordings
from tests.jobs.scenes import Scene, event
from tpuctl.kube import resources

LIFE = {
    "life-1-slices-created": ("forming", "forming"),
    "life-2-activating": ("forming", "forming"),
    "life-3-admitted": ("starting", "pods"),
    "life-4-evicted-after-slice-failure": ("forming", "forming"),
    "life-5-readmitted": ("starting", "pods"),
    "life-6-succeeded": ("succeeded", "none"),
    "life-7-failed": ("failed", "none"),
    "life-8-subslices-admitted": ("starting", "pods"),
}
NAMED_IN_SUMMARY = {
    "stuck-capacity-busy": "needs 2 cubes in one block; res-block-0001 has 1 free, and first holds",
    "stuck-cpu-not-in-queue": "requests cpu",
    "stuck-larger-than-any-block": "needs 16 cubes in one block",
    "stuck-no-local-queue": "LocalQueue nope",
    "stuck-no-priority-class": "WorkloadPriorityClass nope",
    "stuck-no-toleration": "google.com/tpu=present:NoSchedule",
    "stuck-no-topology-annotation": "gke-tpu-slice-topology",
    "stuck-replicas-span-blocks": "2 x 8x8x8",
    "stuck-slice-creation-failed": "has not enough nodes",
    "stuck-subslice-on-three-levels": "gke-tpu-partition-2x2x2-id",
}


@pytest.mark.parametrize("name", recordings.names("stuck-"))
def test_why_gives_the_recorded_cause(lab, name):
    with lab.recording(name) as server:
        answer = server.run("jobs", "why", "train", "-o", "json", check=True).json
    assert (answer["cause"], answer["unknown"]) == (server.data["cause"], [])
    assert NAMED_IN_SUMMARY[name] in answer["summary"]
    assert ("--across-blocks" in answer["fix"]) == (name == "stuck-replicas-span-blocks")
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize("name", recordings.names("life-"))
def test_each_stage_of_a_life(lab, name):
    with lab.recording(name) as server:
        [row] = server.run("jobs", "list", "-o", "json", check=True).json
        detail = server.run("jobs", "describe", "train", "-o", "json", check=True).json
    assert (row["state"], detail["cause"]) == LIFE[name]
    assert row.items() <= detail.items()
    slices = [each["metadata"]["name"] for each in server.data["objects"] if each["kind"] == "Slice"]
    assert [each["name"] for each in detail["slices"]] == slices


def test_the_timeline_tells_a_long_wait_once(small_server):
    scene = Scene("stuck-capacity-busy")
    scene.remove("Event")
    for free in range(3):
        said = event(scene.workload, "Pending", f"fits only {free} out of 4")
        scene.add(said | {"metadata": said["metadata"] | {"name": f"pending-{free}"}})
    timeline = small_server(scene.objects).run("jobs", "describe", "train", "-o", "json").json["timeline"]
    waits = [(item["message"], item["count"]) for item in timeline if item["reason"] == "Pending"]
    assert waits == [("fits only 2 out of 4", 3)]


def test_an_eviction_stays_visible_after_its_events_expire(small_server):
    scene = Scene("life-4-evicted-after-slice-failure")
    told = small_server(scene.objects).run("jobs", "describe", "train", check=True).out
    assert told.index("SlicesCreated") < told.index("EvictedDueToAdmissionCheck")
    scene.remove("Event")
    kept = small_server(scene.objects).run("jobs", "describe", "train", check=True).out
    assert "TPUSliceFailure (RuntimeFailure)" in kept
    assert "It was evicted before" in kept


def test_filters_and_request_counts_with_many_jobs(small_server):
    scene = Scene("stuck-capacity-busy")
    server = small_server(scene.objects)

    def requests():
        del server.requests[:]
        for command in (("list",), ("why", "train"), ("describe", "train")):
            server.run("jobs", *command, check=True)
        return len(server.requests)

    few = requests()
    for number in range(60):
        job = copy.deepcopy(scene.job)
        job["metadata"] |= {"name": f"train-{number}", "uid": f"uid-{number}"}
        job["metadata"]["labels"]["team"] = "ab"[number > 0]
        server.load([job])
    assert requests() == few

    def names(*options):
        return [row["name"] for row in server.run("jobs", "list", "-o", "json", *options, check=True).json]

    assert names("--state", "starting,running", "-A") == ["first", "second"]
    assert names("--topology", "8X8X8", "--kind", "jobset", "--queue", "lq") == ["second"]
    assert names("-l", "team=a") == ["train-0"]
    assert names("-n", "elsewhere") == []
    assert server.run("jobs", "list", "--state", "done").code == 2


def test_names_match_exactly_and_deletion_needs_consent(small_server):
    scene = Scene("stuck-capacity-busy")
    twin = resources.JOB.manifest("first", "default", labels={"kueue.x-k8s.io/queue-name": "lq"}, spec={})
    server = small_server([*scene.objects, twin])
    assert server.run("jobs", "why", "trai").code == 3
    assert server.run("jobs", "delete", "train").code == 2
    assert server.run("jobs", "delete", "train", "gone", "--yes").code == 3
    ambiguous = server.run("jobs", "delete", "first", "--yes")
    assert (ambiguous.code, "job/first" in ambiguous.err) == (2, True)
    assert {request.method for request in server.requests} == {"GET"}

    done = server.run(
        "jobs", "delete", "job/first", "train", "gone", "--ignore-not-found", "-y", "-o", "json"
    )
    assert [(each["kind"], each["action"]) for each in done.json] == [
        ("Job", "deleted"),
        ("JobSet", "deleted"),
    ]
    assert "not submitted by tpuctl" in done.err
    assert [each["metadata"]["name"] for each in server.kube.list(resources.JOBSET, into=dict)] == [
        "first",
        "second",
    ]


def test_delete_spares_a_job_that_took_the_name_meanwhile(small_server):
    scene = Scene("life-3-admitted")
    server = small_server(scene.objects)

    def replace(request):
        if request.method == "DELETE":
            server.kube.delete(resources.JOBSET, "train", "default")
            server.load([scene.job | {"metadata": scene.job["metadata"] | {"uid": "another"}}])

    with server.proxy(before=replace) as proxy:
        assert proxy.run("jobs", "delete", "train", "-y", "-o", "json").json[0]["action"] == "skipped"
    assert server.kube.find(resources.JOBSET, "train", "default", into=dict)


def test_delete_waits_for_slices_that_outlive_their_workload(small_server):
    scene = Scene("life-3-admitted")
    scene.workload["metadata"]["finalizers"] = []
    server = small_server(scene.objects)

    def collect(request):
        if request.method == "DELETE":
            server.kube.delete(resources.WORKLOAD, scene.workload["metadata"]["name"], "default")

    with server.proxy(before=collect) as proxy:
        result = proxy.run("jobs", "delete", "train", "-y", "--wait", "--timeout", "1s")
    assert (result.code, "2 Slices left" in result.err) == (124, True)


def test_no_cluster_and_no_kueue_give_their_exit_codes(tpuctl, small_server):
    assert "Unexpected" not in tpuctl("jobs", "list").err
    bare = small_server().run("jobs", "list")
    assert (bare.code, "tpuctl doctor" in bare.err) == (3, True)
