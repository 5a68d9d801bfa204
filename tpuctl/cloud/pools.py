"""GKE node pools: reading them, and the request that makes one on a reservation."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from tpuctl.cloud.auth import SCOPES
from tpuctl.cloud.client import CONTAINER, Google
from tpuctl.cloud.messages import gke_body
from tpuctl.cloud.records import Record, StatusCondition, last_segment, segment_after
from tpuctl.settings import ClusterRef
from tpuctl.tpu import labels
from tpuctl.tpu.topology import HOSTS_PER_CUBE

# Cloud labels allow no dot or slash. Stored in users' projects, so this never changes.
MANAGED_LABEL = "tpuctl-managed"

_GKE_NODE_LABEL = re.compile(r"(cloud\.google\.com|gke\.io|kubernetes\.io|k8s\.io)/")

# What gcloud adds. The API's own default lacks the storage scope that pulling images needs.
_DEFAULT_SCOPES = tuple(
    f"https://www.googleapis.com/auth/{scope}"
    for scope in (
        "devstorage.read_only",
        "logging.write",
        "monitoring",
        "service.management.readonly",
        "servicecontrol",
        "trace.append",
    )
)


class Target(NamedTuple):
    """The part of a reservation that a pool draws on. An empty `project` is the cluster's own."""

    project: str
    reservation: str
    block: str = ""
    sub_block: str = ""

    @classmethod
    def parse(cls, value: str) -> "Target":
        path = value if value.startswith("projects/") else f"reservations/{value}"
        parts = ("projects", "reservations", "reservationBlocks", "reservationSubBlocks")
        return cls(*(segment_after(part, path) for part in parts))

    def __str__(self) -> str:
        parts = ("projects", "reservations", "reservationBlocks", "reservationSubBlocks")
        return "/".join(f"{part}/{name}" for part, name in zip(parts, self, strict=True) if name)


class PodLimit(Record, frozen=True):
    max_pods_per_node: int = 0


class _Affinity(Record, frozen=True):
    values: tuple[str, ...] = ()


class _Config(Record, frozen=True):
    machine_type: str = ""
    image_type: str = ""
    service_account: str = ""
    disk_type: str = ""
    disk_size_gb: int = 0
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    resource_labels: dict[str, str] = msgspec.field(default_factory=dict)
    reservation_affinity: _Affinity = _Affinity()


class _Placement(Record, frozen=True):
    policy_name: str = ""


class _Upgrade(Record, frozen=True):
    max_surge: int = 0
    max_unavailable: int = 0


class _Network(Record, frozen=True):
    pod_range: str = ""
    pod_ipv4_cidr_block: str = ""


class NodePool(Record, frozen=True):
    name: str = ""
    status: str = "STATUS_UNSPECIFIED"
    status_message: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    version: str = ""
    initial_node_count: int = 0
    locations: tuple[str, ...] = ()
    config: _Config = _Config()
    placement_policy: _Placement = _Placement()
    upgrade_settings: _Upgrade = _Upgrade()
    max_pods_constraint: PodLimit = PodLimit()
    network_config: _Network = _Network()

    @property
    def is_tpu7x(self) -> bool:
        return self.config.machine_type.startswith(labels.TPU7X)

    @property
    def managed(self) -> bool:
        return MANAGED_LABEL in self.config.resource_labels

    @property
    def policy(self) -> str:
        return last_segment(self.placement_policy.policy_name)

    @property
    def in_error(self) -> bool:
        return self.status in ("ERROR", "RUNNING_WITH_ERROR")

    @property
    def problem(self) -> str:
        return self.status_message or "; ".join(condition.message for condition in self.conditions)

    @property
    def target(self) -> Target:
        return Target.parse(next(iter(self.config.reservation_affinity.values), ""))


class _NodePools(Record, frozen=True):
    node_pools: tuple[NodePool, ...] = ()


@dataclass(frozen=True)
class NodeOptions:
    """What is left unset is GKE's to choose."""

    service_account: str | None = None
    disk_type: str | None = None
    disk_size_gb: int | None = None
    max_pods_per_node: int | None = None
    node_labels: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, pool: NodePool) -> "NodeOptions":
        """What would make the pool again. The labels that GKE adds cannot be sent back."""
        config = pool.config
        return cls(
            None if config.service_account in ("", "default") else config.service_account,
            config.disk_type or None,
            config.disk_size_gb or None,
            pool.max_pods_constraint.max_pods_per_node or None,
            {key: value for key, value in config.labels.items() if not _GKE_NODE_LABEL.search(key)},
            {key: value for key, value in config.resource_labels.items() if not key.startswith("goog-")},
        )

    def over(self, base: "NodeOptions") -> "NodeOptions":
        """These, with `base` filling in what is unset."""
        given = replace(base, **{name: value for name, value in vars(self).items() if value})
        return replace(
            given, node_labels=base.node_labels | self.node_labels, labels=base.labels | self.labels
        )


@dataclass(frozen=True)
class PoolSpec:
    """One cube's worth of nodes."""

    name: str
    zone: str
    policy: str
    target: Target
    nodes: NodeOptions

    @property
    def _cloud_labels(self) -> dict[str, str]:
        return self.nodes.labels | {MANAGED_LABEL: "true"}

    def body(self, cluster: ClusterRef) -> dict[str, Any]:
        nodes = self.nodes
        config = {
            "machine_type": labels.MACHINE_TYPE,
            "oauth_scopes": SCOPES if nodes.service_account else _DEFAULT_SCOPES,
            "service_account": nodes.service_account,
            "disk_type": nodes.disk_type,
            "disk_size_gb": nodes.disk_size_gb,
            "labels": nodes.node_labels,
            "resource_labels": self._cloud_labels,
            "reservation_affinity": {
                "consume_reservation_type": "SPECIFIC_RESERVATION",
                "key": "compute.googleapis.com/reservation-name",
                "values": [str(self.target)],
            },
        }
        pool = {
            "name": self.name,
            "initial_node_count": HOSTS_PER_CUBE,
            "locations": [self.zone],
            "placement_policy": {"policy_name": self.policy},
            "management": {"auto_repair": True, "auto_upgrade": True},
            # A full sub-block has no host to surge onto.
            "upgrade_settings": {"max_surge": 0, "max_unavailable": HOSTS_PER_CUBE},
            "max_pods_constraint": nodes.max_pods_per_node and {"max_pods_per_node": nodes.max_pods_per_node},
            "config": config,
        }
        return gke_body("CreateNodePoolRequest", parent=cluster.path, node_pool=pool)

    def argv(self, cluster: ClusterRef) -> list[str]:
        """The gcloud command that sends the same body."""
        flags = {
            "project": cluster.project,
            "location": cluster.location,
            "cluster": cluster.name,
            "node-locations": self.zone,
            "machine-type": labels.MACHINE_TYPE,
            "num-nodes": HOSTS_PER_CUBE,
            "placement-policy": self.policy,
            "reservation-affinity": "specific",
            "reservation": self.target,
            "max-surge-upgrade": 0,
            "max-unavailable-upgrade": HOSTS_PER_CUBE,
            "labels": _pairs(self._cloud_labels),
            "node-labels": _pairs(self.nodes.node_labels) or None,
            "service-account": self.nodes.service_account,
            "disk-type": self.nodes.disk_type,
            "disk-size": self.nodes.disk_size_gb,
            "max-pods-per-node": self.nodes.max_pods_per_node,
        }
        given = (f"--{flag}={value}" for flag, value in flags.items() if value is not None)
        return ["gcloud", "container", "node-pools", "create", self.name, *given]


def _pairs(values: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in values.items())


def pools_path(cluster: ClusterRef) -> str:
    return f"v1/{cluster.path}/nodePools"


def list_pools(google: Google, cluster: ClusterRef) -> list[NodePool]:
    return list(google.get(CONTAINER, pools_path(cluster), into=_NodePools).node_pools)


def find_pool(google: Google, cluster: ClusterRef, name: str) -> NodePool | None:
    return google.find(CONTAINER, f"{pools_path(cluster)}/{name}", into=NodePool)
