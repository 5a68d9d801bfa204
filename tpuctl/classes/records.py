"""A ComputeClass as a cluster holds it, and its status read the right way round."""

from typing import Literal

import msgspec

from tpuctl.classes.shapes import nearest
from tpuctl.classes.spec import BUILT_IN
from tpuctl.errors import ApiMissing, NotFound
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Condition, Object, Record, Status
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest
from tpuctl.reports import Finding, Severity
from tpuctl.tpu import labels

Health = Literal["healthy", "unhealthy", "unknown"]

# For these, unlike Health, True is the bad news.
_CLASS_TROUBLE = ("CrdMisconfigured", "NodepoolMisconfigured")
_RULE_TROUBLE = {
    "RuleMisconfigured": "misconfigured",
    "ProvisioningSuspended": "resting",
    "ProvisioningConstrained": "partly resting",
    "NodeProvisioningInProgress": "adding nodes",
}
_POOL_MARKS = f"Give the pool the label and the NoSchedule taint {labels.COMPUTE_CLASS}=NAME, for one class."
_RESERVATION = "Check the reservation's name, project, zone and machine shape against the rule."
_FIXES = {
    "NapCannotBeEnabled": "Upgrade to GKE 1.33.3-gke.1136000, or turn on node auto-provisioning.",
    "NapDisabledAndNoMatchingNodegroups": "Turn on pool auto-creation, or give the class an autoscaled pool.",
    "NodePoolNotExist": "Create the pool, or turn on its autoscaling: GKE reports both alike.",
    "NodepoolWillNeverScaleUp": "Add a rule that fits the pool, or take the pool out of the class.",
    "NoRuleMatching": "Add a rule that fits the pool, or take the pool out of the class.",
    "LocationNotEnabledForAutoprovisioning": "Add the zone to the cluster's auto-provisioning locations.",
    "OutOfResources": "Wait, or add a rule with another machine, zone or provisioning model.",
    "QuotaExceeded": "Raise the project's quota, or add a rule that draws on another.",
    "IpSpaceExhausted": "Add a pod address range, or lower maxPodsPerNode.",
    "ReservationCapacityExceeded": "Free some of the reservation, or add a fallback rule.",
    **dict.fromkeys(("CrdLabelNotMatching", "TaintMissing", "TaintValueNotMatching"), _POOL_MARKS),
    "MultipleCrdTaints": _POOL_MARKS,
    **dict.fromkeys(("ReservationNotFound", "ReservationUnusable", "InvalidReservation"), _RESERVATION),
    "ReservationBlockUnusable": "Check the block with `tpuctl reservations blocks`.",
}


class RuleStatus(Status, frozen=True):
    identifier: str = ""


class ResourceInfo(Record, frozen=True):
    name: str = ""
    current_utilization_percentage: int | None = None


class ClassStatus(Status, frozen=True):
    resource_info: tuple[ResourceInfo, ...] = ()
    priority_statuses: tuple[RuleStatus, ...] = ()


class ComputeClass(Object, frozen=True):
    spec: Manifest = msgspec.field(default_factory=dict)
    status: ClassStatus = ClassStatus()

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def managed(self) -> bool:
        return self.metadata.labels.get(labels.MANAGED) == "true"

    @property
    def health(self) -> Health:
        if any(finding.severity == "error" for finding in self._class_findings()):
            return "unhealthy"
        return "healthy" if self.status.holds("Health") else "unknown"

    @property
    def findings(self) -> list[Finding]:
        """What GKE's autoscaler says is wrong with the class or its rules."""
        found = self._class_findings()
        for status in self.status.priority_statuses:
            subject = f"Rule {status.identifier}" if status.identifier.isdecimal() else status.identifier
            for kind, state in _RULE_TROUBLE.items():
                if (condition := status.holds(kind)) and kind != "NodeProvisioningInProgress":
                    found.append(_finding("warning", condition, f"{subject} is {state}. "))
        return found

    def state_of_rule(self, index: int) -> str | None:
        for status in self.status.priority_statuses:
            for kind, state in _RULE_TROUBLE.items():
                if status.identifier == str(index) and status.holds(kind):
                    return state
        return None

    def _class_findings(self) -> list[Finding]:
        found = [
            _finding("warning" if condition.reason == "NoRuleMatching" else "error", condition)
            for kind in _CLASS_TROUBLE
            if (condition := self.status.holds(kind))
        ]
        health = self.status.condition("Health")
        if health and health.status == "False" and not any(item.severity == "error" for item in found):
            found.append(_finding("error", health))
        return found


def _finding(severity: Severity, condition: Condition, prefix: str = "") -> Finding:
    fix = _FIXES.get(condition.reason, "Correct the class, and apply it with `tpuctl classes create`.")
    return Finding(severity, condition.reason or condition.type, f"{prefix}{condition.message}".strip(), fix)


def read_classes(kube: Kube) -> dict[str, ComputeClass]:
    try:
        return {item.name: item for item in kube.list(COMPUTE_CLASS, into=ComputeClass)}
    except ApiMissing as error:
        fix = "They come with GKE 1.30.3-gke.1451000 and later. Check the context, or upgrade the cluster."
        raise ApiMissing(f"Cluster {kube.target} has no ComputeClasses.", fix=fix) from error


def require_class(classes: dict[str, ComputeClass], name: str, kube: Kube) -> ComputeClass:
    if name not in classes:
        guess = nearest(name, classes)
        fix = f"Did you mean {guess}?" if guess else "See `tpuctl classes list`."
        raise NotFound(f"Cluster {kube.target} has no ComputeClass {name}.", fix=fix)
    return classes[name]
