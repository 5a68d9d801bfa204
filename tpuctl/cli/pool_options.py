"""The options that choose a reservation and shape its pools, shared by several commands."""

from enum import StrEnum
from typing import Annotated

import typer

from tpuctl.provision.hardware.pool_request import MAX_OPERATIONS


class By(StrEnum):
    sub_block = "sub-block"
    block = "block"


# A handler need not read these three: under these names they reach the session's settings.
Reservation = Annotated[
    str | None,
    typer.Option("--reservation", metavar="NAME", help="Reservation to use. Default: the only TPU7x one."),
]
ReservationProject = Annotated[
    str | None,
    typer.Option("--reservation-project", metavar="PROJECT", help="Project that owns a shared reservation."),
]
Zone = Annotated[str | None, typer.Option("--zone", metavar="ZONE", help="Zone of the reservation.")]

Blocks = Annotated[
    list[str] | None, typer.Option("--block", metavar="BLOCK", help="Only this block, by name or number.")
]
SubBlocks = Annotated[
    list[str] | None,
    typer.Option("--sub-block", metavar="SUB_BLOCK", help="Only this sub-block, by name or number."),
]
Count = Annotated[
    int | None,
    typer.Option("--count", metavar="N", min=1, help="Pools to have in all, healthy sub-blocks first."),
]
HealthyOnly = Annotated[bool, typer.Option("--healthy-only", help="Skip degraded sub-blocks.")]
Aim = Annotated[By, typer.Option("--by", help="Aim each pool at a sub-block, or let GKE pick in the block.")]
Policy = Annotated[
    str | None, typer.Option("--policy", metavar="NAME", help="Workload policy to use, or to create.")
]
ServiceAccount = Annotated[
    str | None, typer.Option("--service-account", metavar="EMAIL", help="Service account of the nodes.")
]
DiskType = Annotated[str | None, typer.Option("--disk-type", metavar="TYPE", help="Type of each boot disk.")]
DiskSize = Annotated[
    int | None,
    typer.Option("--disk-size", metavar="GB", min=10, max=65536, help="Size of each boot disk, in GB."),
]
MaxPods = Annotated[
    int | None,
    typer.Option(
        "--max-pods-per-node", metavar="N", min=8, max=512, help="Fewer pods take fewer pod addresses."
    ),
]
NodeLabels = Annotated[
    list[str] | None, typer.Option("--node-label", metavar="KEY=VALUE", help="Kubernetes label of each node.")
]
CloudLabels = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Cloud label of each pool.")
]
Recreate = Annotated[
    bool, typer.Option("--recreate", help="Also replace pools that are in error but partly usable.")
]
Parallel = Annotated[
    int,
    typer.Option("--parallel", metavar="N", min=1, max=MAX_OPERATIONS, help="Most pool operations at once."),
]
IncludeForeign = Annotated[
    bool, typer.Option("--include-foreign", help="Also touch pools that tpuctl did not make.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]
