"""How much CPU and memory each controller gets for a fleet."""

import math
from collections.abc import Mapping

from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.components import JOBSET, KUEUE, SLICE_CONTROLLER, Component, manager_of
from tpuctl.provision.installation.steps import nested
from tpuctl.tpu import labels
from tpuctl.tpu.topology import HOSTS_PER_CUBE, MAX_CUBES

Size = Mapping[str, str]
"""Quantities of `cpu` and `memory`."""

_FULL_BLOCK = MAX_CUBES * HOSTS_PER_CUBE
_LARGE_FLEET = 1000


def size_for(component: Component, nodes: int) -> Size:
    if component == KUEUE:
        # xpk's rule, up to what Google's tools give Kueue for dynamic slicing.
        return _size(min(16, max(2, nodes * 4 / 1000)), min(64, max(4, nodes * 32 / 1024)))
    if component == SLICE_CONTROLLER:
        # A full block gets the guide's requests. Its limits stay, whatever the fleet.
        share = min(1, max(0.25, nodes / _FULL_BLOCK))
        return _size(8 * share, 16 * share)
    return _size(4, 16) if component == JOBSET and nodes >= _LARGE_FLEET else {}


def _size(cpus: float, gibibytes: float) -> Size:
    return {"cpu": str(math.ceil(cpus)), "memory": f"{math.ceil(gibibytes)}Gi"}


def resize(deployment: Manifest, needed: Size, chosen: Size) -> list[str]:
    """Set what the user chose and remember that; otherwise only ever grow."""
    noted = dig(deployment, "metadata", "annotations", labels.CHOSEN_SIZES, default="")
    pinned = set(filter(None, noted.split(",")))
    changes = []
    for name, amount in {**needed, **chosen}.items():
        current = dig(manager_of(deployment), "resources", "requests", name, default=0)
        if name in chosen:
            due = name not in pinned or _differs(current, amount)
        else:
            due = name not in pinned and _differs(current, amount) and quantity(current) < quantity(amount)
        if due:
            set_request(deployment, name, amount)
            changes.append(f"set {name} to {amount}")
    if chosen.keys() - pinned:
        nested(deployment, "metadata", "annotations")[labels.CHOSEN_SIZES] = ",".join(
            sorted({*pinned, *chosen})
        )
    return changes


def _differs(current: str, amount: str) -> bool:
    return current != amount and quantity(current) != quantity(amount)


def set_request(deployment: Manifest, name: str, amount: str) -> None:
    """Raise the limit with it where that would be lower."""
    resources = nested(manager_of(deployment), "resources")
    nested(resources, "requests")[name] = amount
    limit = dig(resources, "limits", name)
    if limit is not None and quantity(limit) < quantity(amount):
        resources["limits"][name] = amount
