"""From a reservation to a cluster that runs slices: one plan, applied on two sides at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from tpuctl.cloud.clusters import GkeCluster, set_slice_controller
from tpuctl.cluster.namespaces import read_namespace
from tpuctl.concurrency import start
from tpuctl.diffs import manifest_diff
from tpuctl.errors import Forbidden, TpuctlError, Unreachable
from tpuctl.kube import resources
from tpuctl.provision.checks import google_checks
from tpuctl.provision.checks.cluster_checks import check_versions, supports_sub_slices
from tpuctl.provision.checks.permission_checks import ADMIN_FIX, missing_rights
from tpuctl.provision.checks.room_check import check_restart_room, check_room, read_cpu_nodes
from tpuctl.provision.choices import Choices
from tpuctl.provision.hardware import pool_memory
from tpuctl.provision.hardware.pool_apply import report_busy
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.provision.hardware.pools import PoolPlan, apply_pools, plan_pools
from tpuctl.provision.hardware.static_pools import slicing_part
from tpuctl.provision.installation.access_plan import plan_access
from tpuctl.provision.installation.components import ADD_ONS, COMPONENTS
from tpuctl.provision.installation.controller_plan import plan_controllers
from tpuctl.provision.installation.install import Installer
from tpuctl.provision.installation.inventory import read_inventory
from tpuctl.provision.installation.queue_plan import check_quota, plan_queues
from tpuctl.provision.installation.steps import Step
from tpuctl.provision.outcome import Outcome, outcome_of
from tpuctl.provision.teardown.cordons import check_cordons
from tpuctl.provision.waits import await_definitions
from tpuctl.reports import Change, Finding, listed
from tpuctl.session import Session
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, survey
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.topology import CUBE, HOSTS_PER_CUBE

GKE_ADD_ON = "GkeAddOn"


@dataclass(frozen=True)
class SetupPlan:
    enables: bool
    """Whether GKE's own slice controller has yet to be turned on."""
    pools: PoolPlan | None
    steps: list[Step]
    findings: list[Finding]

    @property
    def add_on(self) -> Change:
        return Change(GKE_ADD_ON, "slice-controller", "created" if self.enables else "unchanged")

    @property
    def pool_changes(self) -> list[Change]:
        return self.pools.changes if self.pools else []

    @property
    def changes(self) -> list[Change]:
        return [self.add_on, *self.pool_changes, *(step.change for step in self.steps)]


def plan_setup(session: Session, choices: Choices, pool_request: PoolRequest | None) -> SetupPlan:
    """Reads only. Without a `pool_request`, pools and reservations are left alone."""
    gke, kube = session.connect_gke(), session.kube
    memory: list[Step] = []
    if pool_request:
        pool_request, memory = pool_memory.recall(session, pool_request, forget=choices.reset_pool_options)
    planning = start(lambda: plan_pools(session, pool_request) if pool_request else None)
    namespace, access = start(read_namespace, kube, choices.namespace), start(plan_access, kube, choices)
    slicing = start(slicing_part, session, gke)
    inventory = read_inventory(kube)
    pools = planning.result()
    new_pools = sum(step.work == "create" for step in pools.steps) if pools else 0
    nodes = (sum(pool.is_tpu7x for pool in gke.node_pools) + new_pools) * HOSTS_PER_CUBE
    controllers = start(plan_controllers, session, inventory.controllers, choices, nodes)
    sub_slices = supports_sub_slices(slicing.result(), inventory.fleet)
    cubes = _healthy_cubes(inventory.fleet, pools)
    queues = plan_queues(kube, inventory.queues, choices, sub_slices=sub_slices, cubes=cubes)
    steps = [*memory, *controllers.result(), *queues, *access.result()]
    findings = [*google_checks.check_cluster(slicing.result()), *_check_controllers(session, gke, steps)]
    findings += [*check_cordons(inventory.fleet), *check_quota(queues, cubes)]
    if pools:
        findings += google_checks.check_maintenance(pools.layout)
    if pool_request and new_pools:
        findings += google_checks.check_pod_range(gke, new_pools, pool_request.max_pods_per_node)
    if (found := namespace.result()) and found.stranding:
        findings.append(replace(found.stranding, severity="warning"))
    return SetupPlan(not gke.slice_controller_enabled, pools, steps, list(map(_as_preflight, findings)))


def _as_preflight(finding: Finding) -> Finding:
    """A fault in a pool that exists does not stand in the way of anything that setup does."""
    about_pools = finding.rule in ("node-image", "node-version") and finding.severity == "error"
    return replace(finding, severity="warning") if about_pools else finding


def _check_controllers(session: Session, gke: GkeCluster, steps: list[Step]) -> Iterator[Finding]:
    deployments = {step.part: step for step in steps if step.kind == resources.DEPLOYMENT.kind}
    yield from check_versions(
        {item: deployments[item.key].manifest for item in COMPONENTS if item.key in deployments}
    )
    if any(step.writes for step in deployments.values()):
        manifests = [step.manifest for step in deployments.values()]
        grows = gke.autoscaling.enable_node_autoprovisioning
        nodes = read_cpu_nodes(session.kube)
        yield from check_room(nodes, manifests, grows=grows)
        yield from () if grows else check_restart_room(nodes, list(deployments.values()))


def _healthy_cubes(fleet: Fleet, pools: PoolPlan | None) -> int:
    """Those that are healthy now, and the new pools on healthy sub-blocks."""
    blocks = survey(fleet, Request(CUBE, healthy_only=True), ())
    healthy = {cube.pool for block in blocks for cube in block.free}
    if pools:
        sick = {
            c.sub_block.name
            for c in pools.layout.cubes
            if c.sub_block.health_info.health_status != labels.HEALTHY
        }
        healthy |= {s.name for s in pools.steps if s.work and s.spec and s.spec.target.sub_block not in sick}
    return len(healthy)


def require_rights(session: Session, plan: SetupPlan) -> None:
    """Find out before the first change, not halfway through."""
    kube = session.kube
    rights = {
        (
            ("update" if step.edit else "patch" if step.live else "create", kube.resource_of(step.manifest)),
            step.key[1],
        )
        for step in plan.steps
        if step.writes
    }
    if missing := missing_rights(kube, rights):
        raise Forbidden(f"On cluster {kube.target} you may not {listed(missing)}.", fix=ADMIN_FIX)


def apply_setup(session: Session, plan: SetupPlan) -> Outcome:
    """A failure on one side does not stop the other: a rerun has that much less to do."""
    installer, errors = Installer(session, plan.steps), []
    installer.run("options")
    google = _GoogleSide(session, plan)
    try:
        try:
            installer.run("add-ons")
        except Unreachable:
            if not plan.enables:
                raise
            # Updating a zonal cluster takes its only API server away for minutes.
            google.enabling.result()
            installer.run("add-ons")
        google.enabling.result()
        await_definitions(session, [resources.SLICE.qualified])
        installer.run("slice-controller", "queues")
    except TpuctlError as error:
        errors.append(error)
    outcome = google.outcome()
    session.reporter.status("")
    return Outcome([*outcome.changes, *installer.changes()], list(dict.fromkeys([*errors, *outcome.errors])))


class _GoogleSide:
    """Starts at once. GKE takes no pool operation while it updates the cluster, so pools come second."""

    def __init__(self, session: Session, plan: SetupPlan) -> None:
        self._session = session
        self._plan = plan
        self._done: list[Change] = []
        self.enabling = start(self._enable)
        self._pools = start(self._create_pools)

    def outcome(self) -> Outcome:
        planned = [self._plan.add_on, *self._plan.pool_changes]
        try:
            self._pools.result()
        except TpuctlError as error:
            return outcome_of(planned, self._done, error)
        return outcome_of(planned, self._done)

    def _enable(self) -> None:
        if self._plan.enables:
            session = self._session
            session.reporter.status("Enabling GKE's slice controller")
            set_slice_controller(
                session.google, session.cluster_ref, True, on_busy=partial(report_busy, session)
            )
            self._done.append(self._plan.add_on)
            session.reporter.changed(self._plan.add_on)

    def _create_pools(self) -> None:
        if self._plan.pools:
            apply_pools(self._session, self._plan.pools, self._done, after=self.enabling)
        self.enabling.result()


def plan_diff(plan: SetupPlan) -> Iterator[str]:
    """Leaves out what is taken from a release as it is: that would be megabytes that nobody chose."""
    add_ons = {component.key for component in ADD_ONS}
    for step in plan.steps:
        as_released = step.part in add_ons and step.kind not in ("ConfigMap", "Deployment")
        if step.action == "configured" and step.kind != resources.CRD.kind:
            yield from manifest_diff(step.live, step.result or step.manifest)
        elif step.action == "created" and not as_released:
            yield from manifest_diff(None, step.manifest)
