"""Slice metrics from both sources, and the exported alert rules."""

import math

import msgspec
import pytest
import yaml

from tests.harness.background import eventually
from tpuctl.cloud.monitoring import Distribution
from tpuctl.cluster.slices import Slice
from tpuctl.errors import Unreachable
from tpuctl.kube import resources
from tpuctl.kube.portforward import get_from_pod
from tpuctl.slices.metrics import endpoint
from tpuctl.slices.metrics.controller import summarise
from tpuctl.slices.metrics.timings import timing_of

EXPOSITION = """\
# TYPE tpu_ac_slice_create_time{unit} histogram
tpu_ac_slice_create_time{unit}_bucket{{le="30"}} 2
tpu_ac_slice_create_time{unit}_bucket{{le="60"}} 9
tpu_ac_slice_create_time{unit}_bucket{{le="+Inf"}} 10
tpu_ac_slice_create_time{unit}_sum 470
tpu_ac_slice_create_time{unit}_count 10
# TYPE tpu_ac_slices_created{total} counter
tpu_ac_slices_created{total}{{is_reusable="true"}} 8
tpu_ac_slices_created{total}{{is_reusable="false"}} 2
tpu_ac_slices_reused{total} 30
tpu_ac_problem{total}{{problem="API_SERVER_ERROR"}} 3
"""


@pytest.mark.parametrize(("unit", "total"), [("", ""), ("_seconds", "_total")])
def test_controller_metrics_are_read_with_or_without_suffixes(unit, total):
    metrics = summarise([EXPOSITION.format(unit=unit, total=total), "go_goroutines 80\n"])
    assert msgspec.structs.astuple(metrics.formation) == (10, 47, 42.857, 60, None)
    assert (metrics.created, metrics.reuse_rate, metrics.problems) == (10, 0.75, {"API_SERVER_ERROR": 3})
    assert metrics.deletion.p50 is None


@pytest.mark.parametrize(
    "layout",
    [
        {"explicitBuckets": {"bounds": [20, 40]}},
        {"linearBuckets": {"numFiniteBuckets": 1, "width": 20, "offset": 20}},
        {"exponentialBuckets": {"numFiniteBuckets": 1, "growthFactor": 2, "scale": 20}},
    ],
)
def test_every_bucket_layout_of_cloud_monitoring(layout):
    sent = {"count": "4", "mean": 33, "bucketOptions": layout, "bucketCounts": ["0", "4"]}
    buckets = msgspec.convert(sent, Distribution, strict=False).buckets
    assert buckets == {20: 0, 40: 4, math.inf: 0}
    assert timing_of(buckets, 132).p50 == 30


def test_each_source_is_shown_or_said_to_be_missing(sandbox_factory):
    sandbox = sandbox_factory("real", sub_blocks=2)

    def metrics(**options):
        return sandbox.run("metrics", "-o", "json", **options)

    bare = metrics()
    assert (bare.code, bare.json["missing"].keys()) == (3, {"cloud_monitoring", "controller"})

    sandbox.run("setup", "--yes", check=True)
    for name in ("first", "second"):
        sandbox.run(
            "submit", name, "--topology", "4x4x8", "--env", "TPUCTL_SANDBOX_SECONDS=0", "--wait", check=True
        )
        eventually(lambda: sandbox.kube.list(resources.SLICE, into=Slice)[0].released_at)
    sandbox.run("slices", "prune", "--yes", check=True)
    sandbox.fault("fail-cube")
    report = metrics(check=True).json
    controller, cloud = report["controller"], report["cloud_monitoring"]
    assert (controller["created"], controller["reused"], controller["reuse_rate"]) == (1, 1, 0.5)
    assert (controller["formation"]["count"], controller["admission"]["count"]) == (1, 2)
    assert (cloud["formation"]["ACTIVE"]["count"], cloud["deformation"]["count"]) == (1, 1)
    assert {"topology": "4x4x4", "state": "UNHEALTHY", "count": 1} in cloud["partitions"]

    (pod,) = sandbox.kube.list(resources.POD, endpoint.NAMESPACE, into=dict)
    address = endpoint.NAMESPACE, pod["metadata"]["name"], endpoint.PORT, endpoint.PATH
    assert get_from_pod(sandbox.kube, *address, "not-a-token")[0] == 401
    with pytest.raises(Unreachable, match="port 8081"):
        get_from_pod(sandbox.kube, *address[:2], 8081, "/healthz", "")

    unsigned = sandbox.run("metrics", env={"CLOUDSDK_AUTH_ACCESS_TOKEN": "expired"}, check=True).out
    assert "Cloud Monitoring: missing" in unsigned
    assert "1 (50% of those needed)" in unsigned
    sandbox.kube.delete(resources.SERVICE_ACCOUNT, endpoint.READER, endpoint.NAMESPACE)
    assert "tpuctl setup" in metrics(check=True).json["missing"]["controller"]["fix"]


def test_exported_rules_pass_promtool_and_fire_when_they_should(tpuctl, tool, tmp_path):
    cluster = ("--project", "p", "--location", "l", "--cluster", "c")
    rules = tpuctl("metrics", "--export", "rules", *cluster, check=True).out
    manifests = list(yaml.safe_load_all(tpuctl("metrics", "--export", "manifests", *cluster, check=True).out))
    assert [each["kind"] for each in manifests[-2:]] == ["PodMonitoring", "GlobalRules"]
    assert manifests[-1]["spec"] == yaml.safe_load(rules)

    def series(metric, values, resource="k8s_entity", **labels):
        labels |= {"monitored_resource": resource, "cluster_name": "c", "location": "l"}
        text = ",".join(f'{key}="{value}"' for key, value in labels.items())
        return {"series": f"kubernetes_io:accelerator_{metric}{{{text}}}", "values": values}

    def firing(time, by, expected):
        samples = [{"labels": labels, "value": 1} for labels in expected]
        query = f'count by (alertname, {by}) (ALERTS{{alertstate="firing"}})'
        return {"expr": query, "eval_time": time, "exp_samples": samples}

    cube = {"resource": "k8s_node_pool", "partition_topology": "4x4x4", "state": "UNHEALTHY"}
    inputs = [
        series("slice_state", "1x20", entity_name="stuck", state="ACTIVATING"),
        series("slice_state", "1 0x19", entity_name="fine", state="ACTIVATING"),
        series("slice_state", "0 1x19", entity_name="fine", state="ACTIVE"),
        series("partition_state", "1x20", node_pool_name="broken", **cube),
        series("partition_state", "0x17 1 1 1", node_pool_name="flapping", **cube),
        series("slice_formation_durations_count", "1x20", entity_name="a", end_state="FAILED"),
        series("slice_formation_durations_count", "_x10 1x10", entity_name="b", end_state="FAILED"),
    ]
    late = [
        '{alertname="TpuSliceStuck", entity_name="stuck"}',
        '{alertname="TpuCubeUnhealthy", node_pool_name="broken"}',
        '{alertname="TpuSliceFormationsFailing"}',
    ]
    checks = [firing("3m", "entity_name", []), firing("20m", "entity_name, node_pool_name", late)]
    scenario = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "rules.yaml").write_text(rules)
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [scenario]}))
    tpuctl.program(tool("promtool"), "check", "rules", tmp_path / "rules.yaml", check=True)
    tpuctl.program(tool("promtool"), "test", "rules", tmp_path / "test.yaml", check=True)
