"""The reservation, its blocks and sub-blocks, and their maintenance."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from aiohttp import web

from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.cluster.objects import labels_of, name_of
from tpuctl.sandbox.google.compute import ComputeOperations
from tpuctl.sandbox.google.wire import COMPUTE_LINK, Json, Refusal, missing, page, read_body
from tpuctl.sandbox.google.world import SubBlock, World
from tpuctl.sandbox.layout import physical_id
from tpuctl.sandbox.options import PROJECT, RESERVATION, ZONE
from tpuctl.tpu import labels
from tpuctl.tpu.topology import CHIPS_PER_HOST, HOSTS_PER_CUBE

WINDOW = timedelta(hours=4)


def pending_maintenance(start: datetime) -> Json:
    return {
        "type": "SCHEDULED",
        "maintenanceStatus": "PENDING",
        "canReschedule": True,
        "maintenanceReasons": ["PLANNED_UPDATE"],
        "windowStartTime": f"{start:%FT%T}Z",
        "windowEndTime": f"{start + WINDOW:%FT%T}Z",
    }


def _maintenance(items: Sequence[SubBlock]) -> Json:
    events = [item.maintenance for item in items if item.maintenance]
    if not events:
        return {"schedulingType": "GROUPED"}
    ongoing = sum(event["maintenanceStatus"] == "ONGOING" for event in events)
    return {
        "schedulingType": "GROUPED",
        "upcomingGroupMaintenance": max(events, key=lambda event: event["maintenanceStatus"] == "PENDING"),
        "maintenancePendingCount": (len(events) - ongoing) * HOSTS_PER_CUBE,
        "maintenanceOngoingCount": ongoing * HOSTS_PER_CUBE,
    }


def _health(unit: str, healthy: int, total: int) -> Json:
    return {
        "healthStatus": labels.HEALTHY if healthy == total else labels.DEGRADED,
        f"healthy{unit}Count": healthy,
        f"degraded{unit}Count": total - healthy,
    }


class Reservations:
    def __init__(self, world: World, cluster: Cluster, operations: ComputeOperations) -> None:
        self._world = world
        self._cluster = cluster
        self._operations = operations

    def _identity(self, kind: str, name: str, path: str) -> Json:
        zone = f"{COMPUTE_LINK}/projects/{self._world.conditions.owner}/zones/{ZONE}"
        return {
            "kind": f"compute#{kind}",
            "id": str(int(physical_id(name)[:15], 16)),
            "name": name,
            "zone": zone,
            "selfLink": f"{zone}/reservations/{RESERVATION}{path}",
            "status": "READY",
        }

    def _reservation(self) -> Json:
        conditions, blocks, items = (
            self._world.conditions,
            self._world.blocks,
            [*self._world.sub_blocks.values()],
        )
        accelerator = f"projects/{conditions.owner}/zones/{ZONE}/acceleratorTypes/{labels.TPU7X}"

        def chips(hosts: int) -> list[Json]:
            return [
                {"accelerator": {"acceleratorCount": hosts * CHIPS_PER_HOST, "acceleratorType": accelerator}}
            ]

        healthy = sum(not any(item.degraded for item in block) for block in blocks.values())
        shared = {"shareType": "SPECIFIC_PROJECTS", "projectMap": {PROJECT: {"projectId": PROJECT}}}
        return self._identity("reservation", RESERVATION, "") | {
            "deploymentType": "DENSE",
            "schedulingType": "GROUPED",
            "specificReservationRequired": True,
            "shareSettings": {"shareType": "LOCAL"} if conditions.owner == PROJECT else shared,
            "advancedDeploymentControl": {"reservationOperationalMode": conditions.mode},
            "aggregateReservation": {
                "vmFamily": "VM_FAMILY_CLOUD_TPU_POD_SLICE_TPU7X",
                "reservedResources": chips(len(items) * HOSTS_PER_CUBE),
                "inUseResources": chips(sum(item.used_hosts for item in items)),
            },
            "resourceStatus": {
                "reservationBlockCount": len(blocks),
                "reservationMaintenance": _maintenance(items),
                "healthInfo": _health("Block", healthy, len(blocks)),
            },
        }

    def _block(self, name: str) -> Json:
        items = self._world.blocks[name]
        return self._identity("reservationBlock", name, f"/reservationBlocks/{name}") | {
            "count": len(items) * HOSTS_PER_CUBE,
            "inUseCount": sum(item.used_hosts for item in items),
            "reservationSubBlockCount": len(items),
            "reservationSubBlockInUseCount": sum(bool(item.used_hosts) for item in items),
            "reservationMaintenance": _maintenance(items),
            "healthInfo": _health("SubBlock", sum(not item.degraded for item in items), len(items)),
            "physicalTopology": {"block": physical_id(name)},
        }

    def _sub_block(self, item: SubBlock) -> Json:
        path = f"/reservationBlocks/{item.block}/reservationSubBlocks/{item.name}"
        return self._identity("reservationSubBlock", item.name, path) | {
            "count": HOSTS_PER_CUBE,
            "inUseCount": item.used_hosts,
            "reservationSubBlockMaintenance": _maintenance([item]),
            "healthInfo": _health("Host", item.healthy_hosts, HOSTS_PER_CUBE) | {"healthyInfraCount": 1},
            "physicalTopology": {"block": physical_id(item.block), "subBlock": physical_id(item.name)},
        }

    def _is_here(self, request: web.Request) -> bool:
        place = request.match_info
        return (place["project"], place.get("zone", ZONE)) == (self._world.conditions.owner, ZONE)

    def _addressed(self, request: web.Request) -> list[SubBlock]:
        """The sub-blocks under the reservation, block or sub-block in the path."""
        place = request.match_info
        items = [
            item
            for item in self._world.sub_blocks.values()
            if (place.get("block", item.block), place.get("sub_block", item.name)) == (item.block, item.name)
        ]
        if not (items and self._is_here(request) and place["reservation"] == RESERVATION):
            raise missing(request.path.removeprefix("/compute/v1/"))
        return items

    async def aggregated(self, request: web.Request) -> Json:
        nothing = {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        here = {"reservations": [self._reservation()]} if self._is_here(request) else nothing
        return {"items": {"zones/us-central1-a": nothing, f"zones/{ZONE}": here}}

    async def in_zone(self, request: web.Request) -> Json:
        return page(request, [self._reservation()] if self._is_here(request) else [])

    async def get(self, request: web.Request) -> Json:
        self._addressed(request)
        return self._reservation()

    async def blocks(self, request: web.Request) -> Json:
        self._addressed(request)
        return page(request, [self._block(name) for name in self._world.blocks])

    async def block(self, request: web.Request) -> Json:
        return {"resource": self._block(self._addressed(request)[0].block)}

    async def sub_blocks(self, request: web.Request) -> Json:
        return page(request, [self._sub_block(item) for item in self._addressed(request)])

    async def sub_block(self, request: web.Request) -> Json:
        return {"resource": self._sub_block(self._addressed(request)[0])}

    async def maintain(self, request: web.Request) -> Json:
        scope = (await read_body(request)).get("maintenanceScope", "ALL")
        wanted = {"RUNNING_VMS": [True], "UNUSED_CAPACITY": [False]}.get(str(scope), [True, False])
        items = [item for item in self._addressed(request) if bool(item.used_hosts) in wanted]

        async def work() -> None:
            due = [item for item in items if item.maintenance and item.maintenance["canReschedule"]]
            if not due:
                raise Refusal(400, "There is no upcoming maintenance that can be started.", "badRequest")
            for item in due:
                item.maintenance = _begun(item.maintenance or {})
                if item.hosts_in_use:
                    await self._disrupt(pool=item.pool)

        return await self._operations.perform(request, "performMaintenance", work)

    async def _disrupt(self, **target: str) -> None:
        await asyncio.to_thread(self._cluster.faults["node-maintenance"].apply, target | {"after": "0"})

    async def instance(self, request: web.Request) -> Json:
        place = request.match_info
        nodes = await asyncio.to_thread(self._cluster.store.all, "Node")
        marks = next((labels_of(node) for node in nodes if name_of(node) == place["name"]), None)
        if not marks or (place["project"], place["zone"]) != (PROJECT, ZONE):
            raise missing(request.path.removeprefix("/compute/v1/"))
        home = self._world.sub_blocks.get(marks.get(labels.SUB_BLOCK_NAME, ""))
        event = home.maintenance if home else None
        if due := marks.get(labels.MAINTENANCE_TIME):
            event = pending_maintenance(datetime.fromtimestamp(int(due), UTC))
            event = _begun(event) if labels.MAINTENANCE_ACTIVE in marks else event
        status = {"upcomingMaintenance": event} if event else {}
        return {
            "kind": "compute#instance",
            "name": place["name"],
            "status": "RUNNING",
            "resourceStatus": status,
        }

    async def maintain_instance(self, request: web.Request) -> Json:
        async def work() -> None:
            status = (await self.instance(request))["resourceStatus"]
            if not status or not status["upcomingMaintenance"]["canReschedule"]:
                raise Refusal(400, "There is no upcoming maintenance that can be started.", "badRequest")
            await self._disrupt(node=request.match_info["name"])

        return await self._operations.perform(request, "performMaintenance", work)


def _begun(event: Json) -> Json:
    return event | {"maintenanceStatus": "ONGOING", "canReschedule": False}
