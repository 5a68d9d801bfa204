"""The kinds tpuctl reads and writes, and their REST paths."""

from typing import Any, NamedTuple
from urllib.parse import quote

from tpuctl.errors import UsageError


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified(self) -> str:
        """The name of its CustomResourceDefinition, and the one kubectl accepts."""
        return f"{self.plural}.{self.group}".rstrip(".")

    def path(self, name: str | None = None, namespace: str | None = None, subresource: str = "") -> str:
        if name in ("", ".", ".."):
            # Such a name would address the whole collection.
            raise UsageError(f"{name!r} is not the name of a {self.kind}.", fix="Give its name.")
        scope = ("namespaces", namespace) if namespace and self.namespaced else ()
        steps = (quote(step, safe=":") for step in (*scope, self.plural, name, subresource) if step)
        return "/".join((api_root(self.api_version), *steps))

    def manifest(self, name: str, namespace: str | None = None, **fields: Any) -> dict[str, Any]:
        """A new object of this kind. `labels` and `annotations` go into its metadata."""
        metadata: dict[str, Any] = {"name": name} | ({"namespace": namespace} if namespace else {})
        metadata |= {key: value for key in ("labels", "annotations") if (value := fields.pop(key, None))}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


def api_root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


_KUEUE = "kueue.x-k8s.io/v1beta2"
_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
EVENT = Resource("v1", "Event", "events")
POD = Resource("v1", "Pod", "pods")
PVC = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
SECRET = Resource("v1", "Secret", "secrets")
SERVICE = Resource("v1", "Service", "services")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODE = Resource("v1", "Node", "nodes", namespaced=False)
DAEMON_SET = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
CRON_JOB = Resource("batch/v1", "CronJob", "cronjobs")
JOB = Resource("batch/v1", "Job", "jobs")
ROLE = Resource(_RBAC, "Role", "roles")
ROLE_BINDING = Resource(_RBAC, "RoleBinding", "rolebindings")
CLUSTER_ROLE = Resource(_RBAC, "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False
)
ADMISSION_POLICY = Resource(
    _ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False
)
ADMISSION_POLICY_BINDING = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", namespaced=False
)
CRD = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False
)
API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
ACCESS_REVIEW = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False
)
PRIORITY_CLASS = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
LOCAL_QUEUE = Resource(_KUEUE, "LocalQueue", "localqueues")
WORKLOAD = Resource(_KUEUE, "Workload", "workloads")
ADMISSION_CHECK = Resource(_KUEUE, "AdmissionCheck", "admissionchecks", namespaced=False)
CLUSTER_QUEUE = Resource(_KUEUE, "ClusterQueue", "clusterqueues", namespaced=False)
RESOURCE_FLAVOR = Resource(_KUEUE, "ResourceFlavor", "resourceflavors", namespaced=False)
TOPOLOGY = Resource(_KUEUE, "Topology", "topologies", namespaced=False)
WORKLOAD_PRIORITY_CLASS = Resource(
    _KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses", namespaced=False
)
SLICE = Resource("accelerator.gke.io/v1beta1", "Slice", "slices", namespaced=False)
JOBSET = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
LWS = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
RAY_CLUSTER = Resource("ray.io/v1", "RayCluster", "rayclusters")
RAY_JOB = Resource("ray.io/v1", "RayJob", "rayjobs")
COMPUTE_CLASS = Resource("cloud.google.com/v1", "ComputeClass", "computeclasses", namespaced=False)

KNOWN = {
    (item.api_version, item.kind): item for item in list(globals().values()) if isinstance(item, Resource)
}
