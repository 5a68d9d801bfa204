"""Cloud Monitoring's timeSeries.list, for GKE's four slice metrics. Only summed series are served."""

import asyncio
import re
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from aiohttp import web

from tpuctl.cloud import monitoring
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.cluster.metrics import BOUNDS
from tpuctl.sandbox.cluster.objects import is_deleting, labels_of, uid_of
from tpuctl.sandbox.cluster.slices import state_of
from tpuctl.sandbox.google.wire import Json, Refusal
from tpuctl.sandbox.options import CLUSTER, LOCATION
from tpuctl.tpu import labels
from tpuctl.tpu.topology import PARTITION_SHAPES

_END_STATES = ("ACTIVE", "ACTIVE_DEGRADED", "FAILED")
_DURATIONS = (monitoring.FORMATION, monitoring.DEFORMATION)


class _Sample(NamedTuple):
    labels: dict[str, str]
    at: float
    seconds: float = 0


class Monitoring:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._durations: dict[str, dict[str, _Sample]] = {metric: {} for metric in _DURATIONS}
        self._forming: dict[str, float] = {}
        self._leaving: dict[str, _Sample] = {}
        cluster.loop.add(self._time_slices)

    def _time_slices(self) -> None:
        slices, now = {uid_of(each): each for each in self._cluster.store.all("Slice")}, time.time()
        for uid, each in slices.items():
            began, shape = (
                self._forming.setdefault(uid, now),
                {"slice_topology": each["spec"].get("topology")},
            )
            if state_of(each) in _END_STATES:
                formed = _Sample(shape | {"end_state": state_of(each)}, now, now - began)
                self._durations[monitoring.FORMATION].setdefault(uid, formed)
            if is_deleting(each):
                self._leaving.setdefault(uid, _Sample(shape, now))
        for uid in self._leaving.keys() - slices.keys():
            shape, began, _ = self._leaving.pop(uid)
            self._durations[monitoring.DEFORMATION][uid] = _Sample(shape, now, now - began)

    def _samples(self, metric: str) -> list[_Sample]:
        with self._cluster.loop.paused():
            if metric in _DURATIONS:
                return list(self._durations[metric].values())
            return [_Sample(each, time.time()) for each in self._states(metric)]

    def _states(self, metric: str) -> Iterator[dict[str, str]]:
        store = self._cluster.store
        if metric == monitoring.SLICE_STATE:
            for each in filter(state_of, store.all("Slice")):
                yield {"state": state_of(each), "slice_topology": each["spec"]["topology"]}
        elif metric == monitoring.PARTITION_STATE:
            for shape in PARTITION_SHAPES:
                id_key, state_key = labels.partition_id(shape), labels.partition_state(shape)
                nodes = (marks for marks in map(labels_of, store.all("Node")) if id_key in marks)
                for state in {marks[id_key]: marks.get(state_key, labels.UNSET) for marks in nodes}.values():
                    yield {"state": state, "partition_topology": str(shape)}

    async def list_time_series(self, request: web.Request) -> Json:
        query = request.query
        terms = dict(re.findall(r'([\w.]+)\s*=\s*"([^"]*)"', query.get("filter", "")))
        try:
            metric, end = terms["metric.type"], query["interval.endTime"]
            since = datetime.fromisoformat(query.get("interval.startTime", end)).timestamp()
        except (KeyError, ValueError):
            raise Refusal(400, "A filter on metric.type and an interval are required.") from None
        place = (
            terms.get("resource.labels.cluster_name", CLUSTER),
            terms.get("resource.labels.location", LOCATION),
        )
        samples = await asyncio.to_thread(self._samples, metric) if place == (CLUSTER, LOCATION) else []
        by = [field.rpartition(".")[2] for field in query.getall("aggregation.groupByFields", [])]
        groups: dict[tuple[tuple[str, str], ...], list[float]] = {}
        for sample in samples:
            if sample.at >= since:
                key = tuple((name, sample.labels[name]) for name in by if name in sample.labels)
                groups.setdefault(key, []).append(sample.seconds)
        series = [
            {
                "metric": {"type": metric, "labels": dict(key)},
                "points": [{"interval": {"endTime": end}, "value": _value(metric, seconds)}],
            }
            for key, seconds in groups.items()
        ]
        return {"timeSeries": series} if series else {}


def _value(metric: str, seconds: list[float]) -> Json:
    if metric not in _DURATIONS:
        return {"int64Value": str(len(seconds))}
    counts = Counter(bisect_right(BOUNDS, took) for took in seconds)
    return {
        "distributionValue": {
            "count": str(len(seconds)),
            "mean": sum(seconds) / len(seconds),
            "bucketOptions": {"explicitBuckets": {"bounds": BOUNDS}},
            "bucketCounts": [str(counts[index]) for index in range(max(counts) + 1)],
        }
    }
