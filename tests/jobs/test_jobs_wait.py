"""The exit code of a wait, with the test playing the controllers."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from tests.harness import recordings
from tests.harness.background import eventually
from tests.jobs.scenes import Scene, condition, event
from tpuctl.kube.resources import JOBSET, WORKLOAD

COMPLETED = condition("Completed", "AllJobsCompleted")
FAILED = condition("Failed", "FailedJobs", "first failed job: train-worker-0")
READY = {"replicatedJobsStatus": [{"name": "worker", "ready": 2}]}


class Waiting:
    def __init__(self, process):
        self.process = process

    def says(self, text):
        while text not in (line := self.process.stderr.readline()):
            assert line, f"the wait ended with {self.process.wait()} before saying {text!r}"

    def ends(self):
        out, self.err = self.process.communicate(timeout=120)
        return self.process.returncode, json.loads(out)["outcome"] if out else None


@contextmanager
def waiting(server, *options):
    with server.popen("jobs", "wait", "train", "-o", "json", "--timeout", "200s", *options) as process:
        try:
            wait = Waiting(process)
            wait.says("train: ")
            yield wait
        finally:
            process.kill()


def set_status(server, status, resource=JOBSET, name="train"):
    server.kube.patch(resource, name, "default", {"status": status}, subresource="status")


def watches(server):
    return [request for request in server.requests if "watch" in request.query]


@contextmanager
def unwatched(server, wait, fault):
    """Freezes the wait, so that it meets the fault and everything done meanwhile all at once."""
    eventually(lambda: len(watches(server)) == 5)
    wait.process.send_signal(signal.SIGSTOP)
    os.waitpid(wait.process.pid, os.WUNTRACED)
    if fault:
        assert server.fault(fault).endswith(": 5")
    yield
    wait.process.send_signal(signal.SIGCONT)


@pytest.fixture
def scene():
    return Scene("life-3-admitted")


@pytest.fixture
def server(lab, scene):
    scene.remove("Node")
    with lab.small_server(scene.objects) as server:
        yield server


@pytest.mark.parametrize(("name", "code"), [("life-6-succeeded", 0), ("life-7-failed", 1)])
def test_a_job_that_has_finished_already(recording, name, code):
    server = recording(name)
    assert [server.run("jobs", "wait", "train", "--for", goal).code for goal in ("finished", "running")] == [
        code
    ] * 2
    assert not watches(server)


def test_a_timeout_says_what_holds_the_job_up(recording):
    server = recording("stuck-capacity-busy")
    result = server.run("jobs", "wait", "train", "--timeout", "1s")
    assert result.code == 124
    last_words = result.err.partition("error:")[2]
    assert "needs 2 cubes in one block" in last_words and "tpuctl jobs wait train" in last_words
    assert server.run("jobs", "wait", "trai").code == 3


def test_from_no_workload_through_an_eviction_to_success(lab):
    stages = [Scene(name) for name in recordings.names("life-")[:6]]
    first = stages[0]
    first.remove("Workload")
    with lab.small_server(first.objects) as server, waiting(server) as wait:
        server.load([first.workload])
        wait.says("train: forming")
        for stage, state in zip(stages[2:5], ("starting", "forming", "starting"), strict=True):
            set_status(server, stage.workload["status"], WORKLOAD, first.workload["metadata"]["name"])
            wait.says(f"train: {state}")
        set_status(server, stages[5].job["status"])
        assert wait.ends() == (0, "succeeded")


def test_retry_and_suspension_go_on_but_rejected_ends(server, scene):
    name, check = scene.workload["metadata"]["name"], scene.workload["status"]["admissionChecks"][0]
    with waiting(server) as wait:
        set_status(
            server, {"admissionChecks": [check | {"state": "Retry", "message": "once more"}]}, WORKLOAD, name
        )
        wait.says("once more")
        assert server.run("jobs", "suspend", "train", "-o", "json").json["action"] == "configured"
        wait.says("train: suspended")
        server.run("jobs", "resume", "train", check=True)
        set_status(server, {"admissionChecks": [check | {"state": "Rejected"}]}, WORKLOAD, name)
        assert wait.ends() == (1, "rejected")


def test_running_is_more_than_admitted_and_a_quiet_wait_asks_nothing(server):
    with waiting(server, "--for", "running") as wait:
        eventually(lambda: len(watches(server)) == 5)
        asked = len(server.requests)
        # Whatever a polling wait asked would come in while this one runs out.
        with server.proxy() as other:
            assert other.run("jobs", "wait", "train", "--for", "running", "--timeout", "2s").code == 124
            asked += len(other.requests)
        set_status(server, READY)
        assert wait.ends() == (0, "running")
    assert len(server.requests) == asked


@pytest.mark.parametrize(("ending", "result"), [(COMPLETED, (0, "succeeded")), (FAILED, (1, "failed"))])
@pytest.mark.parametrize("fault", [None, "drop-watches"])
def test_a_job_removed_the_instant_it_ends(server, ending, result, fault):
    with waiting(server) as wait:
        with unwatched(server, wait, fault):
            set_status(server, {"conditions": [ending]})
            server.kube.delete(JOBSET, "train", "default")
        assert wait.ends() == result


def test_a_job_that_ends_and_goes_before_the_watch_opens(server):
    def finish(request):
        if "watch" in request.query and request.path.endswith("jobsets"):
            set_status(server, {"conditions": [COMPLETED]})
            server.kube.delete(JOBSET, "train", "default")

    with server.proxy(before=finish) as proxy:
        assert proxy.run("jobs", "wait", "train").code == 0


@pytest.mark.parametrize(
    ("trace", "result"), [("AllJobsCompleted", (0, "succeeded")), ("Other", (1, "deleted"))]
)
def test_a_job_that_goes_while_its_history_expires(server, scene, trace, result):
    with waiting(server) as wait:
        with unwatched(server, wait, "expire-watches"):
            server.load([event(scene.job, trace, type_="Normal")])
            server.kube.delete(JOBSET, "train", "default")
        assert wait.ends() == result
    assert any(each.path.endswith("jobsets") and "watch" not in each.query for each in server.requests)


@pytest.mark.parametrize("fault", [None, "expire-watches"])
def test_a_new_job_under_the_same_name_is_not_the_one_waited_for(server, scene, fault):
    metadata = scene.job["metadata"] | {"uid": "another"}
    with waiting(server) as wait:
        with unwatched(server, wait, fault):
            server.kube.delete(JOBSET, "train", "default")
            server.load([scene.job | {"metadata": metadata, "status": {"conditions": [COMPLETED]}}])
        assert wait.ends() == (1, "deleted")


def test_a_server_that_comes_back_refusing_for_a_moment_does_not_end_the_wait(server):
    with waiting(server) as wait:
        with unwatched(server, wait, "drop-watches"):
            for status, count in ((503, 1), (403, 2)):
                server.fault("kube-errors", status=status, count=count, path="jobsets")
            set_status(server, {"conditions": [COMPLETED]})
        assert wait.ends() == (0, "succeeded"), wait.err
    assert sum(request.path.endswith("jobsets") for request in watches(server)) == 5


def test_ctrl_c_leaves_the_job_running(server):
    with waiting(server) as wait:
        wait.process.send_signal(signal.SIGINT)
        assert wait.ends() == (130, None)
    assert "The job goes on" in wait.err
    assert {request.method for request in server.requests} == {"GET"}


def test_list_watch_prints_each_change(server):
    with server.popen("jobs", "list", "--watch", "-o", "json", "--timeout", "200s") as process:
        try:
            assert json.loads(process.stdout.readline())[0]["state"] == "starting"
            set_status(server, READY)
            assert json.loads(process.stdout.readline())[0]["state"] == "running"
            server.kube.delete(JOBSET, "train", "default")
            assert json.loads(process.stdout.readline()) == []
        finally:
            process.kill()


def test_the_real_api_server_restarts(apiserver, scene):
    apiserver.load([*recordings.slicing_crds(), scene.job])
    with waiting(apiserver) as wait:
        apiserver.restart()
        eventually(lambda: apiserver.request("GET", JOBSET.path("train", "default")).status == 200)
        set_status(apiserver, {"conditions": [COMPLETED]})
        assert wait.ends() == (0, "succeeded"), wait.err
