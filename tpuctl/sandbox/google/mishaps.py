"""The faults of Google's side. Each method's parameters are its fault's settings."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import msgspec

from tpuctl.clock import now, parse_duration
from tpuctl.provision.hardware.reservations import resolve
from tpuctl.reports import counted
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.faults import Count, Fault, with_settings
from tpuctl.sandbox.google.gke import GkeCluster
from tpuctl.sandbox.google.node_pools import NodePools
from tpuctl.sandbox.google.reservations import WINDOW, pending_maintenance
from tpuctl.sandbox.google.world import Conditions, SubBlock, World
from tpuctl.tpu.topology import HOSTS_PER_CUBE

Channel = Literal["RAPID", "REGULAR", "STABLE", "EXTENDED", "UNSPECIFIED"]

_WHICH = "[sub-block=1]"


class Mishaps:
    def __init__(self, world: World, cluster: Cluster, gke: GkeCluster, pools: NodePools) -> None:
        self._world = world
        self._cluster = cluster
        self._gke = gke
        self._pools = pools

    def faults(self) -> dict[str, Fault]:
        table: dict[str, tuple[Callable[..., str], str]] = {
            "google-flaky": (self._flaky, "Some of Google's replies are 429, 503 or a reset. [percent=20]"),
            "lose-create-reply": (self._lose, "A pool is created, but the reply is lost. [count=1]"),
            "rate-limit": (self._rate_limit, "Compute Engine throttles with 403. [count=3]"),
            "busy-cluster": (self._busy, "Another operation keeps the cluster from changing. [duration=5s]"),
            "operation-quota": (self._quota, "The cluster runs fewer operations at once. [limit=5]"),
            "stock-out": (self._stock_out, f"The next pool on a sub-block ends in ERROR. {_WHICH}"),
            "degrade-sub-block": (self._degrade, f"A new pool there is short of nodes. {_WHICH} [hosts=15]"),
            "occupy-sub-block": (self._occupy, f"Another cluster uses a sub-block. {_WHICH}"),
            "pending-maintenance": (
                self._pending,
                f"A sub-block is due for maintenance. {_WHICH} [ends=TIME]",
            ),
            "reservation": (
                self._reservation,
                "The reservation differs. [owner=PROJECT] [all-capacity=false]",
            ),
            "gke-cluster": (
                self._reshape,
                "The cluster differs. [version=] [channel=] [autopilot=true] [pod-range=CIDR] [image-type=] "
                "[ip-endpoints=false] [auto-provisioning=true]",
            ),
            "deny-permission": (self._deny, "You lack an IAM permission. [name=container.clusters.update]"),
            "google-recover": (self._recover, "Ends every fault of Google's APIs and the reservation."),
        }
        return {name: Fault(summary, with_settings(stage)) for name, (stage, summary) in table.items()}

    def _sub_block(self, text: str) -> SubBlock:
        """A bare number counts in the first block."""
        first = [item.name for item in next(iter(self._world.blocks.values()))]
        return self._world.sub_blocks[
            resolve("sub-block", text, first if text.isdecimal() else self._world.sub_blocks)
        ]

    def _flaky(self, percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = 20) -> str:
        self._world.conditions.flaky_percent = percent
        return f"{percent}% of Google's replies now fail."

    def _lose(self, count: Count = 1) -> str:
        self._world.conditions.lost_replies = count
        return f"The reply to the next {counted(count, 'pool creation')} will be lost."

    def _rate_limit(self, count: Count = 3) -> str:
        self._world.conditions.rate_limited = count
        return f"Compute Engine will throttle the next {counted(count, 'request')}."

    def _busy(self, duration: str = "5s") -> str:
        self._world.conditions.busy_until = time.monotonic() + parse_duration(duration)
        return f"The cluster is busy for {duration}."

    def _quota(self, limit: Count = 5) -> str:
        self._world.conditions.most_operations = limit
        return f"The cluster runs at most {counted(limit, 'operation')} at once."

    def _stock_out(self, sub_block: str = "1") -> str:
        item = self._sub_block(sub_block)
        item.stocked_out = True
        return f"The next pool on {item.name} will meet a stock-out."

    def _degrade(
        self, sub_block: str = "1", hosts: Annotated[int, msgspec.Meta(ge=0, lt=HOSTS_PER_CUBE)] = 15
    ) -> str:
        item = self._sub_block(sub_block)
        item.healthy_hosts = hosts
        return f"{item.name} has {counted(hosts, 'healthy host')}."

    def _occupy(self, sub_block: str = "1") -> str:
        item = self._sub_block(sub_block)
        item.used_elsewhere = True
        return f"{item.name} is in use outside this cluster."

    def _pending(
        self, sub_block: str = "1", ends: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    ) -> str:
        item = self._sub_block(sub_block)
        start = ends.astimezone(UTC) - WINDOW if ends else now() + timedelta(days=30)
        item.maintenance = pending_maintenance(start)
        return f"Maintenance of {item.name} is due at {item.maintenance['windowStartTime']}."

    def _reservation(self, owner: str = "", all_capacity: bool = True) -> str:
        conditions = self._world.conditions
        conditions.owner = owner or conditions.owner
        conditions.mode = "ALL_CAPACITY" if all_capacity else "HIGHLY_AVAILABLE_CAPACITY"
        return f"The reservation belongs to {conditions.owner}, in mode {conditions.mode}."

    def _reshape(
        self,
        version: str | None = None,
        channel: Channel | None = None,
        autopilot: bool | None = None,
        pod_range: str | None = None,
        image_type: str | None = None,
        ip_endpoints: bool | None = None,
        auto_provisioning: bool | None = None,
    ) -> str:
        given = {name: value for name, value in locals().items() if name != "self" and value is not None}
        for name in given.keys() - {"auto_provisioning"}:
            setattr(self._world.conditions, name, given[name])
        if auto_provisioning is not None:
            self._gke.autoscaling["enableNodeAutoprovisioning"] = auto_provisioning
        changes = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in given.items())
        return f"The cluster now has {changes}." if given else "The cluster is as it was."

    def _deny(self, name: str = "container.clusters.update") -> str:
        self._world.conditions.denied.add(name)
        return f"You no longer hold {name}."

    def _recover(self) -> str:
        self._world.conditions = Conditions()
        for item in self._world.sub_blocks.values():
            item.healthy_hosts, item.maintenance = HOSTS_PER_CUBE, None
            item.stocked_out = item.used_elsewhere = False
            if 0 < item.hosts_in_use < HOSTS_PER_CUBE:
                self._pools.fill(item)
                self._cluster.faults["repair"].apply({})  # its older nodes still call the cube unhealthy
        return "Google's APIs and the reservation are sound again."
