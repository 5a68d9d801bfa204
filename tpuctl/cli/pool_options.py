"""The options that choose a reservation and shape its pools, shared by several commands."""

from enum import StrEnum
from typing import Annotated

from tpuctl.cli.command import BuiltBy, Text, Texts, option
from tpuctl.provision.hardware.pool_request import (
    MAX_OPERATIONS,
    PoolRequest,
    parse_cloud_labels,
    parse_node_labels,
)


class By(StrEnum):
    sub_block = "sub-block"
    block = "block"


# A handler need not read these three: under these names they reach the session's settings.
Reservation = Annotated[
    Text, option("--reservation", "NAME", "Reservation to use. Default: the only TPU7x one.")
]
ReservationProject = Annotated[
    Text, option("--reservation-project", "PROJECT", "Project that owns a shared reservation.")
]
Zone = Annotated[Text, option("--zone", "ZONE", "Zone of the reservation.")]

Blocks = Annotated[Texts, option("--block", "BLOCK", "Only this block, by name or number.")]
SubBlocks = Annotated[Texts, option("--sub-block", "SUB_BLOCK", "Only this sub-block, by name or number.")]
Parallel = Annotated[
    int, option("--parallel", "N", "Most pool operations at once.", min=1, max=MAX_OPERATIONS)
]
IncludeForeign = Annotated[
    bool, option("--include-foreign", None, "Also touch pools that tpuctl did not make.")
]
DryRun = Annotated[bool, option("--dry-run", None, "Show the plan and change nothing.")]


def _pool_request(
    reservation: Reservation = None,
    reservation_project: ReservationProject = None,
    zone: Zone = None,
    blocks: Blocks = None,
    sub_blocks: SubBlocks = None,
    count: Annotated[
        int | None, option("--count", "N", "Pools to have in all, healthy sub-blocks first.", min=1)
    ] = None,
    healthy_only: Annotated[bool, option("--healthy-only", None, "Skip degraded sub-blocks.")] = False,
    by: Annotated[
        By | None,
        option("--by", None, "Aim each pool at a sub-block (the default), or let GKE pick in the block."),
    ] = None,
    policy: Annotated[Text, option("--policy", "NAME", "Workload policy to use, or to create.")] = None,
    service_account: Annotated[
        Text, option("--service-account", "EMAIL", "Service account of the nodes.")
    ] = None,
    disk_type: Annotated[Text, option("--disk-type", "TYPE", "Type of each boot disk.")] = None,
    disk_size: Annotated[
        int | None, option("--disk-size", "GB", "Size of each boot disk, in GB.", min=10, max=65536)
    ] = None,
    max_pods_per_node: Annotated[
        int | None, option("--max-pods-per-node", "N", "Fewer pods take fewer pod addresses.", min=8, max=512)
    ] = None,
    node_labels: Annotated[
        Texts, option("--node-label", "KEY=VALUE", "Kubernetes label of each node.")
    ] = None,
    cloud_labels: Annotated[Texts, option("--label", "KEY=VALUE", "Cloud label of each pool.")] = None,
    recreate: Annotated[
        bool, option("--recreate", None, "Also replace pools that are in error but partly usable.")
    ] = False,
    parallel: Parallel = MAX_OPERATIONS,
) -> PoolRequest:
    return PoolRequest(
        blocks=tuple(blocks or ()),
        sub_blocks=tuple(sub_blocks or ()),
        count=count,
        healthy_only=healthy_only,
        by=by.value if by else None,
        policy=policy,
        service_account=service_account,
        disk_type=disk_type,
        disk_size_gb=disk_size,
        max_pods_per_node=max_pods_per_node,
        node_labels=parse_node_labels(node_labels or ()),
        labels=parse_cloud_labels(cloud_labels or ()),
        recreate=recreate,
        parallel=parallel,
    )


NewPools = Annotated[PoolRequest, BuiltBy(_pool_request)]
