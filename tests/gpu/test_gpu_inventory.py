"""Commands that only read objects, on a cluster staged by hand."""

import json
from functools import partial

import msgspec
import pytest
import yaml

from benchmarks import gpu_fleet
from tests.gpu.gpu_objects import (
    GIB,
    HAMI,
    K,
    agents,
    asking,
    card_id,
    device,
    device_crd,
    node,
    placed,
    pod,
    share,
)
from tpuctl.cli.terminal import plain
from tpuctl.cli.views.gpu import card_lines
from tpuctl.concurrency import map_concurrently
from tpuctl.gpu.cards import Card
from tpuctl.kube import resources

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"}
NATIVE = {"amounts": {"nvidia.com/gpu": "1"}, "schedulerName": "default-scheduler"}
ON_A = {"nodeSelector": {"name": "a"}}
WAITING = {
    "invalid-request": pod("x", {K + "gpu-core": "50"}),
    "wrong-scheduler": pod("x", schedulerName="default-scheduler"),
    "never-fits": pod("x", {K + "gpu-memory": "30Gi"}),
    # Node a has 18Gi free in all, but not on one card.
    "no-capacity": pod("x", {K + "gpu-memory": "15Gi"}, **ON_A),
    "hami-node-label": pod("x", labels=HAMI),
    "taint": pod("x", tolerations=[], nodeSelector={"name": "b"}),
    "no-matching-node": pod("x", nodeSelector={"name": "z"}),
    "unknown": pod("x", asking(10), **ON_A),
}


def in_state(name, minor, phase, state, **options):
    made = placed(name, "c", [share("c", minor, 25)], labels=HAMI, **options)
    container = {"name": "main", "image": "cuda", "imageID": "", "ready": False, "restartCount": 0}
    return made | {"status": {"phase": phase, "containerStatuses": [container | {"state": state}]}}


def stuck(name, minor, reason, message):
    return in_state(name, minor, "Pending", {"waiting": {"reason": reason, "message": message}})


def ended(name, phase, code, reason):
    return in_state(name, 0, phase, {"terminated": {"exitCode": code, "reason": reason}}, namespace="jobs")


@pytest.fixture(scope="module")
def cluster(apiserver, reference):
    older = {"minor": 1, "uuid": "GPU-gone", "resources": {K + "gpu-memory": 20 * GIB, K + "gpu-core": 60}}
    apiserver.load(
        [
            yaml.safe_load((reference / "upstream/crd-koordinator-device.yaml").read_text()),
            node("a", HAMI | {"name": "a"}),
            node("b", {"name": "b"}, taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]),
            device("a"),
            device("b", unhealthy=[0]),
            device("cpu") | {"spec": {}},
            *agents("a"),
            *agents("b", gates="Accelerators=true"),
            placed("ls", "a", [share("a", 0, 50)], labels=HAMI | {K + "qosClass": "LS"}),
            placed("be", "a", [share("a", 0, 25)], labels={K + "qosClass": "BE"}),
            placed("half", "a", [share("a", 1, 50)]),
            placed("done", "a", [share("a", 1, 50)], phase="Succeeded"),
            placed("gateless", "b", [share("b", 1, 50)], labels=HAMI),
            placed("older", "b", [older, {"minor": 5}]),
            placed("garbled", "b", "{"),
            placed("native", "b", None, **NATIVE),
            placed("default-bound", "a", None, schedulerName="default-scheduler"),
            placed("no-gpu", "a", None, amounts={}),
            *(
                each
                | {"metadata": each["metadata"] | {"name": cause}, "status": {"conditions": [UNSCHEDULABLE]}}
                for cause, each in WAITING.items()
            ),
        ]
    )
    return apiserver


def test_list_keeps_the_books_of_each_card(cluster):
    done = cluster.run("gpu", "list", "-o", "json", check=True)
    keys = ("node", "minor", "health", "core_allocated", "memory_allocated_bytes", "memory_free_bytes")
    assert [tuple(card[key] for key in keys) for card in done.json] == [
        ("a", 0, "healthy", 75, 18 * GIB, 6 * GIB),
        ("a", 1, "healthy", 50, 12 * GIB, 12 * GIB),
        ("b", 0, "unhealthy", 0, 0, 0),
        ("b", 1, "healthy", 110, 32 * GIB, 0),
        ("b", 5, "missing", 0, 0, 0),
    ]
    assert done.json[0]["uuid"] == card_id("a", 0)
    assert [card["mixed_qos"] for card in done.json] == [True, False, False, False, False]
    assert [card["overcommitted"] for card in done.json] == [False, False, False, True, False]
    assert done.json[3]["unbooked_pods"] == ["default/native"]
    limits = {each["name"]: each["limit"] for card in done.json for each in card["holders"]}
    assert (limits["ls"], limits["be"], limits["gateless"]) == ("enforced", "counted", "counted")
    assert "default/garbled" in done.err
    narrow = map(plain, card_lines(msgspec.convert(done.json[:1], list[Card]), 80))
    assert [" ".join(line.split()) for line in narrow][1:] == [
        "a 0 75% 18Gi/24Gi 25% 6Gi LS+BE -",
        "+ default/be 25% 6Gi counted BE",
        "+ default/ls 50% 12Gi enforced LS",
    ]
    row = cluster.run("gpu", "list", "--node", "a", check=True).out.splitlines()[1]
    assert " ".join(row.split()).startswith(
        "a 0 75% 18Gi/24Gi 25% 6Gi LS+BE default/be (counted), default/ls"
    )


def test_env(cluster):
    assert cluster.run("gpu", "env", "ls", check=True).out.splitlines() == [
        "NVIDIA_VISIBLE_DEVICES=0",
        "CUDA_DEVICE_MEMORY_LIMIT=12884901888",
        "CUDA_DEVICE_SM_LIMIT=50",
        "LD_PRELOAD=/usr/local/vgpu/libvgpu.so",
    ]
    assert cluster.run("gpu", "env", "older", "--form", "cuda", "--mps", "-o", "json").json == {
        "CUDA_VISIBLE_DEVICES": "GPU-gone,5",
        "CUDA_MEM_LIMIT": "20480M",
        "CUDA_MPS_PIPE_DIRECTORY": "/tmp/nvidia-mps",
        "CUDA_MPS_LOG_DIRECTORY": "/var/log/nvidia-mps",
    }
    assert [cluster.run("gpu", "env", name).code for name in ("garbled", "no-gpu", "absent")] == [1, 1, 3]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((cause, cause) for cause in WAITING),
        ("garbled", "bad-allocation"),
        ("native", "device-plugin"),
        ("default-bound", "wrong-scheduler"),
        ("no-gpu", "no-request"),
    ],
)
def test_why(cluster, name, cause):
    found = cluster.run("gpu", "why", name, "-o", "json", check=True).json
    assert found["cause"] == cause
    assert found["fix"]


def test_why_when_no_kubelet_answers(cluster):
    """At once, since each spends seconds on retries."""
    runs = map_concurrently(
        partial(cluster.run, "gpu", "why", "-o", "json", check=True), ("older", "gateless")
    )
    assert [done.json["cause"] for done in runs] == ["card-changed", "gate-off"]
    assert all(done.json["fix"] for done in runs)


def test_why_a_pod_does_not_run(small_server):
    owned = pod("web-5d9f-x2x8k", schedulerName="koordinator", labels={"pod-template-hash": "5d9f"})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9f", "uid": "1"}
    owned["metadata"]["ownerReferences"] = [owner]
    pods = [
        pod("gated", schedulingGates=[{"name": "example.com/hold"}]),
        pod("scheduler-down"),
        placed("no-allocation", "c", None),
        stuck("hami-missing", 0, "CreateContainerError", "cannot mount /usr/local/vgpu/libvgpu.so"),
        stuck("not-starting", 1, "ErrImagePull", "not found"),
    ]
    over = [ended("killed", "Failed", 137, "OOMKilled"), ended("done", "Succeeded", 0, "Completed")]
    jobs = resources.NAMESPACE.manifest("jobs")
    server = small_server([device_crd(), jobs, node("c"), device("c"), *agents("c"), owned, *pods, *over])
    server.fault("kube-errors", status=403, path="/log", count=99)
    causes = {f"pod/{name}": name for name in (each["metadata"]["name"] for each in pods)}
    causes |= {"default/web": "wrong-scheduler", "jobs/killed": "host-memory", "jobs/done": "none"}
    for name, cause in causes.items():
        assert server.run("gpu", "why", name, "-o", "json", check=True).json["cause"] == cause


def test_every_form_of_submission_is_valid_and_lints_clean(cluster):
    needs = ["--secret", "hf", "--mount", "gs://models:/models", "--cpu", 2, "--host-memory", "8Gi"]
    forms = (["--tier", "online"], ["--tier", "tuning", *needs], ["--advisory", "--memory", "4Gi"], ["--mps"])
    texts = [
        cluster.run("gpu", "submit", "--image", "cuda", "--dry-run", "-n", "default", *f).out for f in forms
    ]
    for text in texts:
        assert cluster.kube.create(yaml.safe_load(text), dry_run=True)["metadata"]["uid"]
    assert cluster.run("lint", "-", "-o", "json", stdin="---\n".join(texts), check=True).json == []


def test_submit_refuses_a_node_that_would_not_enforce(small_server):
    band = resources.PRIORITY_CLASS.manifest("koord-batch", value=5000)
    hosts = [node("a"), node("b"), device("a"), device("b"), *agents("a"), *agents("b", "Accelerators=true")]
    server = small_server([device_crd(), band, *hosts])
    server.fault("kube-errors", status=403, path="/log", count=99)
    refused = server.run("gpu", "submit", "--image", "cuda")
    assert (refused.code, "GPUEnvInject is off on b" in refused.err) == (1, True)
    lacking = server.run(
        "gpu", "submit", "--image", "cuda", "--advisory", "--kind", "deployment", "--secret", "hf"
    )
    assert (lacking.code, "no Secret hf in namespace default" in lacking.err) == (1, True)
    assert not server.kube.list(resources.DEPLOYMENT, into=dict)
    assert not server.kube.list(resources.JOB, into=dict)
    classed = {"metadata": {"labels": {"cloud.google.com/default-compute-class": "cpu"}}}
    server.kube.patch(resources.NAMESPACE, "default", None, classed)
    done = server.run(
        "gpu", "submit", "--image", "cuda", "--advisory", "--replicas", 20, "--deadline", "2h", "-o", "json"
    )
    assert "ended after 2h" in done.err
    assert "At most 16 of the 20 pods" in done.err
    assert (done.json["limit"], "only on nodes of cpu" in done.err) == ("counted", True)


RELEASE = {"meta.helm.sh/release-name": "koord", "meta.helm.sh/release-namespace": "ops"}


def _component(resource, app, args, notes=RELEASE):
    template = {
        "metadata": {"labels": {"koord-app": app}},
        "spec": {"containers": [{"name": app, "image": f"{app}:v1.8.0", "args": args}]},
    }
    return resource.manifest(
        app, "default", labels={"koord-app": app}, annotations=notes, spec={"template": template}
    )


@pytest.mark.parametrize(
    ("notes", "tool"),
    [
        ({"argocd.argoproj.io/tracking-id": "koord"}, "Argo CD"),
        (RELEASE | {"helm.toolkit.fluxcd.io/name": "koord"}, "Flux"),
        ({}, "Terraform"),
    ],
)
def test_setup_skips_what_it_cannot_safely_edit_and_adds_missing_bands(small_server, notes, tool):
    koordlet = _component(resources.DAEMON_SET, "koordlet", [], notes)
    manager = _component(resources.DEPLOYMENT, "koord-manager", ["--feature-gates=$(GATES)"], {})
    theirs = resources.PRIORITY_CLASS.manifest("koord-prod", value=9500)
    server = small_server([device_crd(), manager, theirs])
    server.kube.apply(koordlet, manager="kubectl" if notes else "Terraform")
    done = server.run("gpu", "setup", "--yes", "--no-hami", "-o", "json", check=True)
    assert [change["action"] for change in done.json] == ["skipped"] * 2 + ["created"] * 3
    assert (done.json[0]["detail"].startswith(tool), "helm upgrade" in done.err) == (True, False)
    bands = {b["metadata"]["name"]: b["value"] for b in server.kube.list(resources.PRIORITY_CLASS, into=dict)}
    wanted = {"koord-prod": 9500, "koord-mid": 7000, "koord-batch": 5000, "koord-free": 3000}
    assert wanted.items() <= bands.items()


def test_setup_leaves_a_helm_install_to_helm(small_server):
    gke = node("a", {"cloud.google.com/gke-os-distribution": "cos"})
    mps = node("b", {"cloud.google.com/gke-gpu-sharing-strategy": "mps"})
    koordlet = _component(
        resources.DAEMON_SET, "koordlet", ["-feature-gates=CPUBurst=false,Accelerators=true"]
    )
    manager = _component(resources.DEPLOYMENT, "koord-manager", ["--feature-gates", "Other=true"])
    server = small_server([device_crd(), gke, mps, device("a"), device("b"), koordlet, manager])
    assert yaml.safe_load(server.run("gpu", "setup", "--helm-values", check=True).out) == {
        "koordlet": {"features": "CPUBurst=false,Accelerators=true,GPUEnvInject=true"},
        "featureGates": "Other=true,EnableSyncGPUSharedResource=true",
    }
    done = server.run("gpu", "setup", "--yes", check=True)
    assert "helm upgrade koord koordinator-sh/koordinator -n ops" in done.err
    assert "not expected to work on stock GKE nodes" in done.err
    assert [request.path for request in server.requests if request.method != "GET"] == ["/api/v1/nodes/a"]


def test_a_cluster_without_koordinator(small_server):
    server = small_server()
    for command in (["list"], ["setup"], ["submit", "--image", "cuda"]):
        done = server.run("gpu", *command)
        assert (done.code, "has no Koordinator" in done.err) == (3, True)
    doctor = server.run("gpu", "doctor", "-o", "json")
    assert (doctor.code, doctor.json[0]["rule"]) == (1, "koordinator")


def test_list_reads_a_fleet_in_two_requests(small_server):
    server = small_server()
    gpu_fleet.fill(server, nodes=6, pods=50)
    cards = json.loads(server.run("gpu", "list", "-o", "json", check=True).out)
    assert (len(cards), sum(len(card["pods"]) for card in cards)) == (48, 50)
    assert len(server.requests) == 2
