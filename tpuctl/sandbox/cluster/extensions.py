"""Where further hardware plugs in.

Each function is called once, off the event loop, before the cluster starts. It may use:

- `cluster.loop.add(reconcile)`: a controller, run whenever a kind that it read has changed;
- `cluster.store.follow(resource, custom=)`: one more kind for `cluster.store` to mirror;
- `cluster.on_start.append(call)`: runs once the kubelet listens, as `cluster.nodes.manifest` needs;
- `cluster.once_running.append(call)`: runs once the controllers do; the sandbox waits for it;
- `cluster.kubelet_routes.append(route)`: exec and port-forward (see `logs.requested_pod`);
- `cluster.kubelet.on_run.append(call)`: sees the pod, container and `Run` as each container starts;
- `cluster.faults[name] = Fault(...)`.

The built-in scheduler leaves alone any pod that names another; `cluster.store.bind` binds it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tpuctl.sandbox.cluster.compute_classes import add_compute_classes
from tpuctl.sandbox.cluster.gpu import add_gpus
from tpuctl.sandbox.cluster.metrics import serve_controller_metrics

if TYPE_CHECKING:
    from tpuctl.sandbox.cluster.assembly import Cluster

EXTENSIONS: list[Callable[["Cluster"], None]] = [
    serve_controller_metrics,
    add_compute_classes,
    add_gpus,
]
