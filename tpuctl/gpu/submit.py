"""Submitting a GPU share, once the cluster is seen to be able to place it and hold it to its limits."""

import os
from collections import Counter

import msgspec

from tpuctl.cluster.namespaces import read_namespace
from tpuctl.cluster.pods import UNFINISHED
from tpuctl.cluster.submissions import create_once
from tpuctl.concurrency import start
from tpuctl.errors import AlreadyExists, Forbidden, TpuctlError
from tpuctl.gpu import names
from tpuctl.gpu.agents import Agents
from tpuctl.gpu.cards import books_of, read_devices
from tpuctl.gpu.demand import Demand
from tpuctl.gpu.fit import find_room, most_pods
from tpuctl.gpu.install import GKE_WARNING, sample_start_ups
from tpuctl.gpu.records import Node, Pod
from tpuctl.gpu.workload import GpuRequest, build_workload
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest
from tpuctl.reports import counted
from tpuctl.session import Session
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules

_SETUP = "Run `tpuctl gpu setup`"
_DOCTOR = "See `tpuctl gpu doctor` for the fix"
_ADVISORY = "or pass --advisory for a share that is only counted."


class Submitted(msgspec.Struct):
    name: str
    namespace: str
    kind: str
    tier: str | None
    limit: str
    share: str


def submit(session: Session, request: GpuRequest) -> Submitted:
    kube, demand = session.kube, request.demand
    band = start(_require_band, kube, request)
    namespace = start(read_namespace, kube, session.namespace)
    card_bytes = _check_share(session, request, demand) if demand else _check_mps(session, request)
    band.result()
    found = namespace.result()
    if found and (classes := found.default_classes()) and labels.COMPUTE_CLASS not in request.selector:
        session.reporter.warn(
            f"The pod can run only on nodes of {classes[0]}, the namespace's default class."
        )
    if request.advisory and demand and not demand.bytes_of(card_bytes):
        message = f"{names.ADVISORY_LIMIT} needs a size, and the cards cannot be read with your rights."
        raise Forbidden(message, fix="Give the share with --memory.")
    session.reporter.info(f"Submitting to cluster {kube.target}.")
    _create(kube, build_workload(request, session.namespace, card_bytes))
    share, tier = str(demand or "one MPS client's part of a card"), request.tier and request.tier.name
    return Submitted(request.name, session.namespace, request.kind, tier or None, request.limit, share)


def _rules(request: GpuRequest) -> NodeRules:
    return NodeRules.of(build_workload(request, None)["spec"]["template"]["spec"])


def _require_band(kube: Kube, request: GpuRequest) -> None:
    if tier := request.tier:
        fields = f"metadata.name={tier.band}"
        if kube.list_if_allowed(resources.PRIORITY_CLASS, into=Manifest, fields=fields) == []:
            message = f"Tier {tier.name} needs the PriorityClass {tier.band}, which the cluster lacks."
            raise TpuctlError(message, fix=f"{_SETUP}.")


def _check_mps(session: Session, request: GpuRequest) -> int:
    nodes = session.kube.list_if_allowed(resources.NODE, into=Node, labels=f"{names.GKE_SHARING}={names.MPS}")
    rules = _rules(request)
    if nodes and all(node.offers_hami for node in nodes):
        fix = f"Take the label {names.ISOLATION} off the MPS nodes."
        raise TpuctlError("Every MPS node is also set up for HAMi-core, and the two conflict.", fix=fix)
    if nodes is not None and not any(node.admits(rules) for node in nodes):
        session.reporter.warn("No MPS node suits the pod now. It waits unless GKE's autoscaler adds one.")
    return 0


def _check_share(session: Session, request: GpuRequest, demand: Demand) -> int:
    """Returns the size of the smallest card that the share may land on, or 0 if that is unknown."""
    kube, warn = session.kube, session.reporter.warn
    every_node = start(kube.list, resources.NODE, into=Node)
    every_pod = start(kube.list_if_allowed, resources.POD, into=Pod, fields=UNFINISHED)
    try:
        devices = [device for device in read_devices(kube) if device.spec.gpus]
        with_cards = {device.name for device in devices}
        nodes = [node for node in every_node.result() if node.name in with_cards]
    except Forbidden:
        warn("You may not read the GPU nodes, so nothing was checked. Run `tpuctl gpu verify` on the pod.")
        return 0
    hosts, pods = _hosts(request, nodes), every_pod.result()
    if pods is None:
        warn("You may not see koordlet or other pods, so free room and enforcement were not checked.")
    elif obstacle := _obstacle(kube, request, hosts, Agents(pods)):
        if not request.advisory:
            raise TpuctlError(f"The share cannot be enforced: {obstacle}.", fix=f"{_DOCTOR}, {_ADVISORY}")
        warn(f"The container may see every card of its node: {obstacle}.")
    if any(names.GKE_OS in node.labels for node in hosts.values()):
        warn(GKE_WARNING)
    if not any(node.offers(names.SHARED) for node in hosts.values()):
        raise TpuctlError(f"No node offers {names.SHARED}, so the pod would never start.", fix=f"{_SETUP}.")
    cards = [card for card in books_of(devices, pods or ()).cards if card.node in hosts]
    room = find_room(demand, cards)
    if room.verdict == "never-fits":
        raise TpuctlError(f"The share can never be placed. {room.summary}", fix="See `tpuctl gpu list`.")
    if room.verdict == "no-capacity":
        warn(f"The pod will wait, or preempt a lower tier. {room.summary}")
    elif (most := most_pods(demand, cards)) < request.replicas:
        warn(f"At most {most:,} of the {request.replicas:,} pods fit now; the rest will wait.")
    return min(card.memory_bytes for card in cards if card.healthy)


def _hosts(request: GpuRequest, nodes: list[Node]) -> dict[str, Node]:
    if not nodes:
        raise TpuctlError("Koordinator knows of no GPU in the cluster.", fix="Run `tpuctl gpu doctor`.")
    if request.uses_hami and not any(node.offers_hami and not node.runs_mps for node in nodes):
        message = "The share cannot be enforced: no GPU node is set up for HAMi-core."
        raise TpuctlError(message, fix=f"{_SETUP}, {_ADVISORY}")
    rules = _rules(request)
    if hosts := {node.name: node for node in nodes if node.admits(rules)}:
        return hosts
    fix = "Check --node-selector, and the nodes' taints and cordons."
    raise TpuctlError("No GPU node would take the pod.", fix=fix)


def _obstacle(kube: Kube, request: GpuRequest, hosts: dict[str, Node], agents: Agents) -> str:
    """Of any node that the pod may land on: the scheduler does not know to avoid it."""
    logs = sample_start_ups(kube, agents, sorted(hosts))

    def check(host: str) -> str:
        if host in logs and logs[host].nri_failure:
            return "koordlet is not connected to NRI"
        hami = request.uses_hami
        return agents.limit_obstacle(host, hosts[host].labels) if hami else agents.injection_obstacle(host)

    found = {host: obstacle for host in sorted(hosts) if (obstacle := check(host))}
    for obstacle, count in Counter(found.values()).most_common(1):
        first = next(host for host in found if found[host] == obstacle)
        return f"{obstacle} on {first if count == 1 else counted(count, 'node')}"
    return ""


def _create(kube: Kube, manifest: Manifest) -> None:
    metadata = manifest["metadata"]
    metadata["annotations"] = {labels.SUBMISSION: os.urandom(8).hex()}
    try:
        create_once(kube, manifest)
    except AlreadyExists:
        message = f"{manifest['kind']} {metadata['name']} already exists, and was left as it is."
        raise AlreadyExists(message, fix="Choose another name, or delete it with kubectl.") from None
