"""The offline checks: what GKE refuses beyond its CRD, and the selectors of workloads."""

import string

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.classes.manifests import (
    SLICED,
    compute_class,
    namespace,
    pod,
    requiring,
    rules_of,
    selecting,
    text,
    workload,
)
from tpuctl.classes.lint import lint_document
from tpuctl.classes.schema import RULE, SPEC
from tpuctl.documents import parse_documents
from tpuctl.kube.resources import DEPLOYMENT, JOB
from tpuctl.tpu import labels

N4 = {"machineFamily": "n4"}
CUBE = {"tpu": {"type": "tpu7x", "count": 4, "topology": "4x4x4"}}
POLICY = {"placement": {"policyName": "p"}}
RESERVED = {"reservations": {"affinity": "Specific", "specific": [{"name": "r"}]}}
ZONED = {"location": {"zones": ["us-central1-a"]}}
PREFERRED = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "preference": {
                    "matchExpressions": [{"key": labels.COMPUTE_CLASS, "operator": "In", "values": ["a"]}]
                }
            }
        ]
    }
}


def lint(source):
    documents = parse_documents(source if isinstance(source, str) else text(source), "file.yaml")
    return msgspec.to_builtins([finding for document in documents for finding in lint_document(document)])


def mps(clients):
    sharing = {"sharingStrategy": "MPS", "maxSharedClientsPerGPU": clients}
    return {"gpu": {"type": "nvidia-l4", "count": 1, "gpuSharing": sharing}}


def tpu(**changes):
    return {"tpu": CUBE["tpu"] | changes}


@pytest.mark.parametrize(
    ("manifest", "errors", "warnings"),
    [
        (compute_class("gke-mine", N4), ["class-name"], []),
        (compute_class("autopilot", N4), ["class-name"], []),
        (compute_class("a" * 64, N4), ["class-name"], []),
        (compute_class("a" * 63, *[N4 | {"priorityScore": 5}] * 3), [], []),
        (compute_class("a", *[N4 | {"priorityScore": 5}] * 4), ["class-equal-scores"], []),
        (compute_class("a", *[N4] * 11), [], ["class-many-rules"]),
        (compute_class("a", {"tpu": {"type": "tpu7x", "topology": "2x2x1"}}), ["class-tpu-incomplete"], []),
        (compute_class("a", tpu(count=0)), ["class-tpu-incomplete"], []),
        (compute_class("a", CUBE), ["class-tpu-policy"], []),
        (compute_class("a", CUBE | POLICY | RESERVED), [], []),
        (compute_class("a", tpu(topology="2x2x1"), tpu(topology="1x1x1", count=1)), [], []),
        (compute_class("a", tpu(count=64) | POLICY), ["class-tpu-shape"], []),
        (compute_class("a", tpu(topology="4x4") | POLICY), ["class-tpu-shape"], []),
        (compute_class("a", tpu(type="tpu-v6e-slice", topology="4x4")), [], []),
        (compute_class("a", tpu(type="tpu-v7x")), [], ["class-tpu-type"]),
        (compute_class("a", CUBE | POLICY | {"storage": {"bootDiskType": "pd-ssd"}}), ["class-tpu-disk"], []),
        (
            compute_class("a", CUBE | POLICY | {"reservations": {"affinity": "AnyThenFail"}}),
            ["class-tpu-reservation"],
            [],
        ),
        (compute_class("a", mps(1), mps(2), mps(48), mps(49)), [], ["class-gpu-sharing"] * 2),
        (compute_class("a", RESERVED), ["class-reservation-machine"], []),
        (compute_class("a", N4 | RESERVED, priorityDefaults=ZONED), [], ["class-reservation-zones"]),
        (compute_class("a", N4 | RESERVED | {"location": {}}, priorityDefaults=ZONED), [], []),
        (
            compute_class("a", {"nodeLabels": {"team": "a"}}, nodePoolConfig={"nodeLabels": {"team": "b"}}),
            ["class-overlap"],
            [],
        ),
        (
            compute_class("a", N4, nodePoolConfig={"nodeLabels": {"k8s.io/x": "b"}}),
            [],
            ["class-dropped-label"],
        ),
        (
            compute_class("default", N4, nodePoolAutoCreation={}),
            [],
            ["default-leaves-pending", "default-no-auto-creation"],
        ),
        (compute_class("a", N4, description="Costs ${PRICE}"), [], []),
        (pod("p", nodeSelector=selecting("a") | {labels.SPOT: "true"}), ["class-selector-conflict"], []),
        (pod("p", nodeSelector=selecting("a") | {"kubernetes.io/os": "linux"}), [], []),
        (pod("p", nodeSelector=selecting("Performance") | {labels.MACHINE_FAMILY: "c3"}), [], []),
        (pod("p", nodeSelector={labels.SPOT: "true"}), [], []),
        (pod("p", nodeSelector=selecting("COMPUTE_CLASS")), ["class-name"], []),
        (
            workload(
                DEPLOYMENT, "d", nodeSelector=selecting("a"), affinity=requiring(labels.INSTANCE_TYPE, "x")
            ),
            ["class-selector-conflict"],
            [],
        ),
        (
            pod("p", nodeSelector=selecting("a"), affinity=requiring(labels.COMPUTE_CLASS, "b")),
            ["class-selector-conflict"],
            [],
        ),
        (pod("p", affinity=requiring(labels.COMPUTE_CLASS, "a", "b")), [], ["class-not-selected"]),
        (pod("p", affinity=PREFERRED), [], ["class-not-selected"]),
        (workload(JOB, "j", annotations=SLICED, nodeSelector=selecting("a")), [], ["class-on-slice-job"]),
        (namespace("kube-system", {labels.DEFAULT_CLASS: "a"}), ["default-system-namespace"], []),
        (namespace("kube-system", {labels.DEFAULT_CLASS_NON_DAEMONSET: "a"}), [], []),
        (
            namespace("x", {labels.DEFAULT_CLASS: "a", labels.DEFAULT_CLASS_NON_DAEMONSET: "b"}),
            [],
            ["default-ambiguous"],
        ),
    ],
)
def test_verdicts(manifest, errors, warnings):
    findings = lint(manifest)
    assert (rules_of(findings, "error"), rules_of(findings, "warning")) == (errors, warnings)


def test_common_slips_get_their_line_and_the_right_spelling():
    findings = lint(
        "\ufeffapiVersion: cloud.google.com/v1\r\nkind: ComputeClass\r\nmetadata: {name: a}\r\nspec:\r\n"
        "  description:\r\n"
        "  nodePoolConfig: {imageType: COS_CONTAINERD}\r\n"
        "  priorities:\r\n"
        "  - nodePools: [a]\r\n"
        "  - gpus: {type: nvidia-l4}\r\n"
        "  - storage: {bootDiskSizeGb: 100}\r\n"
        "  - minCores: '8'\r\n"
    )
    assert [(item["line"], item["severity"], item["fix"]) for item in findings] == [
        (6, "error", "Did you mean cos_containerd?"),
        (8, "warning", "Did you mean nodepools?"),
        (9, "warning", "Did you mean gpu?"),
        (10, "warning", "Did you mean bootDiskSize?"),
        (11, "error", "Remove the quotes."),
    ]


def test_a_built_in_class_read_back_from_a_cluster_is_clean():
    manifest = compute_class("autopilot", {"podFamily": "general-purpose"}, autopilot={"enabled": True})
    manifest["metadata"] |= {"uid": "1", "managedFields": []}
    assert lint(manifest | {"status": {"conditions": []}}) == []


def test_the_public_classes_get_their_verdicts(reference, tpuctl):
    files = sorted((reference / "public/computeclass").glob("*.yaml"))
    template, h100, *clean = files
    assert len(files) == 6

    raw = tpuctl("lint", template, "-o", "json")
    assert (raw.code, set(rules_of(raw.json))) == (1, {"placeholder"})
    assert ["unexpanded placeholder" in item["message"] for item in raw.json] == [True] * 7
    values = {"TPU_TOPOLOGY": "4x4x4", "RESERVATION_NAME": "r", "PROJECT_ID": "p", "POLICY_NAME": "w"}
    assert lint(string.Template(template.read_text()).substitute(values)) == []

    assert [(item["severity"], item["rule"], item["field"]) for item in lint(h100.read_text())] == [
        ("warning", "class-best-effort", "spec.priorities[0].reservations"),
        ("warning", "class-reservation-ssds", "spec.priorities[0].reservations"),
    ]
    assert [lint(path.read_text()) for path in clean] == [[]] * 4


_KEYS = st.sampled_from(
    sorted({*SPEC, *RULE, "spec", "template", "nodeSelector", "affinity", "replicatedJobs", "labels", "name"})
)
_JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2000) | st.sampled_from(["", "n4", "4x4x4"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["ComputeClass", "Pod", "JobSet", "Deployment", "Namespace"]), _JUNK)
def test_any_content_gets_findings_that_say_where_and_what_to_do(kind, junk):
    for manifest in (compute_class("a", junk), {"kind": kind, "metadata": junk, "spec": junk}):
        assert all(item["line"] and item["fix"] for item in lint(manifest))
