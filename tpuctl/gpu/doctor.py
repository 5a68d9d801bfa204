"""Every prerequisite of GPU sharing, in one run. A forbidden read is unknown, never absent."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tpuctl.cluster.pods import UNFINISHED
from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing, Forbidden
from tpuctl.gpu import flags, names
from tpuctl.gpu.agents import Agents, hami_mismatch
from tpuctl.gpu.cards import INSTALL_KOORDINATOR, books_of, read_devices
from tpuctl.gpu.install import GKE_WARNING, Component, read_components, sample_start_ups
from tpuctl.gpu.records import Device, Node, Pod
from tpuctl.gpu.setup import GATES, INSTALL_HAMI, gates_off, gpu_nodes
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
from tpuctl.reports import Finding, Severity, counted, listed

T = TypeVar("T")

_SETUP = "Run `tpuctl gpu setup`."
_WITHOUT = {
    names.DISCOVERY_GATE: "no card is found",
    names.INJECTION_GATE: "containers see every card and get no limit",
    names.SYNC_GATE: f"no node offers {names.SHARED} and shares stay Pending",
}


def diagnose(kube: Kube) -> list[Finding]:
    installed = start(_if_allowed, lambda: read_components(kube))
    every_node = start(kube.list_if_allowed, resources.NODE, into=Node)
    every_pod = start(kube.list_if_allowed, resources.POD, into=Pod, fields=UNFINISHED)
    priorities = start(kube.list_if_allowed, resources.PRIORITY_CLASS, into=Object)
    findings: list[Finding] = []
    try:
        devices = _if_allowed(lambda: read_devices(kube))
    except ApiMissing as error:
        nodes = gpu_nodes(every_node.result() or [], [])
        return [Finding("error", "koordinator", error.message, error.fix), *_gke(nodes)]
    components, pods, bands = installed.result(), every_pod.result(), priorities.result()
    findings += (
        [_unknown("components", "DaemonSets and Deployments")]
        if components is None
        else _components(components)
    )
    findings.append(_unknown("priority-classes", "PriorityClasses") if bands is None else _bands(bands))
    if (known := every_node.result()) is None or devices is None:
        return [*findings, _unknown("nodes", "nodes and Device objects")]
    nodes = gpu_nodes(known, devices)
    findings += [*_cards(nodes, devices), *_nodes(nodes), *_gke(nodes)]
    if pods is None:
        return [*findings, _unknown("nri", "the pods of every namespace")]
    agents = Agents(pods)
    return [
        *findings,
        *_agents(nodes, agents),
        *_start_ups(kube, nodes, devices, agents),
        *_use(devices, pods),
    ]


def _if_allowed(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Forbidden:
        return None


def _unknown(rule: str, what: str) -> Finding:
    return Finding("unknown", rule, f"You may not list {what}.", "Ask an administrator to run this.")


def _about(severity: Severity, rule: str, what: str, subjects: Iterable[str], fix: str) -> list[Finding]:
    """A finding, if there is any subject."""
    named = listed(subjects)
    return [Finding(severity, rule, f"{what}: {named}.", fix)] if named else []


def _components(components: dict[str, Component]) -> Iterator[Finding]:
    for app in (names.KOORDLET, names.SCHEDULER, names.MANAGER, names.HAMI_DAEMON):
        if not (found := components.get(app)):
            if app == names.HAMI_DAEMON:
                message = "hami-daemon is not installed, so shares can only be counted."
                yield Finding("warning", app, message, f"Run `{INSTALL_HAMI}`.")
            else:
                yield Finding("error", app, f"{app} is not installed.", INSTALL_KOORDINATOR)
            continue
        message = f"{found.name} has {found.available} of {counted(found.wanted, 'pod')} available."
        if found.available and found.available >= found.wanted:
            yield Finding("ok", app, message, "")
        elif found.wanted or app != names.HAMI_DAEMON:
            fix = f"See `kubectl get pods -n {found.namespace} -l {names.APP}={found.app}`."
            yield Finding("warning" if found.available else "error", app, message, fix)
        off = gates_off(found) if app in GATES else []
        for gate in GATES.get(app, ()):
            if gate in off:
                yield Finding(
                    "error", f"gate-{gate}", f"{app}'s gate {gate} is off, so {_WITHOUT[gate]}.", _SETUP
                )
            else:
                yield Finding("ok", f"gate-{gate}", f"{app}'s gate {gate} is on.", "")
        if app == names.KOORDLET and flags.nri_is_off(found.container):
            message = "koordlet's NRI mode is off, so its hooks run only through koord-runtime-proxy."
            yield Finding("warning", "nri-mode", message, "Remove -enable-nri-runtime-hook=false.")


def _bands(bands: list[Object]) -> Finding:
    missing = sorted(names.BANDS.keys() - {band.name for band in bands})
    found = _about("warning", "priority-classes", "PriorityClasses of the tiers are missing", missing, _SETUP)
    return found[0] if found else Finding("ok", "priority-classes", "The tiers' PriorityClasses exist.", "")


def _cards(nodes: list[Node], devices: list[Device]) -> Iterator[Finding]:
    gpus = {device.name: device.spec.gpus for device in devices}
    total = sum(map(len, gpus.values()))
    fix = f"Check the driver, gate {names.DISCOVERY_GATE}, and koordlet's log for `nvml init failed`."
    if total:
        hosts = counted(sum(map(bool, gpus.values())), "node")
        yield Finding("ok", "devices", f"Koordinator knows {counted(total, 'card')} on {hosts}.", "")
    elif not nodes:
        yield Finding("error", "devices", "No node has a GPU that Koordinator knows of.", fix)
    empty = (node.name for node in nodes if not gpus.get(node.name))
    yield from _about("error", "devices", "GPU nodes whose Device object lists no card", empty, fix)
    sick = (
        f"card {minor} of {node} is {entry.ailment}"
        for node, entries in gpus.items()
        for minor, entry in entries.items()
        if not entry.health
    )
    yield from _about(
        "warning", "card-health", "Out of use", sick, "Repair it, then restart that node's koordlet."
    )


def _nodes(nodes: list[Node]) -> Iterator[Finding]:
    bare = [node.name for node in nodes if not node.offers_hami and not node.runs_mps]
    yield from _about("warning", "hami-label", "GPU nodes not labelled for HAMi-core", bare, _SETUP)
    if not bare and (labelled := sum(node.offers_hami for node in nodes)):
        yield Finding("ok", "hami-label", f"Labelled for HAMi-core: {counted(labelled, 'node')}.", "")
    both = (node.name for node in nodes if node.offers_hami and node.runs_mps)
    fix = f"Turn MPS off there, or remove the label {names.ISOLATION}."
    yield from _about("error", "mps-conflict", "HAMi-core hangs beside MPS, and these have both", both, fix)
    old = (
        n.name
        for n in nodes
        if re.match(r"docker|containerd://1\.[0-6]\.", n.status.node_info.container_runtime_version)
    )
    fix = "Upgrade to containerd 1.7 or later, or run koord-runtime-proxy."
    yield from _about("warning", "runtime", "Nodes whose container runtime has no NRI", old, fix)


def _gke(nodes: list[Node]) -> Iterator[Finding]:
    if any(names.GKE_OS in node.labels for node in nodes):
        fix = "Use GKE's own sharing (`tpuctl gpu submit --mps`), or prove yours with `tpuctl gpu verify`."
        yield Finding("warning", "gke-nodes", GKE_WARNING, fix)


def _agents(nodes: list[Node], agents: Agents) -> Iterator[Finding]:
    for rule, pods, hosts in (
        (names.KOORDLET, agents.koordlets, nodes),
        (names.HAMI_DAEMON, agents.hami, [node for node in nodes if node.offers_hami]),
    ):
        lacking = (node.name for node in hosts if not pods.get(node.name, Pod()).ready)
        fix = "Check that its DaemonSet is installed, and tolerates these nodes' taints."
        yield from _about("error", f"{rule}-coverage", f"GPU nodes with no ready {rule}", lacking, fix)
    daemons = ((node, agents.hami[node.name]) for node in nodes if node.name in agents.hami)
    mismatches = {node.name: hami_mismatch(pod, node.labels.get(names.DRIVER, "")) for node, pod in daemons}
    outdated = (f"{node} ({mismatch})" for node, mismatch in mismatches.items() if mismatch)
    yield from _about("error", "hami-version", "Limits have no effect on", outdated, "Upgrade hami-daemon.")


def _start_ups(kube: Kube, nodes: list[Node], devices: list[Device], agents: Agents) -> Iterator[Finding]:
    """Nodes without cards go first into the sample."""
    with_cards = {device.name for device in devices if device.spec.gpus}
    hosts = sorted(
        (node.name for node in nodes if node.name in agents.koordlets), key=with_cards.__contains__
    )
    logs = sample_start_ups(kube, agents, hosts)
    down = (f"{host} ({log.nri_failure})" for host, log in logs.items() if log.nri_failure)
    fix = "Turn NRI on in containerd, then restart koordlet: it does not try again."
    yield from _about("error", "nri", "Containers start without isolation, as NRI is down on", down, fix)
    blind = (host for host, log in logs.items() if log.nvml_failure)
    yield from _about(
        "error", "nvml", "koordlet cannot load NVML on", blind, "Check the driver's library path."
    )
    failing = (f"{host} ({log.hook_failure})" for host, log in logs.items() if log.hook_failure)
    yield from _about("warning", "hook", "The GPU hook has failed on", failing, "Run `tpuctl gpu verify -A`.")
    silent = (host for host, log in logs.items() if not log.nri_connected and not log.nri_failure)
    what = "koordlet's log is unreadable, or no longer tells whether NRI is connected, on"
    yield from _about("unknown", "nri", what, silent, "Run `tpuctl gpu verify -A`.")
    if connected := sum(log.nri_connected for log in logs.values()):
        scope = f" Logs were read on {len(logs)} of {len(hosts):,}." if len(logs) < len(hosts) else ""
        yield Finding(
            "ok", "nri", f"koordlet is connected to NRI on {counted(connected, 'node')}.{scope}", ""
        )


def _use(devices: list[Device], pods: list[Pod]) -> Iterator[Finding]:
    books, fix = books_of(devices, pods), "See `tpuctl gpu list`."
    twice = sorted({card.node for card in books.cards if card.unbooked_pods})
    what = "A card can be given away twice, as the default scheduler also hands out those of"
    yield from _about(
        "warning", "two-schedulers", what, twice, f"Give those pods schedulerName: {names.SCHEDULER}."
    )
    over = (f"card {card.minor} of {card.node}" for card in books.cards if card.overcommitted)
    yield from _about("warning", "overcommitted", "More is allocated than there is on", over, fix)
    what = "Pods whose allocation cannot be read"
    yield from _about("warning", "bad-allocation", what, books.unreadable, "Run `tpuctl gpu why` on each.")
