"""What needs no cluster: manifests, lint, resource rules, flags and alert rules."""

import copy

import pytest
import yaml

from tests.gpu.gpu_objects import ALLOCATION, GIB, HAMI, K, asking, pod
from tpuctl.documents import parse_documents
from tpuctl.gpu import flags
from tpuctl.gpu.allocation import BadAllocation, Share, hook_environment, parse_allocation
from tpuctl.gpu.demand import InvalidDemand, demand_of
from tpuctl.gpu.lint import lint_document
from tpuctl.gpu.records import Container
from tpuctl.yaml_writing import to_yaml

CORE, MEMORY, RATIO, SHARED = (
    K + name for name in ("gpu-core", "gpu-memory", "gpu-memory-ratio", "gpu.shared")
)


def rendered(tpuctl, *options):
    return tpuctl(
        "gpu", "submit", "x", "--image", "cuda", "--dry-run", "-o", "json", *options, check=True
    ).json


@pytest.mark.parametrize(
    ("tier", "kind", "qos", "band", "percent", "deadline"),
    [
        ("online", "Deployment", "LS", "koord-prod", "50", None),
        ("tuning", "Job", "LS", "koord-mid", "100", 3600),
        ("offline", "Job", "BE", "koord-batch", "25", None),
    ],
)
def test_tiers(tpuctl, tier, kind, qos, band, percent, deadline):
    made = rendered(tpuctl, "--tier", tier)
    marks, spec = made["spec"]["template"]["metadata"]["labels"], made["spec"]["template"]["spec"]
    assert (made["kind"], made["spec"].get("activeDeadlineSeconds")) == (kind, deadline)
    assert (marks[K + "qosClass"], spec["priorityClassName"], spec["schedulerName"]) == (
        qos,
        band,
        "koord-scheduler",
    )
    assert spec["containers"][0]["resources"]["limits"] == {SHARED: "1", CORE: percent, RATIO: percent}
    assert (HAMI.items() <= marks.items()) == (spec.get("nodeSelector") == HAMI) == (percent != "100")


def test_amounts_are_totals_and_text_stays_text(tpuctl):
    made = rendered(tpuctl, "--cards", 2, "--core", 30, "--memory", "6Gi", "--advisory", "--", "echo", "$(A)")
    (container,) = made["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"] == {SHARED: "2", CORE: "60", MEMORY: "12Gi"}
    assert container["env"] == [{"name": "CUDA_MEM_LIMIT", "value": "6144M"}]
    assert container["command"] == ["echo", "$$(A)"]
    assert "HAMi" not in str(made)


def test_a_pod_gets_secrets_volumes_and_host_resources(tpuctl, tmp_path):
    (tmp_path / "run.env").write_text('MODE=fast\nNOTE="a $(B)"\nCUDA_VISIBLE_DEVICES=0\n')
    options = (
        "-e MODE=slow --secret TOKEN=hf:token --secret wandb --cpu 4 --host-memory 32Gi --memory 8Gi "
        "--mount gs://models:/models:ro --mount pvc:data:/data --service-account reader --pull-secret hub"
    )
    template = rendered(tpuctl, "--env-file", tmp_path / "run.env", *options.split())["spec"]["template"]
    spec, (container,) = template["spec"], template["spec"]["containers"]
    assert container["env"] == [
        {"name": "MODE", "value": "slow"},
        {"name": "NOTE", "value": "a $$(B)"},
        {"name": "CUDA_VISIBLE_DEVICES", "value": "0"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}},
    ]
    assert container["envFrom"] == [{"secretRef": {"name": "wandb"}}]
    limits = {SHARED: "1", MEMORY: "8Gi", "memory": "32Gi"}
    assert container["resources"] == {"requests": limits | {"cpu": "4"}, "limits": limits}
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    at = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert at["/dev/shm"]["emptyDir"] == {"medium": "Memory"}
    assert at["/models"]["csi"]["volumeAttributes"]["bucketName"] == "models"
    assert at["/data"]["persistentVolumeClaim"] == {"claimName": "data"}
    assert template["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == ("reader", [{"name": "hub"}])


def test_mps_is_gkes_own(tpuctl):
    made = rendered(tpuctl, "--mps")
    spec = made["spec"]["template"]["spec"]
    assert (spec["hostIPC"], spec["nodeSelector"]) == (
        True,
        {"cloud.google.com/gke-gpu-sharing-strategy": "mps"},
    )
    assert spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert "schedulerName" not in spec and "HAMi" not in str(made)
    assert "/dev/shm" not in str(made)


@pytest.mark.parametrize(
    "options",
    [
        "--mps --core 50",
        "--node-selector cloud.google.com/gke-gpu-sharing-strategy=mps",
        "--memory 8",
        "--memory 8Gi --memory-ratio 50",
        "--tier online --deadline 1h",
        "-e NVIDIA_VISIBLE_DEVICES=all",
        "-e CUDA_VISIBLE_DEVICES=1",
        "-- MODE=fast python",
    ],
)
def test_bad_submissions(tpuctl, options):
    done = tpuctl("gpu", "submit", "--image", "cuda", "--dry-run", *options.split())
    assert (done.code, done.out) == (2, "")


@pytest.mark.parametrize(
    ("containers", "expected"),
    [
        ([{"nvidia.com/gpu": 2}], (2, 100, 0, 100)),
        ([{K + "gpu": 200}], (2, 100, 0, 100)),
        ([{CORE: 50, MEMORY: 8 * GIB}], (1, 50, 8 * GIB, 0)),
        ([{SHARED: 2, RATIO: 100}], (2, 0, 0, 50)),
        ([{RATIO: 50}, {RATIO: 50}], (2, 0, 0, 50)),
        ([{CORE: 50}], None),
        ([{SHARED: 1}], None),
        ([{MEMORY: GIB, RATIO: 50}], None),
        ([{"nvidia.com/gpu": 1, RATIO: 50}], None),
        ([{RATIO: 150}], None),
        ([{SHARED: 2, RATIO: 51}], None),
    ],
)
def test_resource_sets(containers, expected):
    if expected:
        assert demand_of(containers) == expected
    else:
        with pytest.raises(InvalidDemand):
            demand_of(containers)


def test_hami_follows_the_first_card_and_spares_a_whole_one():
    part, whole = Share(3, None, None, GIB, 4), Share(0, None, 100, 24 * GIB, 100)
    assert hook_environment([whole, part], hami=True) == {"NVIDIA_VISIBLE_DEVICES": "0,3"}
    assert hook_environment([part], hami=True).keys() == {
        "NVIDIA_VISIBLE_DEVICES",
        "CUDA_DEVICE_MEMORY_LIMIT",
        "LD_PRELOAD",
    }


@pytest.mark.parametrize(
    "text", ["[]", '{"gpu": [{"minor": "1"}]}', '{"gpu": [{"resources": {"a": "1e999999"}}]}']
)
def test_unreadable_allocations(text):
    with pytest.raises(BadAllocation):
        parse_allocation(text)


@pytest.mark.parametrize(
    ("args", "version", "gate", "on"),
    [
        (["-feature-gates=AllAlpha=true"], "v1.8.0", "GPUEnvInject", True),
        (["--feature-gates", "GPUEnvInject=false,AllAlpha=true"], "v1.8.0", "GPUEnvInject", False),
        (["--feature-gates=", "--v=4"], "v1.6.1", "EnableSyncGPUSharedResource", True),
        ([], "v1.7.0", "EnableSyncGPUSharedResource", False),
    ],
)
def test_gates(args, version, gate, on):
    container = Container(image=f"host:5000/koord:{version}", args=tuple(args))
    assert flags.is_on(container, gate) == on
    edited = Container(args=tuple(flags.with_gate_list(args, flags.gate_list(container, [gate]))))
    assert flags.gates_of(edited) == flags.gates_of(container) | {gate: True}


def sound(amounts=None, labels=None, **options):
    return pod("x", amounts, labels=HAMI | (labels or {}), **({"nodeSelector": HAMI} | options))


def rules(manifest):
    return [(f.severity, f.rule) for f in lint_document(parse_documents(to_yaml(manifest), "file")[0])]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (sound(), []),
        (sound(labels={K + "qosClass": "BE"}, priorityClassName="koord-batch"), []),
        (sound({CORE: 50}), [("error", "gpu-resources")]),
        (sound({RATIO: "500m"}), [("error", "gpu-resources")]),
        (sound({MEMORY: 8192}), [("error", "gpu-resources")]),
        (sound(asking(50) | {K + "gpu-shared": 1}), [("error", "gpu-resources")]),
        (sound(container={"resources": {"requests": {RATIO: 50}}}), [("error", "gpu-resources")]),
        (sound(labels={K + "qosClass": "BE"}), [("error", "qos-band")]),
        (sound(labels={K + "qosClass": "BE"}, priorityClassName="ours"), [("warning", "qos-band")]),
        (sound(schedulerName=None), [("warning", "gpu-scheduler")]),
        (sound(schedulerName="koordinator"), [("warning", "gpu-scheduler")]),
        (sound(labels={K + "gpu-isolation-provider": "hami-core"}), [("error", "gpu-isolation")]),
        (sound(nodeSelector={}), [("warning", "gpu-hami-selector")]),
        (pod("x"), [("warning", "gpu-not-enforced")]),
        (
            sound(nodeSelector=HAMI | {"cloud.google.com/gke-gpu-sharing-strategy": "mps"}),
            [("error", "gpu-mps-with-hami"), ("error", "gpu-mps-host-ipc")],
        ),
    ],
)
def test_lint(manifest, expected):
    assert rules(manifest) == expected


def test_lint_survives_a_wrong_type_anywhere():
    def holders(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from holders(value[key])

    manifest = copy.deepcopy(sound(labels={K + "qosClass": "BE"}, env={"CUDA_MEM_LIMIT": "1M"}))
    manifest["metadata"]["annotations"] = {ALLOCATION: "{}"}
    for holder, key in list(holders(manifest))[2:]:
        right = holder[key]
        for holder[key] in (7, True, "text", [[]], {"a": {}}):
            assert {rule for _, rule in rules(manifest)} & {"gpu-allocation-by-hand", "gpu-no-effect"}
        holder[key] = right


def test_lint_sees_through_the_published_example(tpuctl, reference):
    [article] = (text for path in reference.glob("*/*.txt") if "CUDA_MEM_LIMIT" in (text := path.read_text()))
    example = article[article.index("apiVersion: v1\nkind: Pod") :].partition("\n5.2 ")[0]
    done = tpuctl("lint", "-", "-o", "json", stdin=example)
    assert done.code == 1
    assert sorted(finding["rule"] for finding in done.json) == [
        "gpu-allocation-by-hand",
        *["gpu-no-effect"] * 3,
        "gpu-not-enforced",
        "gpu-scheduler",
        "gpu-visible-devices",
    ]


def test_each_alert_fires_on_a_fault_and_only_then(tpuctl, tool, tmp_path):
    calls = (
        'koordlet_runtime_hook_invoked_duration_milliseconds_count{{node="{}",hook="{}",status="{}"}}'.format
    )
    series = {
        calls("bad", "gpu env inject", "failed"): "0+2x20",
        calls("bad", "gpu env inject", "succeeded"): "0+8x20",
        calls("good", "gpu env inject", "failed"): "0+1x20",
        calls("good", "gpu env inject", "succeeded"): "0+99x20",
        calls("good", "another hook", "failed"): "0+99x20",
    }
    for subject, used, limit in (("bad", 95, 100), ("good", 50, 100), ("unlimited", 50, 0)):
        series[f'vGPU_device_memory_usage_in_bytes{{podname="{subject}"}}'] = f"{used}x20"
        series[f'vGPU_device_memory_limit_in_bytes{{podname="{subject}"}}'] = f"{limit}x20"
        series[f'hami_vgpu_memory_used_bytes{{pod="{subject}"}}'] = f"{used}x20"
        series[f'hami_vgpu_memory_limit_bytes{{pod="{subject}"}}'] = f"{limit}x20"
    for subject, used, xid in (("bad", 98, 79), ("good", 90, 0), ("buggy", 10, 13)):
        for metric, value in (("FB_USED", used), ("FB_FREE", 100 - used), ("XID_ERRORS", xid)):
            series[f'DCGM_FI_DEV_{metric}{{UUID="{subject}"}}'] = f"{value}x20"
    firing = {
        "GpuInjectionFailing": ["node"],
        "GpuShareNearLimit": ["podname", "pod"],
        "GpuMemoryNearlyFull": ["UUID"],
        "GpuCriticalXid": ["UUID"],
    }
    text = tpuctl("gpu", "alerts", check=True).out
    assert [rule["alert"] for rule in yaml.safe_load(text)["groups"][0]["rules"]] == list(firing)
    samples = [
        {"labels": f'{{alertname="{alert}",{label}="bad"}}', "value": 1}
        for alert, labels in firing.items()
        for label in labels
    ]
    query = 'sum without (alertstate, severity, exporter) (ALERTS{alertstate="firing"})'
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "15m", "exp_samples": samples}],
    }
    (tmp_path / "rules.yaml").write_text(text)
    (tmp_path / "test.yaml").write_text(to_yaml({"rule_files": ["rules.yaml"], "tests": [test]}))
    tpuctl.program(tool("promtool"), "test", "rules", tmp_path / "test.yaml", check=True)
    wrapped = tpuctl("gpu", "alerts", "--form", "prometheus-rule", "-o", "json", check=True).json
    assert (wrapped["kind"], wrapped["spec"]) == ("PrometheusRule", yaml.safe_load(text))
