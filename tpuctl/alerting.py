"""The form of the Prometheus rules that tpuctl exports."""

from tpuctl.manifests import Manifest


def alert(name: str, expression: str, duration: str, summary: str, command: str, **labels: str) -> Manifest:
    return {
        "alert": name,
        "expr": expression,
        "for": duration,
        "labels": {"severity": "warning", **labels},
        "annotations": {"summary": summary, "description": f"Run: {command}"},
    }


def rule_group(name: str, rules: list[Manifest]) -> Manifest:
    return {"groups": [{"name": name, "interval": "60s", "rules": rules}]}
