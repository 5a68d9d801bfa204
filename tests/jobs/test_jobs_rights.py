"""The jobs commands for people who may not see the whole cluster, on a real API server."""

import pytest

from tests.harness import recordings
from tests.jobs.scenes import Scene, condition
from tpuctl.cluster.jobs import find_job
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.why import diagnose
from tpuctl.kube import resources
from tpuctl.tpu import labels

READ = ["get", "list", "watch"]
IN_NAMESPACE = [
    {"apiGroups": ["jobset.x-k8s.io"], "resources": ["jobsets"], "verbs": [*READ, "delete"]},
    {"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": [*READ, "patch"]},
]
STUCK = recordings.names("stuck-")
# Only a Slice or the list of priority classes could tell these apart.
HIDDEN = {"stuck-slice-creation-failed": "forming", "stuck-no-priority-class": "unknown"}


@pytest.fixture(scope="module")
def researcher(apiserver):
    """Sees one namespace, where each stuck recording's `train` is named after the recording."""
    apiserver.load(recordings.slicing_crds())
    for name in STUCK:
        scene = Scene(name)
        scene.job["metadata"]["name"] = name
        apiserver.load([scene.job])
        if scene.workload:
            uid = apiserver.kube.get(resources.JOBSET, name, "default", into=dict)["metadata"]["uid"]
            scene.workload["metadata"]["ownerReferences"][0] |= {"name": name, "uid": uid}
            scene.workload["metadata"] |= {"name": name, "labels": {labels.JOB_UID: uid}, "finalizers": []}
            apiserver.load([scene.workload])
    return apiserver.user("researcher", IN_NAMESPACE, "default")


@pytest.mark.parametrize("name", STUCK)
def test_why_falls_back_on_what_kueue_says(researcher, name):
    answer = diagnose(Facts(researcher.kube, find_job(researcher.kube, name, "default")))
    assert answer.cause == HIDDEN.get(name, recordings.read(name)["cause"])
    assert ("priority_classes" if "priority" in name else "slices") in answer.unknown


def test_slices_stand_in_for_other_namespaces_workloads(apiserver, researcher):
    scene = Scene("stuck-capacity-busy")
    kinds = ("Topology", "ResourceFlavor", "AdmissionCheck", "ClusterQueue", "LocalQueue", "Slice")
    nodes = [node for number in range(1, 14) for node in scene.cube(1, number)]
    apiserver.load([*(each for kind in kinds for each in scene.all(kind)), *nodes])
    plurals = ["nodes", "slices", "clusterqueues", "localqueues", "resourceflavors", "topologies"]
    apiserver.user("viewer", IN_NAMESPACE, "default")
    viewer = apiserver.user("viewer", [{"apiGroups": ["*"], "resources": plurals, "verbs": READ}])
    answer = viewer.run("jobs", "why", "stuck-capacity-busy", "-o", "json", check=True).json
    assert (answer["cause"], "other_namespaces" in answer["unknown"]) == ("no-capacity", True)
    assert "res-block-0001 has 1 free" in answer["summary"]


def test_the_other_commands_need_nothing_cluster_wide(apiserver, researcher):
    name = "stuck-slice-creation-failed"
    listing = researcher.run("jobs", "list", "-o", "json", check=True)
    assert ([row["name"] for row in listing.json], "RayJob" in listing.err) == (STUCK, True)
    assert researcher.run("jobs", "list", "-A").code == 4
    assert researcher.run("jobs", "why", name, "-n", "kube-system").code == 4
    assert researcher.run("jobs", "logs", name).code == 4
    researcher.run("jobs", "suspend", name, check=True)
    detail = researcher.run("jobs", "describe", name, "-o", "json", check=True).json
    assert (detail["state"], detail["slices"], detail["pods"]) == ("suspended", None, None)

    with researcher.popen("jobs", "wait", name, "--timeout", "200s") as wait:
        assert "suspended" in wait.stderr.readline()
        status = {"status": {"conditions": [condition("Completed")]}}
        apiserver.kube.patch(resources.JOBSET, name, "default", status, subresource="status")
        assert wait.wait() == 0
    apiserver.kube.delete(resources.WORKLOAD, name, "default")
    assert "unknown" in researcher.run("jobs", "delete", name, "--wait", "-y", check=True).err
