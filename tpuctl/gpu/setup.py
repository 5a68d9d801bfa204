"""Turning on what a stock Koordinator leaves off. What Helm or a GitOps tool owns is left to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tpuctl.concurrency import map_concurrently, start
from tpuctl.errors import NotFound, TimedOut, TpuctlError
from tpuctl.gpu import flags, names
from tpuctl.gpu.cards import INSTALL_KOORDINATOR, read_devices
from tpuctl.gpu.install import Component, read_components
from tpuctl.gpu.records import Device, Node
from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.reports import Change
from tpuctl.session import Session
from tpuctl.tpu import labels

GATES = {names.KOORDLET: (names.DISCOVERY_GATE, names.INJECTION_GATE), names.MANAGER: (names.SYNC_GATE,)}
INSTALL_HAMI = "helm install hami-daemon koordinator-sh/hami-daemon"
_ROLLOUT_SECONDS = 900


@dataclass(frozen=True)
class Step:
    change: Change
    work: Callable[[], object] | None = None


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    helm_values: Manifest = field(default_factory=dict)
    helm_command: str = ""
    gke_nodes: int = 0

    @property
    def changes(self) -> list[Change]:
        return [step.change for step in self.steps]


def gpu_nodes(nodes: list[Node], devices: list[Device]) -> list[Node]:
    """Also those whose cards koordlet has yet to find."""
    known = {device.name for device in devices if device.spec.gpus}
    return [n for n in nodes if n.name in known or n.offers(names.NVIDIA_GPU) or labels.GPU_TYPE in n.labels]


def gates_off(component: Component) -> list[str]:
    return [gate for gate in GATES[component.app] if not flags.is_on(component.container, gate)]


def plan_setup(session: Session, *, hami: bool) -> Plan:
    kube = session.kube
    every_node = start(kube.list, resources.NODE, into=Node)
    bands = start(kube.list, resources.PRIORITY_CLASS, into=Object)
    reading = start(read_components, kube)
    devices, components = read_devices(kube), reading.result()
    if missing := [app for app in GATES if app not in components]:
        raise NotFound(f"Cluster {kube.target} has no {' and no '.join(missing)}.", fix=INSTALL_KOORDINATOR)
    nodes = gpu_nodes(every_node.result(), devices)
    plan = Plan(gke_nodes=sum(names.GKE_OS in node.labels for node in nodes))
    _plan_gates(session, plan, resources.DAEMON_SET, components[names.KOORDLET], ("koordlet", "features"))
    _plan_gates(session, plan, resources.DEPLOYMENT, components[names.MANAGER], ("featureGates",))
    present, owner = {band.name for band in bands.result()}, components[names.MANAGER].owner
    plan.steps += [_band_step(session, band, owner) for band in names.BANDS if band not in present]
    if hami:
        plan.steps += [_label_step(session, node) for node in nodes]
        if names.HAMI_DAEMON not in components:
            detail = f"not installed; run `{INSTALL_HAMI}`"
            plan.steps.append(Step(Change("DaemonSet", names.HAMI_DAEMON, "skipped", detail)))
    return plan


def _plan_gates(
    session: Session, plan: Plan, resource: Resource, component: Component, helm_path: tuple[str, ...]
) -> None:
    change = partial(Change, resource.kind, component.name, namespace=component.namespace)
    wanted = gates_off(component)
    gates = flags.gate_list(component.container, wanted)
    if not wanted:
        plan.steps.append(Step(change("unchanged")))
        return
    if flags.has_hidden_gates(component.container):
        plan.steps.append(Step(change("skipped", f"a variable holds its gates; turn on {', '.join(wanted)}")))
        return
    # The value replaces the chart's own list, so it repeats every gate that is set.
    values = plan.helm_values
    for key in helm_path[:-1]:
        values = values.setdefault(key, {})
    values[helm_path[-1]] = gates
    if component.owner == "Helm":
        plan.helm_command = _helm_command(component)
        plan.steps.append(Step(change("skipped", f"Helm manages it; set {'.'.join(helm_path)}={gates}")))
    elif component.owner:
        plan.steps.append(Step(change("skipped", f"{component.owner} manages it; set its gates to {gates}")))
    else:
        detail = f"gate {', '.join(wanted)} on; restart"
        plan.steps.append(
            Step(change("configured", detail), partial(_set_gates, session, resource, component, gates))
        )


def _helm_command(component: Component) -> str:
    notes = component.metadata.annotations
    release = notes.get("meta.helm.sh/release-name", "RELEASE")
    namespace = notes.get("meta.helm.sh/release-namespace", "NAMESPACE")
    return (
        f"tpuctl gpu setup --helm-values | helm upgrade {release} koordinator-sh/koordinator -n {namespace} "
        "--version CURRENT --reuse-values -f -"
    )


def _set_gates(session: Session, resource: Resource, component: Component, gates: str) -> None:
    container = component.container
    at = f"/spec/template/spec/containers/{component.spec.template.spec.containers.index(container)}"
    # Refused if someone has changed the arguments since the plan was shown.
    guards = {"name": container.name} | ({"args": container.args} if container.args else {})
    patch: list[Manifest] = [
        {"op": "test", "path": f"{at}/{key}", "value": value} for key, value in guards.items()
    ]
    patch.append({"op": "add", "path": f"{at}/args", "value": flags.with_gate_list(container.args, gates)})
    session.kube.patch(resource, component.name, component.namespace, patch, style="json")
    if component.spec.update_strategy.type == "OnDelete":
        session.reporter.warn(f"{component.name} takes the change only as you delete its pods.")
    else:
        _await_rollout(session, resource, component)


def _await_rollout(session: Session, resource: Resource, component: Component) -> None:
    name, namespace = component.name, component.namespace
    with Watcher(session.kube) as watcher:
        mirror = watcher.follow(resource, namespace, into=Component, fields=f"metadata.name={name}")
        for _ in watcher.changes(session.deadline.or_default(_ROLLOUT_SECONDS)):
            live = mirror.get(name, namespace) or component
            seen = f"{name} has {live.updated} of {live.wanted} pods updated, {live.available} available"
            is_new = live.status.observed_generation > component.metadata.generation
            if is_new and min(live.updated, live.available) >= max(live.wanted, live.status.replicas):
                return
            session.reporter.spin(seen)
    undo = f"kubectl rollout undo {resource.kind.lower()}/{name} -n {namespace}"
    raise TimedOut(f"Timed out: {seen}.", fix=f"Run `tpuctl gpu doctor`; `{undo}` takes the change back.")


def _band_step(session: Session, band: str, owner: str | None) -> Step:
    change = partial(Change, resources.PRIORITY_CLASS.kind, band)
    if owner:
        return Step(change("skipped", f"missing, but {owner} manages the install"))
    manifest = resources.PRIORITY_CLASS.manifest(band, labels=labels.MANAGED_LABELS, value=names.BANDS[band])
    return Step(change("created", f"priority {names.BANDS[band]}"), partial(session.kube.apply, manifest))


def _label_step(session: Session, node: Node) -> Step:
    change = partial(Change, resources.NODE.kind, node.name)
    if node.offers_hami:
        return Step(change("unchanged"))
    if node.runs_mps:
        return Step(change("skipped", "it runs MPS, which conflicts with HAMi-core"))
    if provider := node.labels.get(names.ISOLATION):
        return Step(change("skipped", f"it is labelled for {provider}"))
    patch = {"metadata": {"labels": {names.ISOLATION: names.HAMI_CORE}}}
    work = partial(session.kube.patch, resources.NODE, node.name, None, patch)
    return Step(change("configured", "label it for HAMi-core"), work)


def apply_setup(session: Session, plan: Plan) -> tuple[list[Change], list[TpuctlError]]:
    """The steps are independent, so one that fails stops no other."""
    errors: list[TpuctlError] = []

    def run(step: Step) -> Change:
        change = step.change
        if step.work:
            try:
                step.work()
            except TpuctlError as error:
                errors.append(error)
                change = Change(change.kind, change.name, "failed", error.message, change.namespace)
            session.reporter.changed(change)
        return change

    changes = map_concurrently(run, plan.steps)
    return changes, list({error.message: error for error in errors}.values())
