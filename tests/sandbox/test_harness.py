"""What other tests take for granted about their fixtures."""

import pytest

from tests.harness import recordings
from tpuctl.errors import Forbidden
from tpuctl.manifests import Manifest

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
SLICES = "/apis/accelerator.gke.io/v1beta1/slices"


def test_a_real_server_enforces_roles_survives_a_restart_and_resets(apiserver):
    recorded = recordings.read("life-3-admitted")["objects"]
    slices = [obj for obj in recorded if obj["kind"] == "Slice"]
    apiserver.load([*recordings.slicing_crds(), recorded[0], *slices])
    researcher = apiserver.user(
        "ada", [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}], "default"
    )
    apiserver.restart()

    assert researcher.kube.call("GET", PODS, into=Manifest)["items"] == []
    with pytest.raises(Forbidden):
        researcher.kube.call("GET", NODES, into=Manifest)
    with apiserver.proxy() as proxy:
        assert proxy.request("GET", SLICES).json()["items"][0]["status"] == slices[0]["status"]
        assert [(request.method, request.path) for request in proxy.requests] == [("GET", SLICES)]
    assert apiserver.request("GET", NODES).json()["items"][0]["spec"] == recorded[0]["spec"]

    apiserver.reset()
    assert apiserver.request("GET", NODES).json()["items"] == []
    assert apiserver.request("GET", SLICES).status == 404


def test_a_recording_is_served_as_it_was_recorded(recording):
    server = recording("life-3-admitted")
    recorded = next(obj for obj in server.data["objects"] if obj["kind"] == "Slice")
    served = server.request("GET", f"{SLICES}/{recorded['metadata']['name']}").json()
    for obj in (recorded, served):
        del obj["metadata"]["resourceVersion"]
    assert served == recorded
