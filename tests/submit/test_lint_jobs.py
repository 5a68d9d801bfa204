"""`lint` and the conversion of `submit -f --topology`."""

import json
import random

import pytest
import yaml

from tests.harness import recordings
from tests.submit import samples
from tests.submit.samples import (
    ACCELERATOR,
    CONTAINER,
    EXCLUSIVE,
    JOB,
    POD,
    QUEUE,
    SLICE,
    STATIC_TOPOLOGY,
    TEMPLATE,
    TOPOLOGY,
    at,
    changed,
    filled_in,
    findings,
    job,
    jobset,
    lws,
    ray_cluster,
    ray_job,
    rendered,
    rules,
)
from tpuctl.errors import UsageError
from tpuctl.jobs.submission.files import FileRequest, prepare_files
from tpuctl.tpu.topology import parse_topology
from tpuctl.yaml_writing import to_yaml

LABEL = ("metadata", "labels", QUEUE)
ANNOTATION = (*TEMPLATE, "metadata", "annotations", TOPOLOGY)
SELECTOR = (*POD, "nodeSelector")
LIMITS = (*CONTAINER, "resources", "limits")
TERMS = (
    *POD,
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
)
GROUP = ("spec", "leaderWorkerTemplate")


def demand(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def terms(*expressions):
    return {TERMS: [{"matchExpressions": list(expressions)}]}


def converted(tmp_path, text, topology="4x4x8", **options):
    (tmp_path / "job.yaml").write_text(text)
    shape = topology and parse_topology(topology)
    return prepare_files(FileRequest([str(tmp_path / "job.yaml")], shape, **options))


CASES = [
    *((kind(), {}, set()) for kind in samples.KINDS),
    (jobset(), {LABEL: None}, {"queue-label-missing"}),
    (jobset(), {LABEL: ""}, {"queue-label-missing"}),
    (jobset(), {LABEL: None, ("metadata", "annotations", QUEUE): "lq"}, {"queue-label-misplaced"}),
    (jobset(), {LABEL: None, (*TEMPLATE, *LABEL): "lq"}, {"queue-label-misplaced"}),
    (jobset(), {ANNOTATION: None}, {"topology-missing"}),
    (jobset(), {ANNOTATION: None, ("metadata", "annotations", TOPOLOGY): "4x4x4"}, {"topology-misplaced"}),
    (jobset(), {ANNOTATION: None, (*SELECTOR, TOPOLOGY): "4x4x4"}, {"topology-misplaced"}),
    (jobset(), {ANNOTATION: "4X4X4"}, {"topology-invalid"}),
    (jobset(), {ANNOTATION: "${SHAPE}"}, {"placeholder"}),
    (jobset(), {(*POD, "serviceAccountName"): "$ACCOUNT"}, {"placeholder"}),
    (jobset(), {(*CONTAINER, "image"): "<CHANGE ME>"}, {"placeholder"}),
    (jobset(), {(*CONTAINER, "env"): [{"name": "PROMPT", "value": "<BOS> costs $USD"}]}, set()),
    (jobset(topology="16x16x16", pods=1024), {}, {"topology-large"}),
    (jobset(), {(*SELECTOR, ACCELERATOR): None}, {"accelerator-selector"}),
    (jobset(), {(*SELECTOR, ACCELERATOR): None} | terms(demand(ACCELERATOR, "tpu7x")), set()),
    (jobset(), {(*SELECTOR, ACCELERATOR): "tpu-v6e-slice", ANNOTATION: None}, {"other-accelerator"}),
    # The webhook's division truncates, so it lets this one through to wait for ever.
    (jobset(topology="4x12x16", pods=193), {}, {"pod-count", "completions"}),
    (jobset(topology="2x2x1", pods=1), {(*JOB, "parallelism"): None}, {"pod-count"}),
    (jobset(), {(*JOB, "completions"): None}, {"completions"}),
    (jobset(), {(*LIMITS, "google.com/tpu"): "2"}, {"chips-per-pod"}),
    (jobset(), {LIMITS[:-1]: {"requests": {"google.com/tpu": 4}}}, {"chips-per-pod", "chip-request"}),
    (jobset(), {(*JOB[:3], "replicas"): 145}, {"larger-than-a-block"}),
    (jobset(), {(*SELECTOR, STATIC_TOPOLOGY): "4x4x4"}, {"static-selector"}),
    (jobset(), terms(demand(SLICE, "mine")), {"static-selector"}),
    (jobset(), terms(demand(SLICE, "theirs", operator="NotIn")), set()),
    (
        jobset(),
        {("metadata", "annotations", EXCLUSIVE): "cloud.google.com/gke-nodepool"},
        {"exclusive-topology"},
    ),
    (jobset(), {LABEL: None, (*SELECTOR, SLICE): "mine"}, {"hand-made-slice"}),
    (jobset(), {(*POD, "tolerations"): None}, {"toleration-missing"}),
    (jobset(), {(*POD, "hostNetwork"): True}, {"host-network-dns"}),
    (jobset(), {(*POD, "restartPolicy"): "Always"}, {"restart-policy"}),
    (
        jobset(),
        {(*POD, "restartPolicy"): None, (*JOB, "podFailurePolicy"): {"rules": []}},
        {"restart-policy"},
    ),
    (jobset(), {(*CONTAINER, "volumeMounts"): [{"name": "data", "mountPath": "/d"}]}, {"unknown-reference"}),
    (jobset(), {(*CONTAINER, "image"): None}, {"image-invalid"}),
    (jobset(), {(*CONTAINER, "command"): ["sh", "-c", "echo ${HOME}"]}, set()),
    (
        jobset(),
        {(*CONTAINER, "env"): [{"name": "A", "value": 1}], LABEL: None},
        {"wrong-type", "queue-label-missing"},
    ),
    (jobset(), {(*JOB, "parallelism"): "8"}, {"wrong-type", "pod-count"}),
    (jobset(), {("metadata", "labels", "team"): "a b"}, {"label-invalid"}),
    (jobset(), {("kind",): "Jobset"}, {"kind-unsupported"}),
    (jobset(), {("kind",): "JobSte"}, {"kind-unsupported"}),
    (jobset(), {("apiVersion",): "v1", ("kind",): "pod"}, {"kind-unsupported"}),
    (jobset(), {("apiVersion",): "cloud.google.com/v1", ("kind",): "computeclass"}, {"kind-unsupported"}),
    (jobset(), {("kind",): "Job Set.yaml"}, {"kind-unsupported"}),
    (jobset(), {("apiVersion",): "ray.io/v1", ("kind",): "RayCronJob"}, set()),
    (jobset(), {("apiVersion",): "batch/v1"}, {"api-version"}),
    (jobset(), {("spec",): None}, {"field-missing"}),
    (
        jobset(),
        {
            ("spec", "replicatedJobs"): [
                {"name": f"j{n}", "template": {"spec": job()["spec"]}} for n in range(11)
            ]
        },
        {"too-many-pod-sets"},
    ),
    (jobset("t" * 45), {}, set()),
    (jobset("t" * 26), {("spec", "coordinator"): {"replicatedJob": "worker"}}, {"name-too-long"}),
    (jobset("Train"), {}, {"name-invalid"}),
    (job(), {("spec", "completionMode"): None}, {"not-indexed"}),
    (job(), {("kind",): "Deployment"}, {"kind-unsupported"}),
    (lws(), {(*GROUP, "size"): 3}, {"pod-count"}),
    (lws(), {(*GROUP, "leaderTemplate"): None}, set()),
    (
        lws(),
        {(*GROUP, "leaderTemplate"): {"spec": {"containers": [{"name": "a", "image": "a"}]}}},
        {"leader-differs"},
    ),
    (lws(), {GROUP: {"size": 32, "workerTemplate": samples.template("4x4x8")}}, {"group-above-a-cube"}),
    (ray_job(), {("spec", "shutdownAfterJobFinishes"): None}, {"ray-shutdown"}),
    (ray_job("r" * 48), {}, {"name-too-long"}),
    (ray_cluster(), {("spec", "workerGroupSpecs", 0, "numOfHosts"): None}, {"pod-count"}),
    (ray_cluster(), {("spec", "enableInTreeAutoscaling"): True}, {"ray-autoscaling"}),
]


@pytest.mark.parametrize(("manifest", "changes", "expected"), CASES)
def test_each_fault_is_found_and_nothing_else(manifest, changes, expected):
    assert rules(changed(manifest, changes)) == expected


def test_every_rejection_recorded_from_the_real_webhooks_is_caught():
    caught = {
        "unsorted": (jobset(topology="4x8x4", pods=32), "non-decreasing order"),
        "not-multiple-of-4": (jobset(topology="4x4x6", pods=24), "multiple of 4"),
        "pod-count": (jobset(pods=8), "takes 16 pods"),
        "name-too-long": (jobset("t" * 50), "may have 45"),
    }
    assert caught.keys() == json.loads((recordings.DIRECTORY / "webhook-rejections.json").read_text()).keys()
    for manifest, words in caught.values():
        assert any(item.severity == "error" and words in item.message for item in findings(manifest))


def test_jobs_that_the_real_controllers_ran_or_skipped():
    def recorded(name):
        return next(item for item in recordings.read(name)["objects"] if item["kind"] == "JobSet")

    assert rules(recorded("life-1-slices-created")) == set()
    assert rules(recorded("stuck-no-toleration")) == {"toleration-missing"}
    assert rules(recorded("stuck-no-topology-annotation")) == {"topology-missing"}


STATIC = {"topology-missing", "static-selector"}
VERDICTS = {
    **{number: set() for number in ("01", "02", "03", "04", "10")},
    "05": {"queue-label-missing"},
    "06": {"hand-made-slice"},
    "07": {"hand-made-slice"},
    "08": STATIC | {"queue-label-missing", "exclusive-topology"},
    "09": STATIC | {"toleration-missing"},
}


@pytest.mark.parametrize("number", VERDICTS)
def test_public_workloads_get_their_verdicts_and_convert(reference, tmp_path, number):
    [path] = (reference / "public/workloads").glob(f"{number}-*.yaml")
    unfilled = {"placeholder"} if number in ("02", "03", "05", "08", "09") else set()
    assert rules(path.read_text()) == VERDICTS[number] | unfilled
    assert rules(filled_in(path)) == VERDICTS[number]
    shape = "2x2x2" if number in ("02", "03", "04") else "4x4x20" if number == "10" else "4x8x8"
    prepared = converted(tmp_path, filled_in(path), shape)
    assert prepared.findings == []
    assert bool(prepared.changes) == bool(VERDICTS[number])
    assert converted(tmp_path, to_yaml(*prepared.manifests), shape).changes == []


def test_lint_reports_file_line_field_and_fix_and_exits_by_severity(tpuctl, tmp_path):
    text = to_yaml(job(), changed(jobset(), {(*JOB, "parallelism"): 8}))
    (tmp_path / "bad.yaml").write_text(text)
    result = tpuctl("lint", "bad.yaml", "-", "-o", "json", stdin=to_yaml(lws()), cwd=tmp_path)
    assert result.code == 1
    assert result.json == [
        {
            "severity": "error",
            "rule": "pod-count",
            "message": "4x4x4 takes 16 pods of 4 chips, but parallelism is 8.",
            "fix": "Set parallelism to 16.",
            "file": "bad.yaml",
            "line": text.splitlines().index("        parallelism: 8") + 1,
            "field": "spec.replicatedJobs[0].template.spec.parallelism",
        }
    ]
    clean = tpuctl("lint", "-", "-o", "json", stdin=json.dumps(ray_job()))
    assert (clean.code, clean.json) == (0, [])
    unreadable = tpuctl("lint", "missing.yaml", "-", "bad.yaml", cwd=tmp_path)
    assert unreadable.code == 2
    assert "Cannot read missing.yaml" in unreadable.err
    assert "holds no manifest" in unreadable.err
    assert "[pod-count]" in unreadable.out


def test_a_file_gives_the_same_findings_however_it_was_saved():
    text = to_yaml(changed(jobset(), {ANNOTATION: None}))
    as_list = to_yaml({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(text)]})
    nulls = text.replace("metadata:\n  name", "metadata:\n  annotations:\n  name")
    forms = (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        f"---\n# a\n---\n{text}---\n",
    )
    for form in (*forms, as_list, nulls):
        assert rules(form) == {"topology-missing"}


def test_findings_never_quote_a_secret():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}
    found = findings(secret | {"stringData": {"a": 987654, "b": "x${s3cret}", "c": ["s3cret"]}})
    assert len(found) == 3
    assert "s3cret" not in str(found)
    assert "987654" not in str(found)


def test_conversion_shows_its_changes_and_keeps_all_else(tpuctl):
    own = {(*CONTAINER, "args"): ["$(A)", "no"], (*SELECTOR, "team"): "a", ("spec", "unknown"): {"kept": 1.5}}
    static = {
        LABEL: None,
        ANNOTATION: None,
        (*SELECTOR, STATIC_TOPOLOGY): "4x4x4",
        ("metadata", "annotations"): {EXCLUSIVE: "cloud.google.com/gke-nodepool", "note": "b"},
    }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "peers"},
        "spec": {"clusterIP": "None"},
    }
    text = to_yaml(service, changed(jobset(), own | static))
    result = tpuctl("submit", "-f", "-", "--topology", "4x4x8", "--dry-run", stdin=text, check=True)
    expected = changed(jobset(topology="4x4x8", pods=32), own | {("metadata", "annotations"): {"note": "b"}})
    assert list(yaml.safe_load_all(result.out)) == [service, expected]
    assert "~ spec.replicatedJobs[0].template.spec.parallelism: 16 -> 32" in result.err
    assert sorted(line.split()[0] for line in result.err.splitlines()[1:]) == list("++--~~")
    refused = tpuctl("submit", "-f", "-", "--dry-run", stdin=text)
    assert (refused.code, refused.out) == (1, "")
    assert "[static-selector]" in refused.err


def test_conversion_edits_affinity_without_changing_its_meaning(tmp_path):
    zone = demand("topology.kubernetes.io/zone", "a")
    mixed = changed(jobset(), terms(demand(STATIC_TOPOLOGY, "4x4x4"), zone, demand(SLICE, "mine")))
    [result] = converted(tmp_path, to_yaml(mixed)).manifests
    assert at(result, TERMS) == [{"matchExpressions": [zone]}]
    [result] = converted(tmp_path, to_yaml(changed(jobset(), terms(demand(SLICE, "mine"))))).manifests
    assert at(result, TERMS[:-2]) == {}
    healthy = changed(jobset(), {(*SELECTOR, "cloud.google.com/gke-tpu-partition-4x4x4-state"): "HEALTHY"})
    [result] = converted(tmp_path, to_yaml(healthy), "2x2x2").manifests
    assert at(result, SELECTOR) == {
        ACCELERATOR: "tpu7x",
        "cloud.google.com/gke-tpu-partition-2x2x2-state": "HEALTHY",
    }


def test_options_outrank_the_file_and_settings_only_fill_gaps(tpuctl, tmp_path):
    def queue(manifest, **options):
        return at(converted(tmp_path, to_yaml(manifest), None, **options).manifests[0], LABEL[:-1]).get(QUEUE)

    assert queue(jobset(), default_queue="mine") == "lq"
    assert queue(changed(jobset(), {LABEL: None}), default_queue="mine") == "mine"
    assert queue(changed(jobset(), {LABEL: None, (*SELECTOR, SLICE): "a"}), default_queue="mine") is None
    [result] = rendered(tpuctl, "-f-", "--queue=mine", "--priority=high", "-n", "a", stdin=to_yaml(jobset()))
    marks = {QUEUE: "mine", "kueue.x-k8s.io/priority-class": "high"}
    assert result["metadata"] == {"name": "train", "namespace": "a", "labels": marks}
    for text, message in (
        (to_yaml(result), "names namespace a, not b"),
        (to_yaml(job(), job()), "twice"),
        ("", "no job"),
    ):
        with pytest.raises(UsageError, match=message):
            converted(tmp_path, text, None, namespace="b")


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from paths_in(item, (*path, key))


def test_no_mutation_of_a_manifest_crashes_lint_or_conversion(tmp_path):
    extras = terms(demand(SLICE, "a"), demand(ACCELERATOR, "tpu7x")) | {
        ("spec", "coordinator"): {"replicatedJob": "worker", "podIndex": 0},
        ("spec", "successPolicy"): {"targetReplicatedJobs": ["worker"]},
        ("metadata", "annotations"): {EXCLUSIVE: SLICE},
        (*JOB, "podFailurePolicy"): {"rules": [{"onExitCodes": {"containerName": "main"}}]},
        (*POD, "volumes"): [{"name": "a", "secret": {"secretName": "a"}}],
        (*CONTAINER, "volumeMounts"): [{"name": "a", "mountPath": "/a"}],
        (*CONTAINER, "env"): [{"name": "A", "value": "${A}"}],
    }
    seeds = [changed(jobset(), extras), *(kind() for kind in samples.KINDS)]
    junk = [
        None,
        "",
        "x",
        "²",
        "7",
        0,
        -1,
        10**30,
        1.5,
        True,
        [],
        [None],
        [[]],
        {},
        {"a": {}},
        [{}],
        "Job",
        "RayJob",
        "Pod",
    ]
    chance, refused = random.Random(1), 0
    for _ in range(600):
        manifest = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            manifest = changed(manifest, {chance.choice(list(paths_in(manifest))): chance.choice(junk)})
        found = findings(manifest)
        assert all(item.message and item.line and (item.fix or item.severity == "info") for item in found)
        refused += bool(found)
        try:
            converted(tmp_path, to_yaml(manifest), chance.choice(["2x2x1", "4x4x8"]))
        except UsageError as error:
            assert "no job" in error.message or "nothing to convert" in error.message
    assert refused > 400
