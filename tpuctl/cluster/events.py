"""Events: the only history a cluster keeps, and only for about an hour."""

from datetime import datetime

from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object, Record


class Subject(Record, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(Record, frozen=True):
    count: int = 1
    last_observed_time: datetime | None = None


class Event(Object, frozen=True):
    involved_object: Subject = Subject()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int | None = None
    series: _Series | None = None
    event_time: datetime | None = None
    last_timestamp: datetime | None = None

    @property
    def subject(self) -> Subject:
        return self.involved_object

    @property
    def time(self) -> datetime | None:
        """When it last happened. The two event APIs fill in different fields."""
        repeated = self.series.last_observed_time if self.series else None
        return repeated or self.last_timestamp or self.event_time or self.metadata.creation_timestamp

    @property
    def times(self) -> int:
        return self.series.count if self.series else self.count or 1


def read_events(kube: Kube, namespace: str | None, **subject: str) -> list[Event] | None:
    """Oldest first, about the `kind`, `name` or `uid` given. None if the caller may not read them."""
    fields = ",".join(f"involvedObject.{key}={value}" for key, value in subject.items())
    events = kube.list_if_allowed(resources.EVENT, namespace, into=Event, fields=fields)
    return events and sorted(events, key=lambda event: event.time.timestamp() if event.time else 0)
