"""Topology-aware scheduling: which nodes a pod set gets, or Kueue's words for why it gets none."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tpuctl.sandbox.cluster.matching import Amounts, exclusion, preference, requests, room
from tpuctl.sandbox.cluster.objects import Obj, group_by, labels_of, name_of
from tpuctl.tpu.scheduling import NodeRules


class DoesNotFit(Exception):
    def __init__(self, message: str, *, for_now: bool = False) -> None:
        super().__init__(message)
        self.for_now = for_now


@dataclass(frozen=True)
class Request:
    """`count` pods in one `required` domain, in runs of `size` that each keep to one `unit`."""

    spec: Obj
    count: int
    required: str | None
    unit: str
    size: int


@dataclass
class _Domain:
    level: str
    value: str
    pods: int
    score: int
    units: int = 0
    children: list["_Domain"] = field(default_factory=list)

    def at(self, level: str) -> Iterator["_Domain"]:
        if self.level == level:
            yield self
        else:
            for child in self.children:
                yield from child.at(level)


def place(request: Request, topology: Obj, nodes: list[Obj], used: Callable[[str], Amounts]) -> list[str]:
    """A node name for every pod, in rank order."""
    levels = [level["nodeLabel"] for level in topology["spec"]["levels"]]
    nodes = [node for node in nodes if labels_of(node).keys() >= set(levels)]
    if not nodes:
        raise DoesNotFit(f"no topology domains at level: {request.required or levels[-1]}")
    excluded: Counter[str] = Counter()
    wanted, rules = requests(request.spec), NodeRules.of(request.spec)

    def leaf(node: Obj) -> _Domain:
        pods, scarcest = room(wanted, node, used(name_of(node)))
        if reason := exclusion(rules, node) or ("" if pods else f'resource "{scarcest}"'):
            excluded[reason] += 1
            return _Domain("node", name_of(node), 0, 0)
        return _Domain("node", name_of(node), pods, preference(request.spec, node))

    root = _tree("", "", nodes, levels, request, leaf)
    candidates = list(root.at(request.required or ""))
    needed, most = request.count // request.size, max(domain.units for domain in candidates)
    if most < needed:
        message = _shortfall(name_of(topology), most, needed, request.size)
        if excluded:
            reasons = ", ".join(sorted(f"{reason}: {count}" for reason, count in excluded.items()))
            message += f". Total nodes: {len(nodes)}; excluded: {reasons}"
        raise DoesNotFit(message, for_now=True)
    if not request.required:  # Kueue then fills the fullest nodes first
        gaps = sorted(root.at(request.unit), key=lambda domain: (-domain.score, domain.units))
        return [host for gap in gaps for host in _take([gap], gap.units, request)][: request.count]
    return _take([domain for domain in candidates if domain.units >= needed], needed, request)


def _shortfall(topology: str, most: int, needed: int, size: int) -> str:
    verdict = f"allows to fit only {most} out of" if most else "doesn't allow to fit any of"
    return f'topology "{topology}" {verdict} {needed} {"pod" if size == 1 else "slice"}(s)'


def _tree(
    level: str,
    value: str,
    nodes: list[Obj],
    below: list[str],
    request: Request,
    leaf: Callable[[Obj], _Domain],
) -> _Domain:
    if len(nodes) == 1:  # a lone node needs only the levels that the request names
        below = [each for each in below if each in (request.required, request.unit)]
    if below:
        groups = sorted(group_by(nodes, lambda node: labels_of(node)[below[0]]).items())
        children = [_tree(below[0], key, group, below[1:], request, leaf) for key, group in groups]
    else:
        children = list(map(leaf, nodes))
    pods = sum(child.pods for child in children)
    units = pods // request.size if level == request.unit else sum(c.units for c in children)
    return _Domain(level, value, pods, sum(child.score for child in children), units, children)


def _take(domains: list[_Domain], needed: int, request: Request) -> list[str]:
    """Preferred domains first, then the roomiest; the last one is the tightest that suffices."""
    remaining = sorted((d for d in domains if d.units), key=lambda d: (-d.score, -d.units, d.value))
    hosts: list[str] = []
    while needed:
        enough = [d for d in remaining if d.units >= needed and d.score == remaining[0].score]
        chosen = min(enough, key=lambda domain: domain.units, default=remaining[0])
        remaining = [domain for domain in remaining if domain is not chosen]
        units = min(chosen.units, needed)
        if chosen.level == request.unit:
            slots = [node.value for node in chosen.at("node") for _ in range(node.pods)]
            hosts += slots[: units * request.size]
        else:
            hosts += _take(chosen.children, units, request)
        needed -= units
    return hosts
