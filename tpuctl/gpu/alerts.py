"""Prometheus rules for shared GPUs, on metrics that koordlet, HAMi and the DCGM exporter really export."""

from tpuctl.alerting import alert, rule_group
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels

_NAME = "tpuctl-gpu-sharing"
_WRAPPERS = {
    "prometheus-rule": Resource("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules"),
    "cluster-rules": Resource(
        "monitoring.googleapis.com/v1", "ClusterRules", "clusterrules", namespaced=False
    ),
}
_HOOK_CALLS = "koordlet_runtime_hook_invoked_duration_milliseconds_count"
# Application faults, for which koordlet keeps the card in use too.
_HARMLESS_XIDS = (0, 13, 31, 43, 45, 68, 109)


def rule_file() -> Manifest:
    def hook_rate(matchers: str = "") -> str:
        return f'sum by (node) (rate({_HOOK_CALLS}{{hook="gpu env inject"{matchers}}}[5m]))'

    failed = hook_rate(', status="failed"')
    rules = [
        _alert(
            "GpuInjectionFailing",
            f"{failed} / {hook_rate()} > 0.1",
            "koordlet",
            "Over 10% of the containers on {{ $labels.node }} start without their GPU variables.",
            "tpuctl gpu verify -A",
        ),
        _alert(
            "GpuShareNearLimit",
            "vGPU_device_memory_usage_in_bytes / (vGPU_device_memory_limit_in_bytes > 0) > 0.9"
            " or hami_vgpu_memory_used_bytes / (hami_vgpu_memory_limit_bytes > 0) > 0.9",
            "hami",
            "Pod {{ or $labels.podname $labels.exported_pod $labels.pod }} uses over 90% of its GPU memory.",
            "tpuctl gpu why POD",
        ),
        _alert(
            "GpuMemoryNearlyFull",
            "DCGM_FI_DEV_FB_USED / (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE) > 0.95",
            "dcgm",
            "The memory of card {{ $labels.UUID }} is over 95% full.",
            "tpuctl gpu list",
        ),
        _alert(
            "GpuCriticalXid",
            # A gauge that holds the last code, not a counter.
            " != ".join(map(str, ("DCGM_FI_DEV_XID_ERRORS", *_HARMLESS_XIDS))),
            "dcgm",
            "Card {{ $labels.UUID }} last reported Xid {{ $value }}.",
            "tpuctl gpu doctor",
        ),
    ]
    return rule_group(_NAME, rules)


def _alert(name: str, expression: str, exporter: str, summary: str, command: str) -> Manifest:
    return alert(name, expression, "5m", summary, command, exporter=exporter)


def alert_document(form: str, namespace: str | None) -> Manifest:
    if not (resource := _WRAPPERS.get(form)):
        return rule_file()
    place = namespace if resource.namespaced else None
    return resource.manifest(_NAME, place, labels=labels.MANAGED_LABELS, spec=rule_file())
