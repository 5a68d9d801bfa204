"""Puts the hardware and the controllers together."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

from aiohttp import web
from yarl import URL

from tpuctl.errors import AlreadyExists
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.sandbox.cluster import housekeeping
from tpuctl.sandbox.cluster.addons import JOBSET, KUEUE, LWS, SLICE_CONTROLLER, Addons
from tpuctl.sandbox.cluster.compute_classes import add_compute_classes
from tpuctl.sandbox.cluster.definitions import backdate_definitions, slice_definition
from tpuctl.sandbox.cluster.deployments import roll_out_deployments
from tpuctl.sandbox.cluster.gpu import add_gpus
from tpuctl.sandbox.cluster.groups import run_leader_worker_sets, run_ray
from tpuctl.sandbox.cluster.jobs import Jobs
from tpuctl.sandbox.cluster.jobsets import run_jobsets
from tpuctl.sandbox.cluster.kubelet import Kubelet
from tpuctl.sandbox.cluster.kueue.jobs import QueuedJobs
from tpuctl.sandbox.cluster.kueue.lifecycle import advance_workloads
from tpuctl.sandbox.cluster.kueue.queues import report_queues
from tpuctl.sandbox.cluster.kueue.scheduler import Scheduler
from tpuctl.sandbox.cluster.logs import log_route
from tpuctl.sandbox.cluster.loop import Loop, Reconcile
from tpuctl.sandbox.cluster.metrics import serve_controller_metrics
from tpuctl.sandbox.cluster.mishaps import Mishaps
from tpuctl.sandbox.cluster.nodes import Heartbeats, Nodes, without_sub_slices
from tpuctl.sandbox.cluster.objects import name_of
from tpuctl.sandbox.cluster.pods import schedule_pods
from tpuctl.sandbox.cluster.slice_check import SliceCheck
from tpuctl.sandbox.cluster.slices import Partitions, SliceHardware, is_wired
from tpuctl.sandbox.cluster.staging import Staging
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.cluster.webhooks import Webhooks
from tpuctl.sandbox.options import SandboxOptions
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening
from tpuctl.tpu.topology import HOSTS_PER_CUBE


class Cluster:
    """Apart from `start` and `stop`, its methods block, and any thread may call them."""

    def __init__(self, kube: Kube, options: SandboxOptions, authority: Authority) -> None:
        self.options = options
        self.authority = authority
        self.store = Store(kube)
        self.loop = Loop(self.store)
        self.nodes = Nodes(self.store)
        self.staging = Staging()
        self.addons = Addons(self.store, self.staging)
        self.slice_check = SliceCheck(self.store, self.addons)
        self.kubelet = Kubelet(self.store, self.addons, every_node=not options.real_controllers)
        self.kubelet_routes = [log_route(self.store, self.kubelet)]
        self.on_start: list[Callable[[], None]] = []
        """Called once the kubelet listens, which a node's manifest needs."""
        self.once_running: list[Callable[[], None]] = []
        """Called once the controllers run. The sandbox is not up until they return."""
        self.faults = Mishaps(self.store, self.loop, self.nodes, self.staging).faults()
        self._webhooks = Webhooks(self.store, self.addons, authority)
        self._stack = AsyncExitStack()

    async def start(self) -> None:
        await asyncio.to_thread(self._assemble)
        kubelet = web.Application()
        kubelet.add_routes(self.kubelet_routes)
        url = await self._stack.enter_async_context(listening(kubelet, self.authority.server_context()))
        self.nodes.kubelet_port = URL(url).port
        await self._webhooks.listen(self._stack)
        await asyncio.to_thread(self._power_on)

    async def stop(self) -> None:
        await asyncio.to_thread(self.loop.stop)
        self.store.close()
        await self._stack.aclose()

    def enable_slice_controller(self) -> None:
        with suppress(AlreadyExists):
            self.store.create(resources.CRD.kind, slice_definition())

    def add_pool(
        self,
        name: str,
        *,
        block: str,
        sub_block: str,
        hosts: int = HOSTS_PER_CUBE,
        labels: Mapping[str, str] = {},
    ) -> None:
        nodes = [self.nodes.tpu_host(name, block, sub_block, host, hosts) for host in range(hosts)]
        for node in nodes:
            node["metadata"]["labels"] |= labels
            if self.staging.no_sub_slices:
                without_sub_slices(node)
        with self.loop.paused():  # or controllers would look over the whole fleet after each node
            self.nodes.add(nodes)

    def remove_pool(self, name: str) -> None:
        with self.loop.paused():
            self.store.delete(*self.nodes.of_pool(name))

    def pool_has_slices(self, name: str) -> bool:
        members, partitions = set(map(name_of, self.nodes.of_pool(name))), Partitions(self.store)
        slices = self.store.kube.list_if_installed(resources.SLICE, into=dict)  # the mirror may lag
        return any(members & partitions.names(each["spec"]) for each in slices if is_wired(each))

    def _assemble(self) -> None:
        slices = SliceHardware(self.store, self.staging, self.options.slice_seconds)
        self.loop.add(self.store.sync_watches, slices.reconcile)
        if self.options.real_controllers:
            self.loop.add(Heartbeats(self.store).reconcile)
        else:
            self.loop.add(*self._stand_ins())
        self.loop.add(self.kubelet.reconcile)
        serve_controller_metrics(self)
        add_compute_classes(self)
        add_gpus(self)

    def _stand_ins(self) -> list[Reconcile]:
        """In the order in which a job passes through them, so that one round carries it far."""
        store, while_up = self.store, self.addons.while_up
        return [
            self._webhooks.reconcile,
            partial(backdate_definitions, store),
            partial(housekeeping.keep_namespaces, store),
            partial(housekeeping.taint_unready_nodes, store),
            partial(housekeeping.collect_garbage, store),
            partial(housekeeping.delete_stranded_pods, store),
            while_up(KUEUE, partial(report_queues, store)),
            while_up(KUEUE, Scheduler(store, self.addons).reconcile),
            while_up(SLICE_CONTROLLER, self.slice_check.reconcile),
            while_up(KUEUE, partial(advance_workloads, store)),
            while_up(KUEUE, QueuedJobs(store, self.addons).reconcile),
            while_up(JOBSET, partial(run_jobsets, store)),
            while_up(LWS, partial(run_leader_worker_sets, store, self.addons)),
            partial(run_ray, store),
            Jobs(store).reconcile,
            partial(roll_out_deployments, store),
            partial(schedule_pods, store),
        ]

    def _power_on(self) -> None:
        self.nodes.adopt()
        # A real scheduler would put real controllers on these nodes, where nothing runs.
        if not self.options.real_controllers:
            self.nodes.add(self.nodes.cpu_pool())
        for call in self.on_start:
            call()
        self.loop.start()
        for call in self.once_running:
            call()
