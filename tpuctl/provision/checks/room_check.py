"""Whether the CPU nodes are large enough for the controllers."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.components import Component, manager_of
from tpuctl.provision.installation.sizing import size_for
from tpuctl.provision.installation.steps import Step
from tpuctl.reports import Finding
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules, Taint

_RULE = "controller-room"
_MEASURES = ("cpu", "memory")


def read_cpu_nodes(kube: Kube) -> list[Manifest]:
    return kube.list(resources.NODE, into=Manifest, labels=f"!{labels.ACCELERATOR}")


def sketch_controller(component: Component, nodes: int) -> Manifest:
    """As much of a controller that is not installed yet as placing it takes."""
    container = {"resources": {"requests": dict(size_for(component, nodes))}}
    return resources.DEPLOYMENT.manifest(
        component.deployment, spec={"template": {"spec": {"containers": [container]}}}
    )


def check_room(
    nodes: Sequence[Manifest], deployments: Sequence[Manifest], *, grows: bool
) -> Iterator[Finding]:
    homeless = {item["metadata"]["name"]: item for item in _homeless(nodes, _pods_of(deployments))}
    yield from (_no_room(deployment, grows) for deployment in homeless.values())
    if not homeless:
        yield Finding("ok", _RULE, "The CPU nodes are large enough for the controllers.", "")


def check_restart_room(nodes: Sequence[Manifest], steps: Sequence[Step]) -> Iterator[Finding]:
    """A Deployment keeps its old pod until the new one is ready, so for a while it needs room for both."""
    pods = _pods_of([step.manifest for step in steps])
    if any(_homeless(nodes, pods)):
        return
    for step in filter(_overlaps_its_old_pod, steps):
        if step.live and any(_homeless(nodes, [*pods, step.live])):
            message = (
                f"{step.key[2]} must restart, and no CPU node has room for its new pod beside the old one."
            )
            yield Finding(
                "warning", _RULE, message, "Add a CPU node, or the restart times out and is undone."
            )


def _overlaps_its_old_pod(step: Step) -> bool:
    return (
        bool(dig(step.live, "status", "availableReplicas"))
        and step.writes
        and dig(step.live, "spec", "template") != dig(step.manifest, "spec", "template")
        and dig(step.manifest, "spec", "strategy", "type") != "Recreate"
        and dig(step.manifest, "spec", "strategy", "rollingUpdate", "maxUnavailable") in (None, 0, "25%")
    )


def _pods_of(deployments: Sequence[Manifest]) -> list[Manifest]:
    return [item for item in deployments for _ in range(dig(item, "spec", "replicas", default=1))]


def _homeless(nodes: Sequence[Manifest], pods: Sequence[Manifest]) -> Iterator[Manifest]:
    """Places a pod of each Deployment given, largest first. Other pods are left out, so a "no" is certain."""
    free = [_amounts(dig(node, "status", "allocatable")) for node in nodes]
    for deployment in sorted(pods, key=lambda item: _amounts(_requests(item)), reverse=True):
        needs = _amounts(_requests(deployment))
        left = {
            index: [room - need for room, need in zip(free[index], needs, strict=True)]
            for index, node in enumerate(nodes)
            if _accepts(node, deployment)
        }
        if fitting := [index for index, rest in left.items() if min(rest) >= 0]:
            index = min(fitting, key=left.__getitem__)
            free[index] = left[index]
        else:
            yield deployment


def _no_room(deployment: Manifest, grows: bool) -> Finding:
    size = " and ".join(f"{amount} {name}" for name, amount in _requests(deployment).items())
    message = f"No CPU node has room for {deployment['metadata']['name']}, which requests {size}."
    fix = "Add a pool of larger CPU nodes, or lower the request: see `tpuctl setup --help`."
    return Finding("warning" if grows else "error", _RULE, message, fix)


def _requests(deployment: Manifest) -> Manifest:
    return dict(dig(manager_of(deployment), "resources", "requests", default={}))


def _amounts(values: Manifest | None) -> list[Decimal]:
    return [quantity(dig(values, name, default=0)) for name in _MEASURES]


def _accepts(node: Manifest, deployment: Manifest) -> bool:
    rules = NodeRules.of(dig(deployment, "spec", "template", "spec", default={}))
    taints = [
        Taint(item.get("key", ""), item.get("value", ""), item.get("effect", ""))
        for item in dig(node, "spec", "taints", default=[])
    ]
    return rules.selects(dig(node, "metadata", "labels", default={})) and not rules.untolerated(taints)
