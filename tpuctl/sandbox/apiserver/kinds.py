"""The kinds the server knows: a fixed set of built-in ones, and those that CRDs define."""

from dataclasses import dataclass, field
from typing import Any

Object = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    name: str
    plural: str
    namespaced: bool = True
    has_status: bool = False
    short_names: tuple[str, ...] = ()
    custom: bool = False
    columns: tuple[Object, ...] = field(default=(), compare=False)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def resource(self) -> str:
        """The name that errors use and that all versions of a kind are stored under."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


def _built_in(group: str, name: str, *short: str, cluster: bool = False) -> Kind:
    plural = name.lower() + ("es" if name.endswith("s") else "s")
    return Kind(group, "v1", name, plural, not cluster, name in _WITH_STATUS, short)


_WITH_STATUS = {
    *("Namespace", "Node", "Pod", "Service", "PersistentVolumeClaim", "ResourceQuota"),
    *("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job"),
    *("CustomResourceDefinition", "APIService", "PodDisruptionBudget"),
}
_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

NAMESPACE = _built_in("", "Namespace", "ns", cluster=True)
NODE = _built_in("", "Node", "no", cluster=True)
POD = _built_in("", "Pod", "po")
SERVICE = _built_in("", "Service", "svc")
SERVICE_ACCOUNT = _built_in("", "ServiceAccount", "sa")
CRD = _built_in("apiextensions.k8s.io", "CustomResourceDefinition", "crd", "crds", cluster=True)
MUTATING_WEBHOOKS = _built_in(_ADMISSION, "MutatingWebhookConfiguration", cluster=True)
VALIDATING_WEBHOOKS = _built_in(_ADMISSION, "ValidatingWebhookConfiguration", cluster=True)

BUILT_IN = (
    NAMESPACE,
    NODE,
    POD,
    SERVICE,
    SERVICE_ACCOUNT,
    CRD,
    MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
    # Stored, not enforced.
    Kind(_ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False),
    _built_in(_ADMISSION, "ValidatingAdmissionPolicyBinding", cluster=True),
    Kind("", "v1", "Endpoints", "endpoints"),
    _built_in("", "ConfigMap", "cm"),
    _built_in("", "Secret"),
    _built_in("", "Event", "ev"),
    _built_in("", "LimitRange"),
    _built_in("", "PersistentVolumeClaim", "pvc"),
    _built_in("", "ResourceQuota", "quota"),
    _built_in("apps", "Deployment", "deploy"),
    _built_in("apps", "DaemonSet", "ds"),
    _built_in("apps", "ReplicaSet", "rs"),
    _built_in("apps", "StatefulSet", "sts"),
    _built_in("batch", "Job"),
    _built_in("batch", "CronJob", "cj"),
    _built_in("apiregistration.k8s.io", "APIService", cluster=True),
    _built_in("coordination.k8s.io", "Lease"),
    _built_in("discovery.k8s.io", "EndpointSlice"),
    _built_in("node.k8s.io", "RuntimeClass", cluster=True),
    _built_in("policy", "PodDisruptionBudget", "pdb"),
    _built_in("scheduling.k8s.io", "PriorityClass", "pc", cluster=True),
    _built_in(_RBAC, "Role"),
    _built_in(_RBAC, "RoleBinding"),
    _built_in(_RBAC, "ClusterRole", cluster=True),
    _built_in(_RBAC, "ClusterRoleBinding", cluster=True),
    Kind("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies"),
)


def defined_by(crd: Object) -> list[Kind]:
    """The served versions of a CRD, its storage version first."""
    spec, names = crd["spec"], crd["spec"]["names"]
    return [
        Kind(
            spec["group"],
            version["name"],
            names["kind"],
            names["plural"],
            namespaced=spec["scope"] == "Namespaced",
            has_status="status" in version.get("subresources", {}),
            short_names=tuple(names.get("shortNames", ())),
            custom=True,
            columns=tuple(version.get("additionalPrinterColumns", ())),
        )
        for version in sorted(spec["versions"], key=lambda version: not version.get("storage"))
        if version.get("served")
    ]
