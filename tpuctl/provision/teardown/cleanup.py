"""Giving the hardware back: jobs, then Slices, then pools. Other people's work keeps its pools."""

from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl.cluster.occupancy import read_occupancy
from tpuctl.concurrency import map_concurrently, start
from tpuctl.errors import Denied, TpuctlError
from tpuctl.kube import resources
from tpuctl.provision.hardware import pools as pool_operations
from tpuctl.provision.hardware.pool_apply import apply_steps
from tpuctl.provision.hardware.pool_plan import POOL, PoolStep, idle_step
from tpuctl.provision.hardware.pool_request import MAX_OPERATIONS
from tpuctl.provision.outcome import Outcome, outcome_of
from tpuctl.provision.teardown.cordons import Cordons, cordoned_pools
from tpuctl.provision.teardown.tenants import Tenant, read_tenants, slice_tenants
from tpuctl.provision.teardown.uninstall import Removal, plan_removal, remove
from tpuctl.provision.waits import await_gone
from tpuctl.reports import Change, counted, listed
from tpuctl.session import Session
from tpuctl.tpu.fleet import Fleet

# Operators give a Slice's teardown a quarter of an hour before they call it stuck.
_TEARDOWN_SECONDS = 1200


@dataclass(frozen=True)
class CleanupRequest:
    everything: bool = False
    end_foreign_work: bool = False


@dataclass(frozen=True)
class CleanupPlan:
    request: CleanupRequest
    doomed: list[Tenant]
    spared: list[Tenant]
    pools: list[PoolStep]
    fleet: Fleet
    removal: Removal
    policies: list[Change]

    @property
    def changes(self) -> list[Change]:
        return [
            *(item.change("deleted", _fate(item)) for item in self.doomed),
            *(item.change("skipped", _reprieve(item)) for item in self.spared if item.pools or item.waiting),
            *(step.change for step in self.pools),
            *self.stale_cordons,
            *self.removal.changes,
            *self.policies,
        ]

    @property
    def stale_cordons(self) -> list[Change]:
        going = {step.name for step in self.pools if step.work}
        staying = (name for name in cordoned_pools(self.fleet) if name not in going)
        return [Change("Cordon", name, "deleted", "left by an unfinished cleanup") for name in staying]

    @property
    def ended(self) -> list[Tenant]:
        """The work that is cut short."""
        return [item for item in self.doomed if item.pools and item.resource != resources.SLICE]


def _fate(tenant: Tenant) -> str:
    cut_short = tenant.pools and tenant.resource != resources.SLICE
    return f"{tenant.state}: this ends it" if cut_short else tenant.state


def _reprieve(tenant: Tenant) -> str:
    if tenant.ours or tenant.state == "in-use":
        return f"{tenant.state}; {'it may run on' if tenant.waiting else 'it is on'} pools that stay"
    return f"{tenant.state}; tpuctl did not make it"


def plan_cleanup(session: Session, request: CleanupRequest) -> CleanupPlan:
    """Reads only, and raises unless it could read everything."""
    every_pool = {pool.name for pool in session.connect_gke().node_pools if pool.is_tpu7x}
    reading = start(read_tenants, session.kube)
    selection = pool_operations.PoolSelection(any_reservation=True)
    steps = pool_operations.plan_deletion(session, selection, check_use=False)
    tenants, occupancy = reading.result()
    own = {step.name for step in steps if step.work}
    doomed, spared = _sort_out(tenants, own, every_pool, request)
    pools = [_pool_step(step, spared) for step in steps]
    if not request.everything:
        return CleanupPlan(request, doomed, spared, pools, occupancy.fleet, Removal(), [])
    leaving = {uid for item in doomed for uid in (item.uid, *item.workloads)}
    removal = plan_removal(session.kube, leaving)
    policies = pool_operations.plan_policy_removal(session)
    return CleanupPlan(request, doomed, spared, pools, occupancy.fleet, removal, policies)


def _sort_out(
    tenants: Sequence[Tenant], own: set[str], every_pool: set[str], request: CleanupRequest
) -> tuple[list[Tenant], list[Tenant]]:
    """Into those that go and those that stay."""

    def goes(item: Tenant) -> bool:
        if request.end_foreign_work and item.pools & own:
            # Kueue would only make the Workload of an unknown kind of job again.
            return item.resource != resources.WORKLOAD
        return item.ours and (item.pools <= own or (item.state == "idle" and bool(item.pools & own)))

    work = [item for item in tenants if item.resource != resources.SLICE]
    held = {pool for item in work if not goes(item) for pool in item.pools}
    # A job that has not started is left its chance as long as other people's pools remain.
    doomed = [item for item in work if goes(item) and not (item.waiting and every_pool - own)]
    workloads = {uid for item in doomed for uid in item.workloads}
    for item in tenants:
        if item.resource == resources.SLICE:
            unused = goes(item) and (item.state == "idle" or not item.pools & held)
            if workloads.issuperset(item.workloads) if item.workloads else unused:
                doomed.append(item)
    going = {item.uid for item in doomed}
    return doomed, [item for item in tenants if item.uid not in going]


def _pool_step(step: PoolStep, spared: Sequence[Tenant]) -> PoolStep:
    if not step.work:
        return idle_step(step.name, "skipped", "tpuctl did not make it")
    on_it = [item for item in spared if step.name in item.pools]
    named = [item for item in on_it if item.resource != resources.SLICE] or on_it
    return idle_step(step.name, "failed", f"kept for {listed(map(str, named), 3)}") if on_it else step


def apply_cleanup(session: Session, plan: CleanupPlan) -> Outcome:
    results: list[Change] = []
    try:
        _empty_pools(session, plan, results)
        results += plan.stale_cordons
        remove(session, plan.removal, results)
        results += [pool_operations.remove_policy(session, change) for change in plan.policies]
    except TpuctlError as error:
        return outcome_of(plan.changes, results, error)
    finally:
        session.reporter.status("")
    return outcome_of(plan.changes, results)


def _empty_pools(session: Session, plan: CleanupPlan, results: list[Change]) -> None:
    cordons = Cordons(session.kube, plan.fleet)
    dying: set[str] = set()
    try:
        doomed, pools = _still_true(session, plan)
        if any(item.waiting for item in plan.spared):
            # Kueue would hand each freed cube to a job that waits. It may do so until the cordon holds.
            cordons.place({step.name for step in pools if step.work})
            doomed, pools = _still_true(session, plan)
        going = {step.name for step in pools if step.work}
        _end_work(session, [item for item in doomed if item.resource != resources.SLICE], results)
        _delete_slices(session, doomed, going, results)
        dying = going  # from here on, Ctrl-C or a timeout must not open them to jobs again
        apply_steps(session, pools, MAX_OPERATIONS, results)
        dying = _deleted_pools(results)
    except Denied:
        dying = _deleted_pools(results)
        raise
    finally:
        cordons.lift(but=dying)


def _deleted_pools(results: Sequence[Change]) -> set[str]:
    return {change.name for change in results if (change.kind, change.action) == (POOL, "deleted")}


def _still_true(session: Session, plan: CleanupPlan) -> tuple[list[Tenant], list[PoolStep]]:
    """Jobs start while a plan waits for consent. Only what was agreed to, and still holds, is done."""
    tenants, _ = read_tenants(session.kube)
    agreed = {item.uid for item in plan.doomed}
    own = {step.name for step in plan.pools if step.change.action != "skipped"}
    every_pool = {pool.name for pool in session.connect_gke().node_pools if pool.is_tpu7x}
    going, spared = _sort_out(tenants, own, every_pool, plan.request)
    newcomers = [item for item in going if item.uid not in agreed and item.resource != resources.SLICE]
    taken = {pool for item in newcomers for pool in item.pools}
    doomed = [
        item
        for item in going
        if item.uid in agreed and not (item.resource == resources.SLICE and item.pools & taken)
    ]
    return doomed, [_pool_step(step, [*spared, *newcomers]) if step.work else step for step in plan.pools]


def _delete(session: Session, tenants: Sequence[Tenant]) -> None:
    def delete(item: Tenant) -> None:
        # In the foreground, a job's pods get their grace period before its Slices are taken apart.
        patient = item.resource not in (resources.SLICE, resources.POD)
        address = (item.resource, item.object.name, item.object.namespace)
        session.kube.delete(*address, uid=item.uid, propagation="Foreground" if patient else "Background")

    map_concurrently(delete, tenants)


def _await(session: Session, tenants: Sequence[Tenant], noun: str, results: list[Change]) -> None:
    if tenants:
        session.reporter.status(f"Waiting for {counted(len(tenants), noun)} to go")
    for resource in {item.resource for item in tenants}:
        uids = {item.uid for item in tenants if item.resource == resource}
        await_gone(session, resource, uids, _TEARDOWN_SECONDS)
    for item in tenants:
        results.append(item.change("deleted", f"was {item.state}"))
        session.reporter.changed(results[-1])


def _end_work(session: Session, work: Sequence[Tenant], results: list[Change]) -> None:
    # Those that wait go first, or they would be given the cubes of those that run.
    _delete(session, [item for item in work if not item.pools])
    _delete(session, [item for item in work if item.pools])
    _await(session, work, "job", results)
    await_gone(session, resources.WORKLOAD, {uid for item in work for uid in item.workloads})


def _delete_slices(
    session: Session, doomed: Sequence[Tenant], pools: set[str], results: list[Change]
) -> None:
    """Read again: the jobs that ended may have left idle Slices that the plan never saw."""
    planned = {item.uid: item for item in doomed if item.resource == resources.SLICE}
    present = list(slice_tenants(read_occupancy(session.kube)))
    going = [
        item
        for item in present
        if not item.workloads and (item.uid in planned or (item.state == "idle" and item.pools & pools))
    ]
    _delete(session, going)
    taken_over = {item.uid for item in present if item.workloads}
    gone = {uid: item for uid, item in planned.items() if uid not in taken_over}
    _await(session, list(({item.uid: item for item in going} | gone).values()), "Slice", results)
