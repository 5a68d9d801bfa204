"""The cluster, as the GKE API describes and updates it."""

import asyncio
import base64

from aiohttp import web
from yarl import URL

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.google.node_pools import NodePools
from tpuctl.sandbox.google.operations import CLUSTER_LINK, Operations
from tpuctl.sandbox.google.wire import Json, Refusal, read_body
from tpuctl.sandbox.google.world import World
from tpuctl.sandbox.options import CLUSTER, LOCATION, ZONE


class GkeCluster:
    def __init__(
        self,
        world: World,
        cluster: Cluster,
        operations: Operations,
        pools: NodePools,
        url: str,
        ca_pem: bytes,
    ) -> None:
        self._world = world
        self._cluster = cluster
        self._operations = operations
        self._pools = pools
        self._url = URL(url)
        self._ca = base64.b64encode(ca_pem).decode()
        self.addons: Json = {}
        self.autoscaling: Json = {}

    async def get(self, _: web.Request) -> Json:
        conditions = self._world.conditions
        address, dns_name = self._url.authority, f"localhost:{self._url.port}"
        ips = {"enabled": True, "publicEndpoint": address, "privateEndpoint": address}
        return {
            "name": CLUSTER,
            "selfLink": CLUSTER_LINK,
            "zone": LOCATION,
            "location": LOCATION,
            "locations": [ZONE],
            "status": "RUNNING",
            "currentMasterVersion": conditions.version,
            "currentNodeVersion": conditions.version,
            "releaseChannel": {"channel": conditions.channel} if conditions.channel != "UNSPECIFIED" else {},
            "autopilot": {"enabled": True} if conditions.autopilot else {},
            "addonsConfig": self.addons,
            "autoscaling": self.autoscaling,
            "clusterIpv4Cidr": conditions.pod_range,
            "ipAllocationPolicy": {"useIpAliases": True, "clusterIpv4CidrBlock": conditions.pod_range},
            "defaultMaxPodsConstraint": {"maxPodsPerNode": "110"},
            "endpoint": address if conditions.ip_endpoints else dns_name,
            "masterAuth": {"clusterCaCertificate": self._ca},
            "privateClusterConfig": {"privateEndpoint": address} if conditions.ip_endpoints else {},
            "controlPlaneEndpointsConfig": {
                "dnsEndpointConfig": {"endpoint": dns_name, "allowExternalTraffic": True},
                "ipEndpointsConfig": ips if conditions.ip_endpoints else {"enabled": False},
            },
            "nodePools": self._pools.described(),
        }

    async def update(self, request: web.Request) -> Json:
        body = await read_body(request)
        addons, autoscaling = (
            dig(body, "update", field) for field in ("desiredAddonsConfig", "desiredClusterAutoscaling")
        )
        if not isinstance(addons or autoscaling, dict):
            raise Refusal(400, "The sandbox updates only desiredAddonsConfig and desiredClusterAutoscaling.")
        self._operations.admit()

        async def work() -> None:
            if dig(addons, "sliceControllerConfig", "enabled"):
                await asyncio.to_thread(self._cluster.enable_slice_controller)
            if addons:
                self.addons |= addons
            else:
                self.autoscaling |= {"enableNodeAutoprovisioning": False} | autoscaling

        return self._operations.begin("UPDATE_CLUSTER", work)
