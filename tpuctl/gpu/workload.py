"""The Job or Deployment for a GPU share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpuctl.errors import UsageError
from tpuctl.gpu import names
from tpuctl.gpu.allocation import advisory_limit
from tpuctl.gpu.amounts import MIB, exact_size, whole
from tpuctl.gpu.demand import Demand
from tpuctl.kube import resources
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import REQUIRED_TERMS

_TOLERATION = {"key": names.NVIDIA_GPU, "operator": "Exists", "effect": "NoSchedule"}
_SMALLEST_SHARE, _LARGEST_SHARE = 64 * MIB, 2**40
_RESERVED = (names.VISIBLE_DEVICES, names.MEMORY_LIMIT, names.SM_LIMIT)


class Tier(NamedTuple):
    name: str
    qos: str
    band: str
    percent: int
    usual: range
    kind: str
    deadline: int | None = None


TIERS = {
    tier.name: tier
    for tier in (
        Tier("online", "LS", "koord-prod", 50, range(50, 101), "Deployment"),
        Tier("tuning", "LS", "koord-mid", 100, range(100, 101), "Job", deadline=3600),
        Tier("offline", "BE", "koord-batch", 25, range(10, 26), "Job"),
    )
}
DEFAULT_TIER = TIERS["offline"]


@dataclass(frozen=True)
class PodParts:
    """Finished fields that have nothing to do with the GPU. Empty ones are left out."""

    annotations: Mapping[str, str]
    spec: Manifest
    container: Manifest
    requests: Mapping[str, str | None]
    limits: Mapping[str, str | None]

    @property
    def variables(self) -> dict[str, str | None]:
        """None for a value that a Secret holds."""
        return {each["name"]: each.get("value") for each in self.container.get("env", ())}


@dataclass(frozen=True)
class GpuRequest:
    name: str
    kind: str
    parts: PodParts
    tier: Tier | None
    demand: Demand | None
    """None under GKE's MPS, where the node pool sets the share."""
    advisory: bool = False
    mps_clients: int | None = None
    replicas: int = 1
    deadline: int | None = None
    selector: Mapping[str, str] = field(default_factory=dict)
    runtime_class: str | None = None

    def __post_init__(self) -> None:
        if self.deadline and self.kind != "Job":
            raise UsageError("A Deployment cannot have a deadline.", fix="Pass --kind job.")
        variables, cards = self.parts.variables, self.demand.cards if self.demand else 1
        if taken := [name for name in _RESERVED if name in variables]:
            raise UsageError(f"{taken[0]} is set from the allocation.", fix="Leave the variable out.")
        chosen = variables.get(names.CUDA_DEVICES)
        if chosen is not None and chosen.partition(",")[0].strip() not in map(str, range(cards)):
            message = f"{names.CUDA_DEVICES} would hide the pod's cards, which are numbered from 0 inside it."
            raise UsageError(message, fix="Leave the variable out.")
        mps = not self.demand or any(self.selector.get(key) == names.MPS for key in names.MPS_LABELS)
        if mps and (self.uses_hami or names.ISOLATION in self.selector):
            raise UsageError("MPS and HAMi-core cannot share a node.", fix="Drop that --node-selector.")

    @property
    def uses_hami(self) -> bool:
        return self.demand is not None and self.demand.ratio < 100 and not self.advisory

    @property
    def limit(self) -> str:
        if not self.demand:
            return "mps"
        return "exclusive" if self.demand.ratio == 100 else "counted" if self.advisory else "enforced"


def share_from(tier: Tier, core: int | None, memory: str | None, ratio: int | None, cards: int) -> Demand:
    """With no size given, the tier's. Cores alone get the same part of the memory."""
    if memory is None:
        percent = ratio or core or tier.percent
        return Demand(cards, core or percent, 0, percent)
    if ratio:
        raise UsageError("Both --memory and --memory-ratio are given.", fix="Keep one of them.")
    if not _SMALLEST_SHARE <= whole(memory) <= _LARGEST_SHARE:
        raise UsageError(f"--memory {memory} is out of range.", fix="Give 64Mi to 1Ti with its unit: 8Gi.")
    return Demand(cards, core or 0, whole(memory), 0)


def tier_warnings(request: GpuRequest) -> Iterator[str]:
    tier, demand = request.tier, request.demand
    if tier and demand and (percent := demand.core or demand.ratio) and percent not in tier.usual:
        usual = "a whole card" if tier.percent == 100 else f"{tier.usual[0]} to {tier.usual[-1]}% of a card"
        yield f"Tier {tier.name} is meant for {usual}, not {percent}%."


def build_workload(request: GpuRequest, namespace: str | None, card_bytes: int = 0) -> Manifest:
    """`card_bytes` turns an advisory ratio into a size."""
    marks = {names.WORKLOAD: request.name}
    template = _template(request, marks, card_bytes)
    spec: Manifest
    if request.kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        # Preemption, which lower tiers must expect, is no failure of the job.
        ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
        spec = {"parallelism": request.replicas, "completions": request.replicas, "backoffLimit": 0}
        spec["podFailurePolicy"] = {"rules": [ignored]}
        spec |= {"activeDeadlineSeconds": request.deadline} if request.deadline else {}
    else:
        spec = {"replicas": request.replicas, "selector": {"matchLabels": marks}}
    resource = resources.JOB if request.kind == "Job" else resources.DEPLOYMENT
    return resource.manifest(
        request.name, namespace, labels=labels.MANAGED_LABELS | marks, spec=spec | {"template": template}
    )


def _template(request: GpuRequest, marks: dict[str, str], card_bytes: int) -> Manifest:
    tier, selector = request.tier, dict(request.selector)
    metadata: Manifest = {"labels": labels.MANAGED_LABELS | marks}
    spec: Manifest = {"schedulerName": names.SCHEDULER} if request.demand else {"hostIPC": True}
    affinity: Manifest = {}
    if tier:
        metadata["labels"] |= {names.TIER: tier.name, names.QOS: tier.qos}
        spec["priorityClassName"] = tier.band
        affinity |= _apart_from_other_class(tier) if request.limit != "exclusive" else {}
    if request.uses_hami:
        metadata["labels"][names.ISOLATION] = selector[names.ISOLATION] = names.HAMI_CORE
        affinity |= _required(
            [{"key": k, "operator": "NotIn", "values": [names.MPS]} for k in names.MPS_LABELS]
        )
    if not request.demand:
        selector[names.GKE_SHARING] = names.MPS
        selector |= {names.GKE_CLIENTS: str(request.mps_clients)} if request.mps_clients else {}
        affinity |= _required([{"key": names.ISOLATION, "operator": "DoesNotExist"}])
    advisory = {names.ADVISORY: "true"} if request.advisory else {}
    metadata["annotations"] = {**request.parts.annotations, **advisory}
    spec |= {"runtimeClassName": request.runtime_class, "nodeSelector": selector, "affinity": affinity}
    spec |= {"tolerations": [_TOLERATION], "containers": [_container(request, card_bytes)]}
    return {"metadata": _given(metadata), "spec": _given(spec | request.parts.spec)}


def _given(fields: Mapping[str, object]) -> Manifest:
    return {key: value for key, value in fields.items() if value}


def _required(expressions: list[Manifest]) -> Manifest:
    _, kind, strength, terms = REQUIRED_TERMS
    return {kind: {strength: {terms: [{"matchExpressions": expressions}]}}}


def _apart_from_other_class(tier: Tier) -> Manifest:
    """The scheduler never looks at QoS when it picks a card; keeping nodes apart is the nearest thing."""
    others = [each.name for each in TIERS.values() if each.qos != tier.qos and each.percent < 100]
    term = {
        "labelSelector": {"matchExpressions": [{"key": names.TIER, "operator": "In", "values": others}]},
        "namespaceSelector": {},
        "topologyKey": labels.HOSTNAME,
    }
    preferred = [{"weight": 100, "podAffinityTerm": term}]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def _container(request: GpuRequest, card_bytes: int) -> Manifest:
    parts, demand = request.parts, request.demand
    env = list(parts.container.get("env", ()))
    memory = demand.bytes_of(card_bytes) if request.advisory and demand else 0
    if memory and names.ADVISORY_LIMIT not in parts.variables:
        env.append({"name": names.ADVISORY_LIMIT, "value": advisory_limit(memory)})
    amounts = _amounts(demand) if demand else {names.NVIDIA_GPU: "1"}
    asked = {"requests": amounts | _given(parts.requests), "limits": amounts | _given(parts.limits)}
    return _given({"name": "main", **parts.container, "env": env, "resources": asked})


def _amounts(demand: Demand) -> dict[str, str]:
    """Koordinator takes totals over all cards."""
    each = {names.SHARED: 1, names.CORE: demand.core, names.RATIO: demand.ratio}
    amounts = {name: str(amount * demand.cards) for name, amount in each.items() if amount}
    return amounts | ({names.MEMORY: exact_size(demand.memory * demand.cards)} if demand.memory else {})
