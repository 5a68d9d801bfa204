"""Rendered and converted jobs against a real API server with the upstream CRDs."""

from shlex import split

import pytest
import yaml

from tests.slices.builders import cube
from tests.submit.samples import CONTAINER, JOB, POD, changed, filled_in, job, rendered, rules
from tpuctl.errors import Rejected
from tpuctl.jobs.submission.files import FileRequest, prepare_files
from tpuctl.kube import resources
from tpuctl.tpu.topology import parse_topology
from tpuctl.tpu.workloads import MAX_POD_SETS

EVERYTHING = (
    "--replicas 10 --across-blocks --containers 2 --script run.sh -e A=$(B) --secret T=hf:token --secret all "
    "--cpu 0.5 --memory 64Gi --mount gs://data/a:/a:ro --mount pvc:b:/b --mount pvc:b:/c "
    "--service-account sa --pull-secret r --priority high -l example.com/team=a "
    "--restart-on-exit-codes 1-255 --deadline 1h "
    "--ttl forever --grace-period 0 --host-network --healthy-only --delete-slices -- one"
)


def upstream_crd(reference, pattern, kind):
    for path in sorted((reference / "upstream").glob(pattern))[-1:]:
        for text in path.read_text().split("\n---\n"):
            if "\nkind: CustomResourceDefinition" in f"\n{text}" and f"    kind: {kind}\n" in text:
                crd = yaml.load(text, yaml.CSafeLoader)
                crd["spec"].pop("conversion", None)
                return crd
    raise AssertionError(f"no CRD of {kind}")


@pytest.fixture(scope="module")
def server(apiserver, reference):
    kinds = (
        ("jobset-*", "JobSet"),
        ("lws-*", "LeaderWorkerSet"),
        ("kueue-*", "LocalQueue"),
        ("kueue-*", "ClusterQueue"),
    )
    apiserver.load([upstream_crd(reference, *kind) for kind in kinds])
    return apiserver


def validate(server, manifest):
    """JobSet's CRD knows the fields of its Job templates; only Kubernetes knows their rules."""
    manifest = changed(manifest, {("metadata", "namespace"): "default"})
    for rule in manifest.get("spec", {}).get("failurePolicy", {}).get("rules", ()):
        rule.setdefault("name", "unnamed")  # as JobSet's webhook does
    server.kube.create(manifest, dry_run=True)
    for entry in manifest["spec"]["replicatedJobs"] if manifest["kind"] == "JobSet" else ():
        spec = {"completionMode": "Indexed"} | entry["template"]["spec"]
        spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")  # JobSet's defaults again
        server.kube.create(resources.JOB.manifest("child", "default", spec=spec), dry_run=True)


@pytest.mark.parametrize(
    "options", ["--topology 16x24x24", f"--topology 2x2x2 {EVERYTHING}"], ids=["bare", "all"]
)
def test_what_submit_renders_passes_a_strict_dry_run(server, tmp_path, options):
    (tmp_path / "run.sh").write_text("echo $1\n")
    for manifest in rendered(server, *options.split(), cwd=tmp_path):
        validate(server, manifest)
    with pytest.raises(Rejected):
        validate(server, changed(manifest, {(*JOB, "backofLimit"): 0}))
    with pytest.raises(Rejected):
        validate(server, changed(manifest, {(*POD, "restartPolicy"): "OnFailure"}))


def test_converted_public_workloads_pass_too(server, reference, tmp_path):
    paths = sorted((reference / "public/workloads").glob("0[356789]-*.yaml"))
    assert len(paths) == 6
    for path in paths:
        (tmp_path / "job.yaml").write_text(filled_in(path))
        for manifest in prepare_files(
            FileRequest([str(tmp_path / "job.yaml")], parse_topology("4x4x4"))
        ).manifests:
            validate(server, manifest)


@pytest.mark.parametrize(
    "changes",
    [
        {(*POD[5:], "restartPolicy"): None},
        {(*CONTAINER[5:], "volumeMounts"): [{"name": "data", "mountPath": "/d"}]},
        {(*CONTAINER[5:], "resources", "requests"): {"google.com/tpu": 2}},
        {(*CONTAINER[5:], "env"): [{"name": "A", "value": 1}]},
        {(*CONTAINER[5:], "name"): "Main"},
        {("completions",): None},
    ],
)
def test_lint_and_the_api_server_refuse_the_same_jobs(server, changes):
    manifest = changed(job(), {("spec", *path): value for path, value in changes.items()})
    assert rules(manifest)
    with pytest.raises(Rejected):
        validate(server, manifest)


def test_the_name_budget_of_a_job_is_the_api_servers(server):
    assert not rules(job("j" * 60))
    validate(server, job("j" * 60))
    assert rules(job("j" * 61)) == {"name-too-long"}
    with pytest.raises(Rejected):
        validate(server, job("j" * 61))


def test_the_limit_on_pod_sets_is_kueues(reference):
    schema = upstream_crd(reference, "kueue-*", "Workload")["spec"]["versions"][-1]["schema"][
        "openAPIV3Schema"
    ]
    assert schema["properties"]["spec"]["properties"]["podSets"]["maxItems"] == MAX_POD_SETS


def test_a_namespace_only_role_can_submit_and_is_told_what_was_not_checked(server, tmp_path):
    queue = resources.LOCAL_QUEUE.manifest("team", "research", spec={"clusterQueue": "cq"})
    server.load([resources.NAMESPACE.manifest("research"), queue, *cube(1)[:1]])
    role = [
        {"apiGroups": ["kueue.x-k8s.io"], "resources": ["localqueues"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch", "delete"]},
        {"apiGroups": ["jobset.x-k8s.io"], "resources": ["jobsets"], "verbs": ["create", "get"]},
    ]
    user = server.user("researcher", role, "research")
    (tmp_path / "run.py").write_text("print(1)\n")
    options = split("--topology 4x8x8 --priority high --secret hf --script run.py -o json")
    result = user.run("submit", "a", "-n", "research", *options, cwd=tmp_path, check=True)
    assert (result.json["name"], result.json["queue"], result.json["warnings"]) == ("a", "team", [])
    hidden = "ClusterQueues, ResourceFlavors, priority classes, the namespace, nodes, Slices"
    assert f"Not allowed to read {hidden}" in result.err
    assert user.run("submit", "b", "-n", "research", "--topology", "2x2x1", "--queue", "typo").code == 1
    assert user.run("submit", "b", "-n", "default", "--topology", "2x2x1").code == 4
