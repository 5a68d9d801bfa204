"""Compute Engine workload policies, which tell a node pool its TPU topology."""

from contextlib import suppress
from typing import Literal, NamedTuple

from tpuctl.cloud.client import COMPUTE, Google
from tpuctl.cloud.failures import OperationFailed
from tpuctl.cloud.operations import compute_write
from tpuctl.cloud.records import Record
from tpuctl.errors import AlreadyExists, Conflict, NotFound
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CUBE

# A policy takes no labels, so its description marks it. Stored in users' projects, so this never changes.
_MANAGED = "Managed by tpuctl"
_TYPE = "HIGH_THROUGHPUT"


class _Workload(Record, frozen=True):
    type: str = ""
    accelerator_topology: str = ""
    accelerator_topology_mode: str = "AUTO_CONNECT"


class Policy(Record, frozen=True):
    name: str = ""
    description: str = ""
    status: str = ""
    workload_policy: _Workload = _Workload()

    @property
    def managed(self) -> bool:
        return self.description == _MANAGED

    @property
    def topology(self) -> str:
        return self.workload_policy.accelerator_topology

    @property
    def mode(self) -> str:
        return self.workload_policy.accelerator_topology_mode

    @property
    def slices_dynamically(self) -> bool:
        return (self.topology, self.mode) == (str(CUBE), labels.PROVISION_ONLY)


class PolicySpec(NamedTuple):
    project: str
    region: str
    name: str
    topology: str
    mode: Literal["PROVISION_ONLY", "AUTO_CONNECT"] = "AUTO_CONNECT"

    def matches(self, policy: Policy) -> bool:
        return (policy.topology, policy.mode) == (self.topology, self.mode)

    def require(self, policy: Policy) -> None:
        if not self.matches(policy):
            found = f"{policy.topology} {policy.mode}" if policy.topology else "of another kind"
            message = f"Policy {self.name} exists and is {found}, not {self.topology} {self.mode}."
            raise Conflict(message, fix="A policy cannot be changed: choose another name.")

    def body(self) -> dict[str, object]:
        """Written out, since Compute Engine's library takes seconds to import. A test holds it to that."""
        workload = {"type": _TYPE, "acceleratorTopology": self.topology, "acceleratorTopologyMode": self.mode}
        return {"name": self.name, "region": self.region, "description": _MANAGED, "workloadPolicy": workload}

    def argv(self) -> list[str]:
        """The gcloud command that does what `create_policy` does."""
        return [
            *("gcloud", "compute", "resource-policies", "create", "workload-policy", self.name),
            f"--project={self.project}",
            f"--region={self.region}",
            f"--type={_TYPE}",
            f"--accelerator-topology={self.topology}",
            f"--accelerator-topology-mode={self.mode.lower()}",
            f"--description={_MANAGED}",
        ]


def _scope(project: str, region: str) -> str:
    return f"projects/{project}/regions/{region}"


def find_policy(google: Google, project: str, region: str, name: str) -> Policy | None:
    return google.find(COMPUTE, f"{_scope(project, region)}/resourcePolicies/{name}", into=Policy)


def create_policy(google: Google, spec: PolicySpec) -> None:
    """Return once such a policy exists, even if another run made it first."""
    try:
        compute_write(google, "POST", _scope(spec.project, spec.region), "resourcePolicies", spec.body())
    except (AlreadyExists, OperationFailed):
        existing = find_policy(google, spec.project, spec.region, spec.name)
        if not existing:
            raise
        spec.require(existing)


def delete_policy(google: Google, project: str, region: str, name: str) -> None:
    """Raises `Rejected` or `OperationFailed` while anything in the region still uses it."""
    with suppress(NotFound):
        compute_write(google, "DELETE", _scope(project, region), f"resourcePolicies/{name}")
