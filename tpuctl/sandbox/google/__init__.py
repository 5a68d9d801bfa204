"""Google's APIs, as far as tpuctl and the gcloud commands of the slicing guide use them."""

from aiohttp import web

from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.google.access import Access
from tpuctl.sandbox.google.compute import ComputeOperations, Policies
from tpuctl.sandbox.google.gke import GkeCluster
from tpuctl.sandbox.google.mishaps import Mishaps
from tpuctl.sandbox.google.monitoring import Monitoring
from tpuctl.sandbox.google.node_pools import NodePools
from tpuctl.sandbox.google.operations import Operations
from tpuctl.sandbox.google.reservations import Reservations
from tpuctl.sandbox.google.wire import Answer
from tpuctl.sandbox.google.world import World
from tpuctl.sandbox.options import SandboxOptions

Row = tuple[str, str, str, Answer]
"""Method, path, the permission that it needs, and its handler."""

_LOCATION = "/v1/projects/{own_project}/locations/{location}"
_CLUSTER = _LOCATION + "/clusters/{cluster}"
_TIME_SERIES = "/v3/projects/{own_project}/timeSeries"
_REGION = "/compute/v1/projects/{own_project}/regions/{location}"
_PROJECT = "/compute/v1/projects/{project}"
_ZONE = _PROJECT + "/zones/{zone}"
_RESERVATION = _ZONE + "/reservations/{reservation}"
_BLOCK = _RESERVATION + "/reservationBlocks/{block}"
_SUB_BLOCK = _BLOCK + "/reservationSubBlocks/{sub_block}"


class Google:
    def __init__(
        self, cluster: Cluster, options: SandboxOptions, kube_endpoint: str, kube_ca_pem: bytes
    ) -> None:
        world = World(options)
        access, operations, compute = Access(world), Operations(world), ComputeOperations()
        pools = NodePools(world, cluster, operations)
        gke = GkeCluster(world, cluster, operations, pools, kube_endpoint, kube_ca_pem)
        rows = [
            *_gke_rows(gke, pools, operations),
            *_policy_rows(Policies(world, compute), compute),
            *_reservation_rows(Reservations(world, cluster, compute), compute),
            *_iam_rows(access),
            ("GET", _TIME_SERIES, "monitoring.timeSeries.list", Monitoring(cluster).list_time_series),
        ]
        self.routes = [
            web.route(method, path, access.guarded(permission, answer))
            for method, path, permission, answer in rows
        ]
        self.middlewares = [access.middleware]
        self.faults = Mishaps(world, cluster, gke, pools).faults()


def _gke_rows(gke: GkeCluster, pools: NodePools, operations: Operations) -> list[Row]:
    read, write = "container.clusters.get", "container.clusters.update"
    return [
        ("GET", _CLUSTER, read, gke.get),
        ("PUT", _CLUSTER, write, gke.update),
        ("GET", _CLUSTER + "/nodePools", read, pools.list),
        ("POST", _CLUSTER + "/nodePools", write, pools.create),
        ("GET", _CLUSTER + "/nodePools/{name}", read, pools.get),
        ("DELETE", _CLUSTER + "/nodePools/{name}", write, pools.delete),
        ("GET", _LOCATION + "/operations", "container.operations.list", operations.list),
        ("GET", _LOCATION + "/operations/{name}", "container.operations.get", operations.get),
    ]


def _policy_rows(policies: Policies, operations: ComputeOperations) -> list[Row]:
    path = _REGION + "/resourcePolicies"
    return [
        ("GET", path, "compute.resourcePolicies.list", policies.list),
        ("POST", path, "compute.resourcePolicies.create", policies.create),
        ("GET", path + "/{name}", "compute.resourcePolicies.get", policies.get),
        ("DELETE", path + "/{name}", "compute.resourcePolicies.delete", policies.delete),
        ("POST", _REGION + "/operations/{name}/wait", "compute.regionOperations.get", operations.get),
    ]


def _reservation_rows(api: Reservations, operations: ComputeOperations) -> list[Row]:
    instance, start = _ZONE + "/instances/{name}", "/performMaintenance"
    return [
        ("GET", _PROJECT + "/aggregated/reservations", "compute.reservations.list", api.aggregated),
        ("GET", _ZONE + "/reservations", "compute.reservations.list", api.in_zone),
        ("GET", _RESERVATION, "compute.reservations.get", api.get),
        ("GET", _RESERVATION + "/reservationBlocks", "compute.reservationBlocks.list", api.blocks),
        ("GET", _BLOCK, "compute.reservationBlocks.get", api.block),
        ("GET", _BLOCK + "/reservationSubBlocks", "compute.reservationSubBlocks.list", api.sub_blocks),
        ("GET", _SUB_BLOCK, "compute.reservationSubBlocks.get", api.sub_block),
        ("GET", instance, "compute.instances.get", api.instance),
        ("POST", _RESERVATION + start, "compute.reservations.performMaintenance", api.maintain),
        ("POST", _BLOCK + start, "compute.reservationBlocks.performMaintenance", api.maintain),
        ("POST", _SUB_BLOCK + start, "compute.reservationSubBlocks.performMaintenance", api.maintain),
        ("POST", instance + start, "compute.instances.performMaintenance", api.maintain_instance),
        ("POST", _ZONE + "/operations/{name}/wait", "compute.zoneOperations.get", operations.get),
    ]


def _iam_rows(access: Access) -> list[Row]:
    mint = "/v1/projects/-/serviceAccounts/{account}:generateAccessToken"
    return [
        ("POST", "/v1/projects/{project}:testIamPermissions", "", access.test_permissions),
        ("POST", mint, "iam.serviceAccounts.getAccessToken", access.impersonate),
    ]
