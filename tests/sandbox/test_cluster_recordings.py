"""The stand-in controllers, held to what the real ones wrote."""

import copy
import difflib
import json
import re

import pytest

from tests.harness import recordings
from tests.harness.background import eventually
from tests.sandbox.bench import bare_bench, conditions, jobset
from tpuctl.errors import Rejected
from tpuctl.kube.resources import JOBSET, POD, SLICE, WORKLOAD
from tpuctl.sandbox import releases
from tpuctl.sandbox.cluster.definitions import definition

QUEUE_KINDS = ("Topology", "ResourceFlavor", "AdmissionCheck", "ClusterQueue", "LocalQueue")


def of_kind(data, kind):
    return [each for each in data["objects"] if each["kind"] == kind]


def recorded(data, kind, job="train"):
    return next((each for each in of_kind(data, kind) if job in each["metadata"]["name"]), None)


def install_fleet(bench, data, addons=None):
    bench.install(addons=addons)
    bench.server.load(of_kind(data, "Node"))
    for kind in QUEUE_KINDS:
        for each in of_kind(data, kind):
            metadata = {key: each["metadata"][key] for key in each["metadata"].keys() & {"name", "namespace"}}
            bench.apply({key: each[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata})


def as_submitted(recorded_jobset, **settings):
    """The JobSet as its user wrote it, before webhooks and Kueue changed it."""
    replicated = copy.deepcopy(recorded_jobset["spec"]["replicatedJobs"])
    pod = replicated[0]["template"]["spec"]["template"]
    notes = pod.get("metadata", {}).get("annotations", {})
    pod["metadata"] = {"annotations": {k: v for k, v in notes.items() if not k.startswith("kueue.")}}
    for key in ("affinity", "schedulingGates"):
        pod["spec"].pop(key, None)
    pod["spec"]["nodeSelector"].pop("cloud.google.com/gke-tpu-topology", None)
    if settings:
        env = [{"name": f"TPUCTL_SANDBOX_{key.upper()}", "value": value} for key, value in settings.items()]
        pod["spec"]["containers"][0]["env"] = env
    metadata = recorded_jobset["metadata"]
    spec = {"replicatedJobs": replicated}
    return JOBSET.manifest(metadata["name"], "default", labels=metadata["labels"], spec=spec)


def comparable(value):
    """Without what differs from run to run: times, the hash in a Workload's name, and our variables."""
    text = re.sub(r"(jobset-[a-z]+)-[0-9a-f]{5}", r"\1", json.dumps(value))
    noise = ("lastTransitionTime", "observedGeneration", "accumulatedPastExecutionTimeSeconds", "env")
    # The real Kueue also counts finished Jobs as reclaimable; the stand-in frees quota only at the end.
    ignored = {*noise, "reclaimablePods"}
    return json.loads(
        text, object_hook=lambda obj: {k: v for k, v in obj.items() if k not in ignored and v != {}}
    )


def status(workload):
    found = comparable(workload.get("status", {}))
    return found | {"conditions": conditions({"status": found})}


def assert_becomes(probe, expected):
    try:
        eventually(lambda: probe() == expected, 60)
    except TimeoutError:
        texts = [json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (expected, probe())]
        pytest.fail("\n".join(difflib.unified_diff(*texts, "recorded", "sandbox")), pytrace=False)


def assert_matches(bench, data):
    def ours():
        job, workloads = bench.get(JOBSET, "train"), bench.workloads("train")
        return describe(job, workloads[0] if workloads else None)

    def describe(job, workload):
        found = {"spec": comparable(job["spec"]), "conditions": conditions(job)}
        if workload:
            found["workload"] = status(workload)
            found["finalizers"] = workload["metadata"].get("finalizers")
            found["pod sets"] = comparable(workload["spec"])
        return found

    assert_becomes(ours, describe(recorded(data, "JobSet"), recorded(data, "Workload")))


@pytest.fixture(scope="module", params=["small", "real"])
def fleet(request, lab, tool):
    if request.param == "real":
        tool("kube-apiserver")
    with bare_bench(lab, request.param) as bench:
        install_fleet(bench, recordings.read("life-1-slices-created"))
        yield bench


@pytest.fixture
def bench(fleet):
    yield fleet
    fleet.clear_jobs()
    fleet.clear_staging()


@pytest.mark.parametrize("name", recordings.names("stuck-"))
def test_a_stuck_job_gets_the_recorded_conditions_and_messages(bench, name):
    data = recordings.read(name)
    if name == "stuck-slice-creation-failed":
        bench.fault("fail-slice-creation", message=conditions(recorded(data, "Slice"))["Ready"][2])
    else:
        bench.fault("hold-slices")
    for job in of_kind(data, "JobSet"):
        bench.apply(as_submitted(job))
        if job["metadata"]["name"] != "train":
            bench.wait(WORKLOAD, job["metadata"]["name"], QuotaReserved="True")
    assert_matches(bench, data)
    if name == "stuck-slice-creation-failed":
        assert [conditions(each) for each in bench.list(SLICE)] == [conditions(recorded(data, "Slice"))]


@pytest.mark.parametrize("fleet", ["small"], indirect=True)
def test_a_job_forms_runs_survives_a_failure_and_succeeds_as_recorded(bench):
    activating, admitted = recordings.read("life-2-activating"), recordings.read("life-3-admitted")
    bench.fault("hold-slices")
    bench.apply(as_submitted(recorded(activating, "JobSet"), seconds="inf"))
    assert_matches(bench, activating)

    def slices(found):
        return comparable([(s["metadata"]["name"], s["metadata"]["annotations"], s["spec"]) for s in found])

    assert slices(bench.list(SLICE)) == slices(of_kind(activating, "Slice"))
    bench.clear_staging()
    assert_matches(bench, admitted)
    eventually(lambda: len(bench.pods("Running")) == 128)

    # The recording failed a Slice but no node, so the job came back on the same cubes.
    first = bench.list(SLICE)[0]
    message = "Slice Formation Failed due to Infrastructure failure"
    failed = first["status"]["conditions"][0] | {"status": "False", "reason": "FAILED", "message": message}
    patch = {"status": {"conditions": [failed]}}
    bench.kube.patch(SLICE, first["metadata"]["name"], None, patch, subresource="status")
    assert_matches(bench, recordings.read("life-5-readmitted"))
    assert bench.get(SLICE, first["metadata"]["name"])["metadata"]["uid"] != first["metadata"]["uid"]

    eventually(lambda: len(bench.pods("Running")) == 128)
    for pod in bench.pods():
        done = {"status": {"phase": "Succeeded"}}
        bench.kube.patch(POD, pod["metadata"]["name"], "default", done, subresource="status")
    succeeded = recordings.read("life-6-succeeded")
    assert_matches(bench, succeeded)
    assert bench.get(JOBSET, "train")["status"]["terminalState"] == "Completed"
    eventually(lambda: not bench.list(SLICE))

    def wording(events):
        return {(reason, re.sub(r"\d+s$", "", comparable(text))) for reason, text in events}

    ours = bench.events(bench.get(JOBSET, "train")) + bench.events(bench.workloads("train")[0])
    theirs = [
        (e["reason"], e["message"]) for e in succeeded["events"] if e["reason"] != "UpdatedAdmissionCheck"
    ]
    assert wording(ours) == wording(theirs)


def test_a_failing_job_ends_as_recorded(bench):
    data = recordings.read("life-7-failed")
    bench.apply(as_submitted(recorded(data, "JobSet"), exit="1"))
    assert_matches(bench, data)
    assert comparable(bench.get(JOBSET, "train")["status"]) == comparable(recorded(data, "JobSet")["status"])


@pytest.mark.parametrize(
    ("case", "manifest"),
    {
        "unsorted": jobset("train", "4x8x4", pods=32),
        "not-multiple-of-4": jobset("train", "4x4x6", pods=24),
        "pod-count": jobset("train", "4x4x4", pods=8),
        "name-too-long": jobset("t" * 50, "4x4x4"),
    }.items(),
)
def test_webhooks_refuse_in_the_recorded_words(bench, case, manifest):
    expected = json.loads((recordings.DIRECTORY / "webhook-rejections.json").read_text())[case]
    with pytest.raises(Rejected) as refusal:
        bench.kube.create(manifest)
    assert refusal.value.detail == expected["message"]


@pytest.mark.parametrize("name", recordings.names("fit-"))
def test_placement_agrees_with_kueue_word_for_word(lab, name):
    data = recordings.read(name)
    with bare_bench(lab, "small") as bench:
        # Only Kueue's answer matters, so nothing makes Slices or Jobs.
        del of_kind(data, "ClusterQueue")[0]["spec"]["admissionChecksStrategy"]
        install_fleet(bench, data, [*releases.manifests("kueue", "v0.18.2"), definition(JOBSET)])
        running = [
            each | {"metadata": each["metadata"] | {"ownerReferences": []}}
            for each in of_kind(data, "Workload")
        ]
        with bench.cluster.loop.paused():
            bench.server.load(of_kind(data, "Slice") + running)
        for number, question in enumerate(data["questions"]):
            manifest = jobset(f"q{number}", question["topology"], question["replicas"])
            if question["healthy_only"]:
                shape = question["topology"] if question["topology"].startswith("2") else "4x4x4"
                pod = manifest["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
                pod["nodeSelector"][f"cloud.google.com/gke-tpu-partition-{shape}-state"] = "HEALTHY"
            bench.apply(manifest)
            answer = bench.wait(
                WORKLOAD, f"q{number}", QuotaReserved="Quota" if question["fits"] else "Pending"
            )
            assert conditions(answer)["QuotaReserved"][2] == question["message"]
            bench.kube.delete(JOBSET, f"q{number}", "default")
            eventually(lambda number=number: not bench.workloads(f"q{number}"))


def test_sub_slices_are_placed_as_recorded(lab):
    data = recordings.read("life-8-subslices-admitted")
    with bare_bench(lab, "small") as bench:
        install_fleet(bench, data)
        bench.apply(as_submitted(recorded(data, "JobSet"), seconds="inf"))
        assert_matches(bench, data)
        assert [each["spec"] for each in bench.list(SLICE)] == [
            each["spec"] for each in of_kind(data, "Slice")
        ]
