"""Reserving quota for waiting Workloads, by priority and age, preempting where the queue allows."""

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import KUEUE, Addons
from tpuctl.sandbox.cluster.kueue.assignment import Assigner, counted_requests, quantities
from tpuctl.sandbox.cluster.kueue.placement import DoesNotFit
from tpuctl.sandbox.cluster.kueue.queues import check_rules, queues_of, stop_policy
from tpuctl.sandbox.cluster.kueue.workload import (
    assignments_of,
    checks_of,
    cluster_queue_of,
    evict,
    holds_quota,
    is_active,
    seconds_since,
)
from tpuctl.sandbox.cluster.objects import (
    Obj,
    condition,
    digest,
    ensure,
    holds,
    labels_of,
    name_of,
    namespace_of,
    set_condition,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import selector_holds

_REMEMBERED_REFUSALS = 1000


def _rank(workload: Obj) -> tuple[int, str]:
    return -workload["spec"].get("priority", 0), workload["metadata"]["creationTimestamp"]


def _is_waiting(workload: Obj) -> bool:
    held = condition(workload, "Requeued").get("status") == "False"
    done = holds(workload, "QuotaReserved") or holds(workload, "Finished")
    return is_active(workload) and not held and not done


class Scheduler:
    def __init__(self, store: Store, addons: Addons) -> None:
        self._store = store
        self._addons = addons
        self._blocked: set[str] = set()
        self._refusals: dict[str, tuple[str, bool]] = {}
        self._world: object = None

    def reconcile(self) -> None:
        self._blocked.clear()
        waiting = sorted(filter(_is_waiting, self._store.live("Workload")), key=_rank)
        self._store.each(waiting, self._consider)

    def _consider(self, workload: Obj) -> None:
        local, queue = queues_of(self._store, workload)
        with self._store.edit(workload) as draft:
            if (problem := _queue_problem(workload, local, queue)) or queue is None:
                set_condition(draft, "QuotaReserved", False, "Inadmissible", problem)
                return
            _sync_checks(draft, [rule["name"] for rule in check_rules(queue)])
            if name_of(queue) in self._blocked:
                return
            try:
                self._reserve(draft, queue, self._assign(workload, queue))
            except DoesNotFit as error:
                self._leave_pending(draft, str(error))
                if queue["spec"].get("queueingStrategy") == "StrictFIFO":
                    self._blocked.add(name_of(queue))

    def _assign(self, workload: Obj, queue: Obj) -> list[Obj]:
        namespace = self._store.get("Namespace", namespace_of(workload)) or {}
        selector = queue["spec"].get("namespaceSelector")
        if selector is None or not selector_holds(selector, labels_of(namespace)):
            raise DoesNotFit("Workload namespace doesn't match ClusterQueue selector")
        try:
            return self._assign_without(workload, queue, [])
        except DoesNotFit as error:
            if not error.for_now or not (victims := self._victims(workload, queue)):
                raise
            for victim in victims:
                self._preempt(victim, workload)
            self._blocked.add(name_of(queue))  # what the victims free is for this Workload
            pending = f"Pending the preemption of {len(victims)} workload(s)"
            raise DoesNotFit(f"{error}. {pending}") from None

    def _holders(self) -> list[Obj]:
        return list(filter(holds_quota, self._store.all("Workload")))

    def _assign_without(self, workload: Obj, queue: Obj, victims: list[Obj]) -> list[Obj]:
        gone = set(map(uid_of, victims))
        holders = [holder for holder in self._holders() if uid_of(holder) not in gone]
        launch = self._addons.launches[KUEUE]
        # Searching a large fleet is slow, and the same question in the same world gets the same no.
        world = [launch, *map(self._store.version, ("Node", "ResourceFlavor", "Topology"))]
        if world != self._world or len(self._refusals) > _REMEMBERED_REFUSALS:
            self._world, self._refusals = world, {}
        taken = [assignments_of(holder) for holder in holders]
        question = digest([workload["spec"]["podSets"], name_of(queue), queue["spec"], taken], 32)
        if refusal := self._refusals.get(question):
            raise DoesNotFit(refusal[0], for_now=refusal[1])
        try:
            return Assigner(self._store, launch, queue, holders).assign(workload)
        except DoesNotFit as error:
            self._refusals[question] = (str(error), error.for_now)
            raise

    def _fits_without(self, workload: Obj, queue: Obj, victims: list[Obj]) -> bool:
        try:
            self._assign_without(workload, queue, victims)
        except DoesNotFit:
            return False
        return True

    def _victims(self, workload: Obj, queue: Obj) -> list[Obj]:
        """Everything of lower priority, less whatever can be spared, most important first."""
        if dig(queue, "spec", "preemption", "withinClusterQueue") in (None, "Never"):
            return []
        victims = [
            holder
            for holder in sorted(self._holders(), key=lambda w: (holds(w, "Evicted"), _rank(w)))
            if cluster_queue_of(holder) == name_of(queue) and _rank(holder)[0] > _rank(workload)[0]
        ]
        if not victims or not self._fits_without(workload, queue, victims):
            return []
        for spared in tuple(victims):
            others = [victim for victim in victims if victim is not spared]
            if self._fits_without(workload, queue, others):
                victims = others
        return victims

    def _preempt(self, victim: Obj, preemptor: Obj) -> None:
        if holds(victim, "Evicted"):
            return
        job, path = labels_of(preemptor).get(labels.JOB_UID), f"/{cluster_queue_of(victim)}"
        message = (
            f"Preempted to accommodate a workload (UID: {uid_of(preemptor)}, JobUID: {job}) due to "
            f"prioritization in the ClusterQueue; preemptor path: {path}; preemptee path: {path}"
        )
        with self._store.edit(victim) as draft:
            evict(self._store, draft, "Preempted", message)
            set_condition(draft, "Preempted", True, "InClusterQueue", message)
        self._store.event(victim, "Preempted", message)

    def _leave_pending(self, draft: Obj, message: str) -> None:
        if condition(draft, "QuotaReserved").get("message") != message:
            self._store.event(draft, "Pending", message, warning=True)
        set_condition(draft, "QuotaReserved", False, "Pending", message)
        launch = self._addons.launches[KUEUE]
        draft["status"]["resourceRequests"] = [
            {"name": pod_set["name"], "resources": quantities(counted_requests(pod_set, launch))}
            for pod_set in draft["spec"]["podSets"]
        ]

    def _reserve(self, draft: Obj, queue: Obj, assignments: list[Obj]) -> None:
        status = ensure(draft, "status")
        status["admission"] = {"clusterQueue": name_of(queue), "podSetAssignments": assignments}
        status.pop("resourceRequests", None)
        flavors = {name for each in assignments_of(draft) for name in each["flavors"].values()}
        rules = (r for r in check_rules(queue) if not r.get("onFlavors") or flavors & {*r["onFlavors"]})
        _sync_checks(draft, [rule["name"] for rule in rules])
        message = f"Quota reserved in ClusterQueue {name_of(queue)}"
        set_condition(draft, "QuotaReserved", True, "QuotaReserved", message)
        for kind in ("Evicted", "Preempted"):
            if holds(draft, kind):
                before = condition(draft, kind)["message"]
                set_condition(draft, kind, False, "QuotaReserved", f"Previously: {before}")
        waited = f"wait time since queued was {seconds_since(draft, 'Requeued')}s"
        self._store.event(draft, "QuotaReserved", f"{message}, {waited}")


def _queue_problem(workload: Obj, local: Obj | None, queue: Obj | None) -> str:
    if local is None:
        return f"LocalQueue {workload['spec'].get('queueName', '')} doesn't exist"
    if stop_policy(local) != "None":
        return f"LocalQueue {name_of(local)} is inactive"
    if queue is None:
        return f"ClusterQueue {dig(local, 'spec', 'clusterQueue')} doesn't exist"
    if not holds(queue, "Active") or stop_policy(queue) != "None":
        return f"ClusterQueue {name_of(queue)} is inactive"
    return ""


def _sync_checks(draft: Obj, names: list[str]) -> None:
    known = {check["name"]: check for check in checks_of(draft)}
    fresh = {"state": "Pending", "message": "", "lastTransitionTime": stamp()}
    checks = [known.get(name) or {"name": name, **fresh} for name in names]
    ensure(draft, "status")["admissionChecks"] = checks or None
