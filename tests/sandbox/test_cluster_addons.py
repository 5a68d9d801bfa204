"""Installing controllers in the sandbox, and what a bare API server lacks."""

import pytest
import yaml

from tests.harness.background import eventually
from tests.sandbox.bench import REUSE_FLAGS, bare_bench, job_spec, jobset
from tpuctl.kube import resources
from tpuctl.kube.resources import CONFIG_MAP, DEPLOYMENT, JOB, JOBSET, NAMESPACE, NODE, POD, SLICE, WORKLOAD
from tpuctl.tpu import labels

KEY, KUEUE = "controller_manager_config.yaml", ("kueue-controller-manager", "kueue-system")
GATE = "TASRespectNodeAffinityPreferred"


@pytest.fixture(scope="module")
def upstream(reference):
    files = ("kueue-v0.18.6.yaml", "jobset-v0.12.0.yaml", "lws-v0.8.0.yaml", "crd-slice.yaml")
    texts = ((reference / "upstream" / name).read_text() for name in files)
    return [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each]


@pytest.fixture(scope="module")
def small(lab):
    with bare_bench(lab, "small") as bench:
        yield ready(bench, None)


@pytest.fixture(scope="module")
def real(lab, tool, upstream):
    """The real server gets the real manifests, schemas and webhooks included."""
    tool("kube-apiserver")
    with bare_bench(lab, "real") as bench:
        bench.apply(upstream[-1])
        yield ready(bench, upstream)


@pytest.fixture(params=["small", "real"])
def bench(request):
    return request.getfixturevalue(request.param)


def ready(bench, addons):
    bench.add_cubes(1)
    bench.install(REUSE_FLAGS, addons)
    bench.add_queues()
    return bench


def configure_kueue(bench, change):
    config = yaml.safe_load(bench.get(CONFIG_MAP, "kueue-manager-config", KUEUE[1])["data"][KEY])
    change(config)
    bench.patch(CONFIG_MAP, "kueue-manager-config", {"data": {KEY: yaml.safe_dump(config)}}, KUEUE[1])


def restart_kueue(bench, **container):
    pod = bench.get(DEPLOYMENT, *KUEUE)["spec"]["template"]
    pod["spec"]["containers"][0] |= container
    pod["metadata"]["annotations"] = {"restart": str(bench.get(DEPLOYMENT, *KUEUE)["metadata"]["generation"])}
    bench.patch(DEPLOYMENT, KUEUE[0], {"spec": {"template": pod}}, KUEUE[1])


def wait_for_crash(bench, text):
    def crashed():
        for pod in bench.list(POD, KUEUE[1]):
            if "CrashLoopBackOff" in str(pod["status"]):
                path = POD.path(pod["metadata"]["name"], KUEUE[1], "log")
                return text in bench.server.request("GET", path).data.decode()
        return False

    eventually(crashed)


def wait_for_rollout(bench):
    eventually(lambda: bench.is_rolled_out(bench.get(DEPLOYMENT, *KUEUE)))


def test_kueue_crash_loops_on_gates_it_cannot_take_while_its_old_pod_serves(bench):
    configure_kueue(bench, lambda config: config.update(featureGates={GATE: True}))
    restart_kueue(bench, image="kueue:v0.16.6")
    wait_for_crash(bench, "Unable to set flag gates for known features")
    eventually(lambda: bench.get(DEPLOYMENT, *KUEUE)["status"].get("unavailableReplicas") == 1)
    assert bench.get(DEPLOYMENT, *KUEUE)["status"]["availableReplicas"] == 1
    restart_kueue(bench, image="kueue:v0.18.6", args=["--feature-gates=MultiKueue=false"])
    wait_for_crash(bench, "conflicting feature gates detected")
    configure_kueue(bench, lambda config: config.pop("featureGates"))
    wait_for_rollout(bench)


def test_the_deletion_label_works_only_once_kueue_copies_it(bench):
    def slices_left_by(name):
        bench.apply(jobset(name, "2x2x1", labels={labels.ENFORCE_SLICE_DELETION: "true"}, seconds=0))
        bench.wait(WORKLOAD, name, Finished="Succeeded")
        bench.clear_jobs(slices=False)
        return [each for each in bench.list(SLICE) if "deletionTimestamp" not in each["metadata"]]

    configure_kueue(
        bench, lambda c: c["integrations"].update(labelKeysToCopy=[labels.ENFORCE_SLICE_DELETION])
    )
    assert len(slices_left_by("before-restart")) == 1
    restart_kueue(bench)
    wait_for_rollout(bench)
    assert slices_left_by("after-restart") == []


def test_a_crashed_controller_fails_its_webhook_until_repaired(bench):
    def create():
        manifest = jobset("probe", "2x2x1")
        return bench.server.request("POST", f"{JOBSET.path(None, 'default')}?dryRun=All", manifest)

    bench.fault("crash-controller")
    wait_for_crash(bench, "staged")
    assert "failed calling webhook" in create().json()["message"]
    bench.fault("repair")
    eventually(lambda: create().status == 201)


def test_owners_and_namespaces_take_their_contents_with_them(bench):
    bench.apply(NAMESPACE.manifest("team"))
    eventually(lambda: bench.get(resources.SERVICE_ACCOUNT, "default", "team"))
    [job] = bench.apply(JOB.manifest("job", "team", spec=job_spec("2x2x1", seconds="inf")))
    script = CONFIG_MAP.manifest("script", "team")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": job["metadata"]["uid"]}
    script["metadata"]["ownerReferences"] = [owner]
    bench.apply(script, JOB.manifest("other", "team", spec=job_spec("2x2x1", seconds="inf")))
    eventually(lambda: len(bench.list(POD, "team", fields="status.phase=Running")) == 2)

    bench.kube.delete(JOB, "job", "team", propagation="Foreground")
    eventually(lambda: not bench.get(JOB, "job", "team"))
    assert not bench.get(CONFIG_MAP, "script", "team")
    assert len(bench.list(POD, "team")) == 1
    bench.kube.delete(NAMESPACE, "team")
    eventually(lambda: not bench.get(NAMESPACE, "team") and not bench.list(POD, "team"))


def test_a_pod_that_fits_nowhere_says_why(bench):
    container = {"name": "main", "image": "x", "resources": {"requests": {"cpu": "500"}}}
    bench.apply(POD.manifest("greedy", "default", spec={"containers": [container]}))
    bench.wait(POD, "greedy", PodScheduled="2 Insufficient cpu")
    bench.kube.delete(POD, "greedy", "default")


def test_upstream_webhooks_and_api_services_are_served_without_drift(real, upstream):
    real.wait(resources.API_SERVICE, "v1beta2.visibility.kueue.x-k8s.io", Available="True")
    assert real.server.request("GET", "/apis/kueue.x-k8s.io/v1beta1/clusterqueues/cq").status == 200
    for manifest in upstream:
        if "webhooks" in manifest or manifest.get("spec", {}).keys() & {"conversion", "service", "ports"}:
            place = manifest["metadata"]["name"], manifest["metadata"].get("namespace")
            before = real.get(real.kube.resource_of(manifest), *place)
            after = real.kube.apply(manifest, dry_run=True)
            for key in ("spec", "webhooks"):
                assert after.get(key) == before.get(key)


def test_with_real_controllers_only_the_hardware_runs(lab):
    with bare_bench(lab, "small", real_controllers=True, kubeconfig="given") as bench:
        bench.apply(NAMESPACE.manifest("kube-node-lease"), NODE.manifest("foreign"))
        bench.add_cubes(1)
        ours = bench.list(NODE, labels=labels.NODE_POOL)
        assert len(ours) == 16
        bench.apply(JOB.manifest("job", "default", spec=job_spec("2x2x1")))
        for name, node in (("theirs", "foreign"), ("ours", ours[0]["metadata"]["name"])):
            spec = {"nodeName": node, "containers": [{"name": "main", "image": "x"}]}
            bench.apply(POD.manifest(name, "default", spec=spec))
        bench.wait(POD, "ours", Ready="True")
        assert {pod["metadata"]["name"]: pod["status"]["phase"] for pod in bench.pods()} == {
            "ours": "Running",
            "theirs": "Pending",
        }
        leases = resources.Resource("coordination.k8s.io/v1", "Lease", "leases")
        eventually(lambda: len(bench.list(leases)) == 16)
        late, unknown = ours[1]["metadata"]["name"], [{"type": "Ready", "status": "Unknown"}]
        kube = bench.server.kube
        kube.patch(NODE, late, None, {"status": {"conditions": unknown}}, subresource="status")
        eventually(lambda: kube.get(NODE, late, into=dict)["status"]["conditions"][0]["status"] == "True")
