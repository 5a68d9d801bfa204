"""Slices, and who is using each."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import msgspec

from tpuctl.clock import now
from tpuctl.cluster.workloads import Workload
from tpuctl.kube.records import Object, Record, Status
from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Fleet, Host
from tpuctl.tpu.topology import topology_or_none

Use = Literal["in-use", "idle", "hand-made", "unknown"]

STUCK_AFTER = timedelta(minutes=10)
"""Forming and tearing down take about half a minute."""

_LABEL_LIMIT = 63


class SliceSpec(Record, frozen=True):
    type: str = ""
    topology: str = ""
    partition_ids: tuple[str, ...] = ()


class Slice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()
    status: Status = Status()

    @property
    def state(self) -> str:
        """The reason of the Ready condition. A Slice under deletion can still read ACTIVE, but is not."""
        ready = self.status.condition("Ready")
        if self.metadata.deletion_timestamp and (not ready or ready.status == "True"):
            return "DEACTIVATING"
        return (ready.reason or "UNKNOWN") if ready else "CREATED"

    @property
    def message(self) -> str:
        ready = self.status.condition("Ready")
        return ready.message if ready else ""

    @property
    def active(self) -> bool:
        return bool(self.status.holds("Ready")) and not self.metadata.deletion_timestamp

    @property
    def failed(self) -> bool:
        return self.state in ("FAILED", "SliceCreationFailed")

    @property
    def in_transition(self) -> bool:
        return not (self.active or self.failed) or self.metadata.deletion_timestamp is not None

    @property
    def stuck(self) -> bool:
        since = self.metadata.deletion_timestamp or self.state_since
        return self.in_transition and since is not None and now() - since > STUCK_AFTER

    @property
    def released(self) -> bool:
        """Its last job has let go of it, and it is kept for reuse."""
        in_use = self.status.condition(labels.IN_USE_CONDITION)
        return bool(in_use and in_use.status == "False")

    @property
    def released_at(self) -> datetime | None:
        in_use = self.status.condition(labels.IN_USE_CONDITION)
        return in_use.last_transition_time if in_use and self.released else None

    @property
    def state_since(self) -> datetime | None:
        """The condition's own time moves only when its status flips, so GKE notes reason changes apart."""
        metadata, ready = self.metadata, self.status.condition("Ready")
        moments = [metadata.deletion_timestamp, ready.last_transition_time if ready else None]
        with suppress(msgspec.ValidationError):
            noted = msgspec.convert(metadata.annotations.get(labels.STATE_CHANGED_AT), datetime)
            moments.append(noted.astimezone())
        return max(filter(None, moments), default=metadata.creation_timestamp)

    @property
    def claimants(self) -> list[tuple[str, str]]:
        """(namespace, name) of the Workloads it names. The labels come first: they follow reuse."""
        marks, notes = self.metadata.labels, self.metadata.annotations
        pairs = (
            (marks.get(labels.USED_BY_NAMESPACE), marks.get(labels.USED_BY_WORKLOAD)),
            (notes.get(labels.OWNER_NAMESPACE), notes.get(labels.OWNER_WORKLOAD)),
        )
        return [(namespace, name) for namespace, name in pairs if namespace and name]

    @property
    def made_by_kueue(self) -> bool:
        if labels.MANAGED in self.metadata.labels:
            return False
        reusable_name = re.fullmatch(rf"s-{re.escape(self.spec.topology)}-[0-9a-f]{{8}}", self.name)
        return bool(self.claimants or self.status.condition(labels.IN_USE_CONDITION) or reusable_name)

    def hosts(self, fleet: Fleet) -> list[Host]:
        topology = topology_or_none(self.spec.topology)
        return fleet.hosts_of(topology, self.spec.partition_ids) if topology else []


class SliceUse(NamedTuple):
    slice: Slice
    use: Use
    workload: Workload | None = None

    @property
    def job(self) -> str | None:
        owner = self.workload.owner if self.workload else None
        return owner.name if owner else None

    @property
    def namespace(self) -> str | None:
        if self.workload:
            return self.workload.namespace
        return next((namespace for namespace, _ in self.slice.claimants if self.use != "idle"), None)


def join_slices(
    slices: Iterable[Slice], workloads: Iterable[Workload], *, complete: bool = True
) -> list[SliceUse]:
    """Tie Slices to Workloads. Unless the Workloads are `complete`, a missing one proves nothing."""
    live = {(item.namespace, item.name): item for item in workloads if not item.finished}
    return [_use_of(item, live, complete) for item in slices]


def _use_of(item: Slice, live: dict[tuple[str, str], Workload], complete: bool) -> SliceUse:
    if not item.made_by_kueue:
        return SliceUse(item, "hand-made")
    if item.released:
        return SliceUse(item, "idle")
    if workload := next((live[key] for key in item.claimants if key in live), None):
        return SliceUse(item, "in-use", workload)
    if item.status.holds(labels.IN_USE_CONDITION):
        return SliceUse(item, "in-use")
    # How a long name is cut to fit the label is not documented, so its Workload cannot be ruled out.
    maybe_cut = len(item.metadata.labels.get(labels.USED_BY_WORKLOAD, "")) >= _LABEL_LIMIT - 1
    return SliceUse(item, "idle" if complete and not maybe_cut else "unknown")
