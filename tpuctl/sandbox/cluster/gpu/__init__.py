"""GPU nodes under a stock Koordinator, for `--gpu-nodes`."""

from functools import partial
from typing import TYPE_CHECKING

from tpuctl.gpu import names
from tpuctl.kube import resources
from tpuctl.sandbox.cluster.gpu import install, scheduler
from tpuctl.sandbox.cluster.gpu.daemons import run_daemon_sets
from tpuctl.sandbox.cluster.gpu.mishaps import GpuMishaps
from tpuctl.sandbox.cluster.gpu.runtime import Runtime
from tpuctl.sandbox.cluster.gpu.shell import exec_route

if TYPE_CHECKING:
    from tpuctl.sandbox.cluster.assembly import Cluster


def add_gpus(cluster: "Cluster") -> None:
    if not cluster.options.gpu_nodes:
        return
    store, runtime = cluster.store, Runtime(cluster.store)
    store.follow(resources.DAEMON_SET, custom=False)
    store.follow(names.DEVICE, custom=True)
    store.follow(names.NODE_METRIC, custom=True)
    cluster.on_start.append(partial(install.add_hardware, cluster))
    cluster.kubelet.on_run.append(runtime.start)
    cluster.kubelet_routes.append(exec_route(store, runtime))
    cluster.faults |= GpuMishaps(store, cluster.loop, runtime).faults()
    if not cluster.options.real_controllers:
        cluster.on_start.append(partial(install.add_koordinator, store))
        cluster.once_running.append(partial(install.await_koordinator, store))
        controllers = (run_daemon_sets, scheduler.advertise_shares, scheduler.schedule_shares)
        cluster.loop.add(*(partial(reconcile, store) for reconcile in controllers), runtime.report_usage)
