"""Listing, creating and deleting a cluster's TPU node pools, as plan then apply."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from tpuctl.cloud.failures import OperationFailed
from tpuctl.cloud.policies import PolicySpec, create_policy, delete_policy, find_policy
from tpuctl.cloud.pools import list_pools
from tpuctl.cloud.records import region_of
from tpuctl.concurrency import Task, start
from tpuctl.errors import NotFound, Rejected, UsageError
from tpuctl.provision.hardware.pool_apply import apply_steps, refuse_busy_pools
from tpuctl.provision.hardware.pool_plan import POOL, Planner, PoolStep, idle_step
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.provision.hardware.pool_state import PoolState, join_pools, read_pool_nodes
from tpuctl.provision.hardware.reservations import Layout, read_layout, resolve
from tpuctl.provision.hardware.static_pools import without_static
from tpuctl.reports import Change
from tpuctl.session import Session
from tpuctl.tpu.topology import CUBE

POLICY = "WorkloadPolicy"
DEFAULT_POLICY = f"tpuctl-{CUBE}-provision-only"


class PoolRow(msgspec.Struct):
    name: str
    status: str
    nodes: int | None
    wanted_nodes: int
    reservation: str | None
    block: str | None
    sub_block: str | None
    policy: str | None
    version: str
    managed: bool
    message: str


def read_pools(session: Session) -> list[PoolState]:
    return join_pools(session.connect_gke().node_pools, read_pool_nodes(session))


def pool_rows(session: Session) -> list[PoolRow]:
    return [
        PoolRow(
            state.pool.name,
            state.status,
            None if state.nodes is None else len(state.nodes),
            state.pool.initial_node_count,
            state.place.reservation or None,
            state.place.block or None,
            state.place.sub_block or None,
            state.pool.policy or None,
            state.pool.version,
            state.pool.managed,
            state.pool.problem,
        )
        for state in read_pools(session)
    ]


@dataclass(frozen=True)
class PoolPlan:
    layout: Layout
    policy: PolicySpec
    policy_exists: bool
    steps: list[PoolStep]
    parallel: int

    @property
    def changes(self) -> list[Change]:
        return [*self.policy_changes, *(step.change for step in self.steps)]

    @property
    def policy_changes(self) -> list[Change]:
        detail = f"{self.policy.topology} {self.policy.mode}"
        if self.policy_exists:
            return [Change(POLICY, self.policy.name, "unchanged", detail)]
        return [Change(POLICY, self.policy.name, "created", detail)] if self.new_pools else []

    @property
    def new_pools(self) -> int:
        return sum(step.work in ("create", "recreate") for step in self.steps)

    @property
    def cubes(self) -> int:
        """How many of the selected sub-blocks will have a pool of tpuctl's."""
        return sum(step.spec is not None for step in self.steps)

    def commands(self, session: Session) -> list[list[str]]:
        """The gcloud commands that create what is missing, in order."""
        ref = session.cluster_ref
        pools = [step.spec.argv(ref) for step in self.steps if step.spec and step.work == "create"]
        return [self.policy.argv(), *pools] if pools and not self.policy_exists else pools


def plan_pools(session: Session, request: PoolRequest, layout: Layout | None = None) -> PoolPlan:
    """Reads only. Pass a `layout` that was just read to save reading it again."""
    if session.connect_gke().autopilot.enabled:
        message = f"Cluster {session.cluster_ref} is an Autopilot cluster, which has no node pools to manage."
        raise UsageError(message, fix="Use a Standard cluster.")
    nodes = start(read_pool_nodes, session)
    layout = layout or read_layout(session)
    _require_usable(session, layout)
    # Pools are read after sub-blocks, so one that another run just made is never taken for a stranger's.
    listed = list_pools(session.google, session.cluster_ref)
    slicing = without_static(session, listed)
    pools = join_pools(slicing, nodes.result())
    static = join_pools((pool for pool in listed if pool not in slicing), nodes.result())
    policy, exists = _choose_policy(session, request, [s for s in pools if s.draws_on(layout.reservation)])
    steps = Planner(layout, pools, request, policy.name, static).steps()
    return PoolPlan(layout, policy, exists, refuse_busy_pools(session, steps), request.parallel)


def _require_usable(session: Session, layout: Layout) -> None:
    reservation, ref = layout.reservation, session.cluster_ref
    if not (reservation.is_tpu7x and reservation.all_capacity):
        found = f"{reservation.hardware or 'unknown hardware'} in mode {reservation.mode or 'unset'}"
        fix = "Dynamic slicing needs TPU7x in All Capacity mode; see `tpuctl reservations list`."
        raise UsageError(f"Reservation {reservation.name} holds {found}.", fix=fix)
    if region_of(reservation.zone) != region_of(ref.location):
        message = f"Reservation {reservation.name} is in {reservation.zone}, outside the region of {ref}."
        raise UsageError(message, fix="Use a cluster in that region.")


def _choose_policy(session: Session, request: PoolRequest, pools: list[PoolState]) -> tuple[PolicySpec, bool]:
    """The one that was named, else a fitting one that the reservation's pools use, else tpuctl's own."""
    ref = session.cluster_ref
    used = Counter(state.pool.policy for state in pools)
    adoptable = [] if request.policy else [name for name, _ in used.most_common(1) if name]
    for name in (*adoptable, request.policy or DEFAULT_POLICY):
        spec = PolicySpec(ref.project, region_of(ref.location), name, str(CUBE), "PROVISION_ONLY")
        found = find_policy(session.google, spec.project, spec.region, name)
        if found and spec.matches(found):
            return spec, True
    if found:
        spec.require(found)
    return spec, False


def apply_pools(
    session: Session, plan: PoolPlan, results: list[Change], *, after: Task[None] | None = None
) -> None:
    """A pool that fails is a `failed` result, not an error. The pools also wait for `after`."""
    for change in plan.policy_changes:
        if change.action == "created":
            create_policy(session.google, plan.policy)
            results.append(change)
            session.reporter.changed(change)
    if after:
        after.result()
    apply_steps(session, plan.steps, plan.parallel, results)


@dataclass(frozen=True)
class PoolSelection:
    """With no field set: every TPU7x pool that tpuctl made."""

    names: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()
    sub_blocks: tuple[str, ...] = ()
    include_foreign: bool = False
    any_reservation: bool = False
    """Whether to look beyond the reservation that the settings name. Names always do."""


def plan_deletion(session: Session, selection: PoolSelection, *, check_use: bool = True) -> list[PoolStep]:
    """Reads only. Leave out `check_use` if the jobs and Slices go first: applying checks in any case."""
    steps = []
    for state in _selected(session, selection):
        name, where = state.pool.name, state.where
        if state.pool.managed or selection.include_foreign:
            steps.append(PoolStep(Change(POOL, name, "deleted", where), "delete"))
        else:
            detail = "tpuctl did not make it; --include-foreign deletes it"
            steps.append(idle_step(name, "failed" if name in selection.names else "skipped", detail))
    return refuse_busy_pools(session, steps) if check_use else steps


def _selected(session: Session, selection: PoolSelection) -> list[PoolState]:
    known = {pool.name: pool for pool in session.connect_gke().node_pools}
    for name in selection.names:
        if name not in known:
            raise NotFound(
                f"Cluster {session.cluster_ref} has no pool {name!r}.", fix="See `tpuctl pools list`."
            )
        if not known[name].is_tpu7x:
            raise UsageError(f"{name} is not a TPU7x pool.", fix="Delete other pools with gcloud.")
    pools = [
        state for state in read_pools(session) if not selection.names or state.pool.name in selection.names
    ]
    confined = session.settings.reservation and not (selection.names or selection.any_reservation)
    if not (selection.blocks or selection.sub_blocks or confined):
        return pools
    layout = read_layout(session)
    pools = [state for state in pools if state.draws_on(layout.reservation)]
    if selection.sub_blocks:
        cubes = layout.select(selection.blocks, selection.sub_blocks)
        return [state for state in pools if any(map(state.sits_on, cubes))]
    blocks = {resolve("block", text, (block.name for block in layout.blocks)) for text in selection.blocks}
    return [state for state in pools if not blocks or state.place.block in blocks]


def plan_policy_removal(session: Session) -> list[Change]:
    """tpuctl's own policy, if it exists."""
    ref = session.cluster_ref
    policy = find_policy(session.google, ref.project, region_of(ref.location), DEFAULT_POLICY)
    return [Change(POLICY, policy.name, "deleted")] if policy and policy.managed else []


def remove_policy(session: Session, planned: Change) -> Change:
    """Every cluster of the region shares the policy, and Google keeps it while any of them uses it."""
    ref, change = session.cluster_ref, planned
    try:
        delete_policy(session.google, ref.project, region_of(ref.location), planned.name)
    except (Rejected, OperationFailed) as error:
        change = Change(POLICY, planned.name, "skipped", error.detail)
    session.reporter.changed(change)
    return change
