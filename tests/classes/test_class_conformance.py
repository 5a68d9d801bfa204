"""Holds the model, the linter and everything tpuctl generates to the upstream CRD on a real API server."""

import random
from collections.abc import Mapping

import pytest

from tests.classes import generation
from tests.classes.manifests import compute_class, text, upstream_crd
from tests.harness.background import eventually
from tpuctl.classes.authoring import Options
from tpuctl.classes.drafts import draft_from_options
from tpuctl.classes.lint import class_problems
from tpuctl.classes.schema import SPEC
from tpuctl.classes.shapes import Many, Needed
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Rejected
from tpuctl.kube.resources import COMPUTE_CLASS

RULES = (
    "family=n4,spot,min-cores=8,min-memory-gb=32,zones=us-central1-a+us-central1-b",
    "type=n2-standard-8,on-demand,disk-gb=200,disk-type=pd-ssd,local-ssds=2",
    "gpu=nvidia-l4,mps=4,driver=latest",
    "gpu=nvidia-a100-80gb,gpu-count=2,time-sharing=2,mig=1g.10gb",
    "gpu=nvidia-h100-80gb,gpu-count=8,flex-start,max-run=7d,recycle=1h,wait=30m",
    "tpu=tpu7x,topology=4x4x8,reservation=r,reservation-project=p,block=b,sub-block=s,zones=us-central1-c",
    "tpu=tpu7x,topology=2x2x2,policy=mine,flex-start",
    "tpu=tpu7x,topology=1x1x1",
    "tpu=tpu-v6e-slice,topology=2x4,tpu-count=8,spot",
    "family=c4,any-reservation",
    "pools=a+b",
)


@pytest.fixture(scope="module")
def crd(reference):
    return upstream_crd(reference)


@pytest.fixture(scope="module")
def schema(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]


@pytest.fixture(scope="module")
def server(apiserver, crd):
    apiserver.load([crd])
    eventually(lambda: apiserver.request("GET", COMPUTE_CLASS.path()).status == 200)
    return apiserver


def refusal(server, manifest):
    try:
        server.kube.create(manifest, dry_run=True)
    except Rejected as error:
        return error.detail
    return None


def modelled(shape, path=()):
    shape = shape.shape if isinstance(shape, Needed) else shape
    children = (
        shape.items() if isinstance(shape, Mapping) else [(0, shape.item)] if isinstance(shape, Many) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from modelled(child, (*path, key))


def test_the_model_has_exactly_the_fields_of_the_crd(schema):
    assert set(modelled(SPEC)) == set(generation.leaves(schema))


def schema_errors(manifest):
    return [
        problem for problem in class_problems(manifest) if problem.rule in ("class-field", "class-refused")
    ]


def disagreements(server, specs):
    """Also what the server said, so that a test can see that both verdicts occurred."""
    manifests = [COMPUTE_CLASS.manifest("probe", spec=spec) for spec in specs]
    verdicts = map_concurrently(lambda manifest: refusal(server, manifest), manifests, limit=4)
    found = []
    for manifest, verdict in zip(manifests, verdicts, strict=True):
        ours = schema_errors(manifest)
        if bool(ours) != bool(verdict):
            found.append(f"{manifest['spec']!r:.600}: the server says {verdict!r:.300}, lint {ours!r:.300}")
    return found, verdicts


def test_lint_and_the_server_agree_at_the_limits_of_every_field(server, schema):
    passed, refused, rules = [], [], []
    for spec in generation.single_changes(schema):
        if schema_errors(COMPUTE_CLASS.manifest("probe", spec=spec)):
            refused.append(spec)
        elif spec.keys() == {"priorities"} and len(spec["priorities"]) == 1 and "Score" not in str(spec):
            rules += spec["priorities"]
        else:
            passed.append(spec)
    assert len(rules) > 500
    # All that lint passes is tried, many rules to a request; of what it refuses, a sample.
    passed += [{"priorities": rules[start : start + 50]} for start in range(0, len(rules), 50)]
    found, _ = disagreements(server, passed + random.Random(6).sample(refused, 300))
    assert not found, "\n".join(found[:10])


def test_lint_and_the_server_agree_on_combinations_that_reach_every_rule(server, schema):
    specs = {repr(spec): spec for spec in generation.combinations(schema, random.Random(6), 70)}.values()
    found, verdicts = disagreements(server, specs)
    assert not found, "\n".join(found[:10])
    assert verdicts.count(None) > 200
    said = "\n".join(filter(None, verdicts))
    unreached = {
        rule["message"]
        for path in ((), *generation.leaves(schema))
        for rule in generation.schema_at(schema, path).get("x-kubernetes-validations", ())
        # Rules about a single value are the test above's; those about an earlier version need an update.
        if "has(" in rule["rule"] and "oldSelf" not in rule["rule"] and rule["message"] not in said
    }
    assert not unreached


def test_everything_generated_passes_a_strict_dry_run(server):
    everything = {
        "active_migration": True,
        "consolidation_delay": "1h",
        "consolidation_threshold": 0,
        "gpu_consolidation_threshold": 100,
        "description": "yes: no",
        "when_unsatisfiable": "ScaleUpAnyway",
    }
    for options in (
        *(Options((rule,)) for rule in RULES),
        Options(RULES, **everything),
        Options(("family=n4,score=10", "pools=a,score=10"), auto_create=False),
        Options(("pod-family=general-purpose,spot",), autopilot=True),
    ):
        [manifest] = draft_from_options("probe", options).manifests
        assert refusal(server, manifest) is None
    assert "nodePools" in refusal(server, compute_class("probe", {"nodePools": ["a"], "spot": True}))


def test_the_public_classes_apply_and_the_servers_defaults_are_no_difference(server, reference):
    files = sorted((reference / "public/computeclass").glob("0[2-6]*.yaml"))
    stream = "\n---\n".join(path.read_text() for path in files)
    for action in ("created", "unchanged"):
        result = server.run("classes", "create", "-f", "-", "-o", "json", stdin=stream, check=True)
        assert [change["action"] for change in result.json] == [action] * 5


def test_one_refusal_by_the_server_stops_the_whole_file(server):
    good, bad = compute_class("good", {"spot": True}), compute_class("bad", {"spot": True, "gpus": {}})
    result = server.run("classes", "create", "-f", "-", stdin=text(good, bad))
    assert result.code == 1
    assert "Did you mean gpu?" in result.err
    assert server.kube.find(COMPUTE_CLASS, "good", into=dict) is None


def test_a_sandbox_keeps_the_upstream_crd_and_its_own_classes_fit_it(server, crd, lab):
    script = (
        "tpuctl classes create batch --rule family=n4,spot --rule family=n2 >&2"
        " && tpuctl sandbox fault class-stockout class=batch >&2"
        " && tpuctl classes default batch --cluster-wide --yes >&2 && tpuctl classes list -o json"
    )
    options = ("--kubeconfig", server.kubeconfig, "--sub-blocks", "1")
    listed = lab.shell().run("sandbox", "run", *options, "--", "sh", "-c", script, check=True).json
    health = {item["name"]: item["health"] for item in listed}
    assert {health[name] for name in ("batch", "autopilot", "autopilot-spot", "autopilot-arm")} == {"healthy"}
    assert "default" in health
    assert "machineFamily" in refusal(server, compute_class("probe", {"machineFamily": "x" * 11}))
