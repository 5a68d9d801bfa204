"""Keeping waiting jobs off nodes that are about to go. A label marks these cordons, so a rerun knows them."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from tpuctl.concurrency import map_concurrently
from tpuctl.errors import NotFound
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.reports import Finding, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Fleet


def cordoned_pools(fleet: Fleet) -> list[str]:
    """Those that a cleanup cordoned and never got to delete or release."""
    marked = (host for host in fleet.hosts.values() if host.cordoned and labels.CORDONED in host.labels)
    return sorted({host.labels.get(labels.NODE_POOL, "") for host in marked})


def check_cordons(fleet: Fleet) -> Iterator[Finding]:
    if pools := cordoned_pools(fleet):
        message = f"An unfinished cleanup has cordoned {listed(pools, 3)}, so no job starts there."
        fix = f"Run `tpuctl cleanup` again, or keep the pools with `kubectl uncordon -l {labels.CORDONED}`."
        yield Finding("warning", "cordons", message, fix)


class Cordons:
    """A node that a person cordoned is never touched."""

    def __init__(self, kube: Kube, fleet: Fleet) -> None:
        self._kube = kube
        self._hosts = fleet.hosts.values()
        self._ours = [host for host in self._hosts if labels.CORDONED in host.labels]

    def place(self, pools: Collection[str]) -> None:
        hosts = [h for h in self._hosts if h.labels.get(labels.NODE_POOL) in pools and not h.cordoned]
        self._ours += hosts
        self._patch({host.name for host in hosts}, cordoned=True)

    def lift(self, *, but: Collection[str]) -> None:
        names = {host.name for host in self._ours if host.labels.get(labels.NODE_POOL) not in but}
        self._patch(names, cordoned=False)

    def _patch(self, names: set[str], *, cordoned: bool) -> None:
        patch = {
            "metadata": {"labels": {labels.CORDONED: "true" if cordoned else None}},
            "spec": {"unschedulable": cordoned or None},
        }

        def send(name: str) -> None:
            with suppress(NotFound):
                self._kube.patch(resources.NODE, name, None, patch)

        map_concurrently(send, names)
