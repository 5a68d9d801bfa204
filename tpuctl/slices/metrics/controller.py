"""The Kueue slice controller's `tpu_ac_*` metrics, read from its pod."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tpuctl.cluster.pods import Pod
from tpuctl.errors import Forbidden, NotFound, Unreachable
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.portforward import get_from_pod
from tpuctl.manifests import Manifest, dig
from tpuctl.slices.metrics.endpoint import NAMESPACE, PATH, POD_LABELS, PORT, READER
from tpuctl.slices.metrics.timings import Timing, timing_of

_TOKEN_SECONDS = 600  # the shortest that an API server grants


class SliceGauge(msgspec.Struct, frozen=True):
    labels: dict[str, str]
    count: int


class ControllerMetrics(msgspec.Struct, frozen=True):
    """Counted since the controller last started."""

    formation: Timing
    deletion: Timing
    admission: Timing
    created: int
    reused: int
    reuse_rate: float | None
    deleted: int
    collected: int
    conflicts: int
    decisions: dict[str, int]
    problems: dict[str, int]
    slices: list[SliceGauge]


def read_controller_metrics(kube: Kube) -> ControllerMetrics:
    selector = ",".join(f"{key}={value}" for key, value in POD_LABELS.items())
    pods = [pod.name for pod in kube.list(resources.POD, NAMESPACE, into=Pod, labels=selector) if pod.ready]
    if not pods:
        message = f"No Kueue slice controller is running in namespace {NAMESPACE}."
        raise NotFound(message, fix="`tpuctl doctor` says why; `tpuctl setup` installs it.")
    token = _reader_token(kube)
    return summarise([_scrape(kube, pod, token) for pod in pods])


def _reader_token(kube: Kube) -> str:
    """The caller's own credential never goes to a pod: this one can read metrics and nothing else."""
    path = resources.SERVICE_ACCOUNT.path(READER, NAMESPACE, "token")
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}
    try:
        issued = kube.call(
            "POST", path, body=request | {"spec": {"expirationSeconds": _TOKEN_SECONDS}}, into=Manifest
        )
    except NotFound as error:
        message = f"There is no ServiceAccount {NAMESPACE}/{READER}."
        raise NotFound(message, fix="`tpuctl setup` creates it.") from error
    return str(dig(issued, "status", "token"))


def _scrape(kube: Kube, pod: str, token: str) -> str:
    status, body = get_from_pod(kube, NAMESPACE, pod, PORT, PATH, token)
    if status in (401, 403):
        message = f"The slice controller refused the token of {READER} (HTTP {status})."
        raise Forbidden(message, fix="`tpuctl setup` binds that account to the metrics reader role.")
    if status != 200:
        raise Unreachable(f"The slice controller answered HTTP {status}.", fix=f"See the log of pod {pod}.")
    return body.decode(errors="replace")


def summarise(expositions: list[str]) -> ControllerMetrics:
    """From the Prometheus text of each replica. Only the leader counts anything."""
    try:
        families = [family for text in expositions for family in text_string_to_metric_families(text)]
    except ValueError as error:
        raise Unreachable(
            "The slice controller's reply is not Prometheus text.", detail=str(error)
        ) from error
    samples = [
        sample for family in families for sample in family.samples if sample.name.startswith("tpu_ac_")
    ]
    if not samples:
        fix = "Older builds have none, and a new one may have counted nothing yet."
        raise NotFound("The slice controller exposes no tpu_ac_* metrics.", fix=fix)

    def total(metric: str) -> int:
        return int(sum(sample.value for sample in _named(samples, metric)))

    def by(metric: str, label: str) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for sample in _named(samples, metric):
            counts[sample.labels.get(label, "")] += int(sample.value)
        return dict(counts.most_common())

    created, reused = total("slices_created"), total("slices_reused")
    return ControllerMetrics(
        _timing(samples, "slice_create_time"),
        _timing(samples, "slice_delete_time"),
        _timing(samples, "admission_time"),
        created,
        reused,
        round(reused / (created + reused), 3) if created + reused else None,
        total("slices_deleted"),
        total("slices_gc"),
        total("slices_conflict"),
        by("workload_processed", "target_state"),
        by("problem", "problem"),
        [SliceGauge(item.labels, int(item.value)) for item in _named(samples, "slices_status") if item.value],
    )


def _named(samples: list[Sample], metric: str, part: str = "") -> Iterator[Sample]:
    """Google documents the names without the suffixes that Prometheus clients often add."""
    name = re.compile(f"tpu_ac_{metric}(_seconds|_total)?{part}")
    return (sample for sample in samples if name.fullmatch(sample.name) and math.isfinite(sample.value))


def _timing(samples: list[Sample], metric: str) -> Timing:
    cumulative = {0.0: 0.0}
    for sample in _named(samples, metric, "_bucket"):
        bound = float(sample.labels.get("le", "inf"))
        cumulative[bound] = cumulative.get(bound, 0) + sample.value
    steps = pairwise([(0.0, 0.0), *sorted(cumulative.items())])
    buckets = {bound: count - below for (_, below), (bound, count) in steps}
    return timing_of(buckets, sum(sample.value for sample in _named(samples, metric, "_sum")))
