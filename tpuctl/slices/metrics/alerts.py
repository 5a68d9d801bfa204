"""Alert rules, and the objects with which Managed Service for Prometheus scrapes and evaluates them."""

from tpuctl.alerting import alert, rule_group
from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest
from tpuctl.settings import ClusterRef
from tpuctl.slices.metrics.endpoint import NAMESPACE, PATH, POD_LABELS, PORT, READER
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CUBE

_POD_MONITORING = Resource("monitoring.googleapis.com/v1", "PodMonitoring", "podmonitorings")
# Rules and ClusterRules add a `cluster` matcher, a label that GKE's system metrics do not have.
_GLOBAL_RULES = Resource("monitoring.googleapis.com/v1", "GlobalRules", "globalrules", namespaced=False)
_NAME = "tpuctl-slices"


def rule_file(cluster: ClusterRef | None) -> Manifest:
    """For one cluster, or else for all that the project sees."""
    system = f', cluster_name="{cluster.name}", location="{cluster.location}"' if cluster else ""
    scraped = f'{{cluster="{cluster.name}"}}' if cluster else ""

    def series(metric: str, resource: str, matchers: str) -> str:
        return f'kubernetes_io:accelerator_{metric}{{monitored_resource="{resource}"{system}, {matchers}}}'

    in_transition = series("slice_state", "k8s_entity", 'state!~"ACTIVE|ACTIVE_DEGRADED"')
    unhealthy = series("partition_state", "k8s_node_pool", f'partition_topology="{CUBE}", state="UNHEALTHY"')
    failures = series("slice_formation_durations_count", "k8s_entity", 'end_state="FAILED"')
    # increase() cannot see a series that starts at 1, as that of a new Slice does.
    new_failures = f"({failures} unless {failures} offset 30m) or increase({failures}[30m])"
    problems = " or ".join(f"increase(tpu_ac_problem{suffix}{scraped}[15m])" for suffix in ("", "_total"))
    rules = [
        alert(
            "TpuSliceStuck",
            f"max by (cluster_name, entity_name) ({in_transition}) == 1",
            "15m",
            "Slice {{ $labels.entity_name }} has been neither active nor gone for 15 minutes.",
            "tpuctl slices trace {{ $labels.entity_name }}",
        ),
        alert(
            "TpuCubeUnhealthy",
            f"max by (cluster_name, node_pool_name) ({unhealthy}) == 1",
            "5m",  # health can flap for about a minute
            "The cube of pool {{ $labels.node_pool_name }} is unhealthy.",
            "tpuctl capacity --cubes",
        ),
        alert(
            "TpuSliceFormationsFailing",
            f"sum by (cluster_name) ({new_failures}) >= 2",
            "1m",
            "Several Slices have failed to form in the last 30 minutes.",
            "tpuctl slices list",
        ),
        alert(
            "TpuSliceControllerProblems",
            f"sum by (cluster, problem) ({problems}) > 5",  # an occasional one is harmless
            "5m",
            "The Kueue slice controller keeps reporting {{ $labels.problem }}.",
            "tpuctl metrics",
        ),
    ]
    return rule_group(_NAME, rules)


def monitoring_manifests(cluster: ClusterRef | None) -> list[Manifest]:
    def manifest(resource: Resource, name: str, **fields: object) -> Manifest:
        namespace = NAMESPACE if resource.namespaced else None
        return resource.manifest(name, namespace, labels=labels.MANAGED_LABELS, **fields)

    endpoint = {
        "port": PORT,
        "path": PATH,
        "scheme": "https",
        "interval": "30s",
        "tls": {"insecureSkipVerify": True},  # the controller signs a new certificate each time it starts
        "authorization": {"type": "Bearer", "credentials": {"secret": {"name": READER, "key": "token"}}},
    }
    secret_rule = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [READER]}
    return [
        manifest(
            resources.SECRET,
            READER,
            annotations={"kubernetes.io/service-account.name": READER},
            type="kubernetes.io/service-account-token",
        ),
        manifest(resources.ROLE, READER, rules=[secret_rule | {"verbs": ["get", "list", "watch"]}]),
        manifest(
            resources.ROLE_BINDING,
            READER,
            roleRef={"apiGroup": resources.ROLE.group, "kind": "Role", "name": READER},
            subjects=[{"kind": "ServiceAccount", "name": "collector", "namespace": "gmp-system"}],
        ),
        manifest(
            _POD_MONITORING, _NAME, spec={"selector": {"matchLabels": POD_LABELS}, "endpoints": [endpoint]}
        ),
        manifest(_GLOBAL_RULES, _NAME, spec=rule_file(cluster)),
    ]
