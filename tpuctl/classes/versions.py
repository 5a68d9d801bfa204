"""The first GKE version that has each feature of a class."""

from collections.abc import Iterator

from tpuctl.classes.spec import auto_creates, rules_of
from tpuctl.cloud.clusters import version_key
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, Severity

CLUSTER_DEFAULT = "a cluster default"
SKIPPING_DAEMON_SETS = "a default that skips DaemonSets"
_AUTO_CREATION = "pool auto-creation without node auto-provisioning"
_SINCE = {
    "reservations": "1.31.1-gke.2105000",
    "tpu": "1.31.2-gke.1518000",
    "reservationBlock": "1.31.4-gke.1072000",
    "reservationSubBlock": "1.33.1-gke.1788000",
    **dict.fromkeys(("priorityDefaults", "nodeSystemConfig"), "1.32.1-gke.1729000"),
    **dict.fromkeys(("nodePoolGroup", "workloadType"), "1.32.2-gke.1359000"),
    "placement": "1.33.2-gke.1335000",
    "podFamily": "1.35.2-gke.1485000",
    **dict.fromkeys(("priorityScore", "acceleratorNetworkProfile"), "1.35.2-gke.1842000"),
    "AnyThenFail": "1.36.0-gke.3204000",
    CLUSTER_DEFAULT: "1.33.1-gke.1744000",
    SKIPPING_DAEMON_SETS: "1.33.1-gke.1788000",
    _AUTO_CREATION: "1.33.3-gke.1136000",
}


def read_version(kube: Kube) -> str:
    return str(kube.call("GET", "/version", into=Manifest).get("gitVersion", ""))


def features_of(spec: Manifest) -> set[str]:
    used = {*spec, *spec.get("nodePoolConfig", ()), *([_AUTO_CREATION] if auto_creates(spec) else ())}
    for rule in rules_of(spec):
        used |= {*rule, dig(rule, "reservations", "affinity", default="")}
        for entry in dig(rule, "reservations", "specific", default=[]):
            used |= {*entry, *entry.get("reservationBlock", ())}
    return used


def too_new(features: set[str], version: str, severity: Severity) -> Iterator[Finding]:
    """Silent about a cluster whose version is not GKE's."""
    for feature, since in _SINCE.items():
        if feature in features and "-gke." in version and version_key(version) < version_key(since):
            message = f"GKE has {feature} from {since}, and the cluster runs {version}."
            yield Finding(severity, "class-gke-version", message, "Upgrade the cluster, or do without.")
