"""Classes and selectors made offline: no test here has a cluster."""

import pytest
import yaml

from tests.classes.manifests import SLICED, compute_class, namespace, pod, selecting, text, workload
from tpuctl.classes.authoring import Options, build_class, parse_rule
from tpuctl.classes.spec import ranks
from tpuctl.classes.versions import features_of, too_new
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.tpu import labels


def test_a_dry_run_prints_the_manifest(tpuctl):
    rules = ("tpu=tpu7x,topology=4X4X8,reservation=r,block=b,sub-block=s,zones=z", "gpu=nvidia-l4,mps=4,spot")
    flags = [f"--rule={rule}" for rule in rules] + ["--active-migration", "--consolidation-delay=1h"]
    manifest = yaml.safe_load(tpuctl("classes", "create", "mix", *flags, "--dry-run", check=True).out)
    reservation = {
        "name": "r",
        "reservationBlock": {"name": "b", "reservationSubBlock": {"name": "s"}},
        "zones": ["z"],
    }
    sharing = {"sharingStrategy": "MPS", "maxSharedClientsPerGPU": 4}
    assert manifest["metadata"] == {"name": "mix", "labels": labels.MANAGED_LABELS}
    assert manifest["spec"] == {
        "priorities": [
            {
                "tpu": {"type": "tpu7x", "topology": "4x4x8", "count": 4},
                "reservations": {"affinity": "Specific", "specific": [reservation]},
                "placement": {"policyName": "tpuctl-tpu7x-static-4x4x8"},
            },
            {"gpu": {"type": "nvidia-l4", "count": 1, "gpuSharing": sharing}, "spot": True},
        ],
        "nodePoolAutoCreation": {"enabled": True},
        "whenUnsatisfiable": "DoNotScaleUp",
        "activeMigration": {"optimizeRulePriority": True},
        "autoscalingPolicy": {"consolidationDelayMinutes": 60},
    }


def test_defaults_depend_on_the_rules_and_the_name():
    pools, default = (build_class(name, Options(("pools=a",)))["spec"] for name in ("mine", "default"))
    assert (pools["nodePoolAutoCreation"], pools["whenUnsatisfiable"]) == ({"enabled": False}, "DoNotScaleUp")
    assert (default["nodePoolAutoCreation"], default["whenUnsatisfiable"]) == (
        {"enabled": True},
        "ScaleUpAnyway",
    )
    assert "placement" not in parse_rule("tpu=tpu7x,topology=2x2x1")


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("famly=n4", "Did you mean family?"),
        ("pools=a,b", "Join several values with +"),
        ("spot=false", "takes no value"),
        ("family=", "needs a value"),
        ("family=n4,family=n2", "appears twice"),
        ("mps=4", "mps needs gpu"),
        ("reservation=r,sub-block=s", "sub-block needs block"),
        ("gpu=l4,mps=2,time-sharing=2", "exclude each other"),
        ("min-cores=many", "not a whole number"),
    ],
)
def test_a_bad_rule_names_its_fault(rule, said):
    with pytest.raises(UsageError) as caught:
        parse_rule(rule)
    assert said in f"{caught.value.message} {caught.value.fix}"


def test_scores_decide_the_order_and_versions_compare_as_numbers():
    scored = compute_class("a", *({"priorityScore": score} for score in (10, 50, 50)))["spec"]
    assert (ranks(scored), ranks({"priorities": [{}, {}]})) == ([2, 1, 1], [1, 2])
    late = {
        version: len(list(too_new(features_of(scored), version, "warning")))
        for version in ("v1.35.2-gke.999000", "v1.35.10-gke.1", "v1.30.0")
    }
    assert list(late.values()) == [1, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (("create", "a", "--rule", "spot,flex-start"), "", "both Spot and flex-start"),
        (("create", "-f", "-"), text(pod("p")), "'Pod', not ComputeClass"),
        (("create", "-f", "-"), text(*[compute_class("a", {"spot": True})] * 2), "a is defined twice"),
        (("create", "-f", "-", "--active-migration"), "", "whole class from the file"),
        (("explain", "-f", "-"), text(pod("p", nodeSelector=["x"])), "spec.nodeSelector: Expected a mapping"),
        (
            ("explain", "-f", "-", "--select=a"),
            text(pod("p", nodeSelector={labels.SPOT: "true"})),
            "GKE rejects",
        ),
        (
            ("explain", "-f", "-", "--select=a"),
            text(workload(resources.JOB, "j", annotations=SLICED)),
            "slic",
        ),
    ],
)
def test_bad_input_exits_2_before_any_cluster_is_asked(tpuctl, arguments, stdin, said):
    result = tpuctl("classes", *arguments, stdin=stdin)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


def test_select_adds_the_selector_to_every_template_and_keeps_the_rest(tpuctl):
    job = workload(resources.JOB, "j", nodeSelector={"team": "a"})
    cron = resources.CRON_JOB.manifest("c", spec={"jobTemplate": {"spec": job["spec"]}})
    given = [namespace("x"), cron, pod("p", nodeSelector=selecting("old"))]
    printed = tpuctl("classes", "explain", "-f", "-", "--select", "batch", stdin=text(*given), check=True).out
    job["spec"]["template"]["spec"]["nodeSelector"] |= selecting("batch")
    given[2]["spec"]["nodeSelector"] = selecting("batch")
    assert list(yaml.safe_load_all(printed)) == given


def test_a_file_that_holds_its_class_and_namespace_is_explained_offline(tpuctl):
    stream = text(
        compute_class("batch", {"machineFamily": "n4"}),
        namespace("x", {labels.DEFAULT_CLASS: "batch"}),
        workload(
            resources.DEPLOYMENT, "web", "x", limits={"nvidia.com/gpu": 1}, nodeSelector={labels.SPOT: "true"}
        ),
    )
    [result] = tpuctl("classes", "explain", "-f", "-", "-o", "json", stdin=stream, check=True).json
    assert (result["compute_class"], result["source"]) == ("batch", "namespace")
    assert [item["rule"] for item in result["findings"]] == ["class-selector-conflict", "class-too-small"]


def test_explain_sees_requests_and_volumes_that_the_machines_cannot_serve(tpuctl):
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    stream = text(
        compute_class("small", {"machineType": "n4-standard-8"}, {"machineType": "n2-standard-4"}),
        compute_class("l4", {"gpu": {"type": "nvidia-l4", "count": 1}}),
        pod("fits", nodeSelector=selecting("small"), limits={"cpu": "7500m"}),
        pod("large", nodeSelector=selecting("small"), limits={"cpu": 8}, volumes=claim),
        pod("no-gpu", nodeSelector=selecting("l4")),
    )
    results = tpuctl("classes", "explain", "-f", "-", "-o", "json", stdin=stream, check=True).json
    assert [[item["rule"] for item in result["findings"]] for result in results] == [
        [],
        ["class-too-small", "class-mixed-disks"],
        ["class-gpu-taint"],
    ]


def test_every_file_counts(tpuctl, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(text(compute_class(name, {"spot": True})))
    files = ("-f", tmp_path / "a", "--filename", tmp_path / "b")
    made = tpuctl("classes", "create", *files, "--dry-run", "-o", "json", check=True).json
    assert [item["metadata"]["name"] for item in made["items"]] == ["a", "b"]
