"""The Kueue slice controller: the admission check that turns an assignment into Slices."""

import re
from collections import Counter

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import SLICE_CONTROLLER, Addons
from tpuctl.sandbox.cluster.admission import slice_topology
from tpuctl.sandbox.cluster.kueue.assignment import group_name
from tpuctl.sandbox.cluster.kueue.lifecycle import with_pods
from tpuctl.sandbox.cluster.kueue.workload import assigned_hosts, checks_of, holds_quota
from tpuctl.sandbox.cluster.objects import (
    Obj,
    condition,
    drop_condition,
    finalizers_of,
    group_by,
    holds,
    is_deleting,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    set_condition,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.slice_supply import SliceMetrics, SliceSupply, Wanted, owner_of
from tpuctl.sandbox.cluster.slices import shape, state_of
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

_CONTROLLER_NAME = _FINALIZER = labels.SLICE_CONTROLLER
_FAILURE = "TPUSliceFailure"
_STATES = ("CREATED", "ACTIVATING", "ACTIVE", "ACTIVE_DEGRADED", "FAILED", "STALE")
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}


class SliceCheck:
    def __init__(self, store: Store, addons: Addons) -> None:
        self.metrics = SliceMetrics()
        self._store = store
        self._addons = addons

    @property
    def _flags(self) -> dict[str, str]:
        return self._addons.launches[SLICE_CONTROLLER].flags

    def reconcile(self) -> None:
        store = self._store
        checks = store.all("AdmissionCheck")
        ours = [each for each in checks if dig(each, "spec", "controllerName") == _CONTROLLER_NAME]
        store.each(ours, self._activate)
        self._stop_timers()
        names, supply = set(map(name_of, ours)), SliceSupply(store, self.metrics, self._flags)
        owned = group_by(store.live("Slice"), owner_of)

        def serve(workload: Obj) -> None:
            slices = owned.get((namespace_of(workload), name_of(workload)), [])
            check = next((c["name"] for c in checks_of(workload) if c["name"] in names), None)
            if not holds_quota(workload) or holds(workload, "Evicted") or is_deleting(workload):
                self._release(supply, workload, slices)
            elif check and any(map(_topology, workload["spec"]["podSets"])):
                self._serve(supply, workload, check, slices)

        store.each(store.all("Workload"), serve)

    def _activate(self, check: Obj) -> None:
        with self._store.edit(check) as draft:
            set_condition(draft, "Active", True, "Active", "The admission check is active")

    def _stop_timers(self) -> None:
        slices = {uid_of(each): each for each in self._store.all("Slice")}
        for metric, uid in tuple(self.metrics.timers):
            formed = metric == "slice_create_time" and holds(slices.get(uid, {}), "Ready")
            if formed or (metric == "slice_delete_time" and uid not in slices):
                self.metrics.stop(metric, uid)

    def _release(self, supply: SliceSupply, workload: Obj, slices: list[Obj]) -> None:
        if _FINALIZER not in finalizers_of(workload):
            return
        if (namespace_of(workload), name_of(workload)) in with_pods(self._store):
            owners = owners_of(workload)
            if not any(self._store.is_gone(each, namespace_of(workload)) for each in owners):
                return
        enforced = labels_of(workload).get(labels.ENFORCE_SLICE_DELETION) == "true"
        for slice_ in slices:
            supply.give_up(slice_, keep=not enforced and not holds(workload, _FAILURE))
        self._store.set_finalizer(workload, _FINALIZER, present=False)

    def _serve(self, supply: SliceSupply, workload: Obj, name: str, slices: list[Obj]) -> None:
        if _FINALIZER not in finalizers_of(workload):
            self._store.set_finalizer(workload, _FINALIZER, present=True)
            return
        with self._store.edit(workload) as draft:
            check = next(each for each in checks_of(draft) if each["name"] == name)
            before = dict(check)
            if check["state"] == "Pending":
                self.metrics.start("admission_time", workload)
                slices, complete = self._provide(supply, workload, slices)
                self._judge(draft, check, slices, complete=complete)
            elif check["state"] == "Ready":
                if len(slices) < _slice_count(workload):
                    _retry(draft, check, "Deletion", "Slice has been deleted")
                else:
                    self._judge(draft, check, slices, complete=True)
        self._announce(workload, before, check)

    def _provide(self, supply: SliceSupply, workload: Obj, slices: list[Obj]) -> tuple[list[Obj], bool]:
        wanted = self._wanted(workload)
        kept = [each for each in slices if any(one.is_met_by(each) for one in wanted)]
        for leftover in (each for each in slices if each not in kept):
            supply.delete(leftover)
        missing = (one for one in wanted if not any(map(one.is_met_by, kept)))
        provided = list(filter(None, (supply.provide(workload, one) for one in missing)))
        if created := ", ".join(f'"{name_of(each)}"' for each in provided if not state_of(each)):
            self._store.event(workload, "SlicesCreated", f"The Slices {created} have been created")
        return kept + provided, len(kept + provided) == _slice_count(workload)

    def _wanted(self, workload: Obj) -> list[Wanted]:
        placed, wanted = assigned_hosts(workload), []
        for topology, group in _sliced_groups(workload):
            key, size = labels.partition_id(shape(topology).partition), shape(topology).partitions
            nodes = (self._store.get("Node", host) for each in group for host in placed[each["name"]])
            ids = list(dict.fromkeys(labels_of(node).get(key) for node in nodes if node))
            for index in range(len(ids) // size):
                own = ids[index * size : (index + 1) * size]
                spec = {"type": labels.TPU7X, "topology": topology, "partitionIds": own}
                wanted.append(Wanted(group[-1]["name"], index, spec))
        return wanted

    def _state(self, slice_: Obj) -> str:
        if (state := state_of(slice_)) == "FAILED" or holds(slice_, "Ready"):
            return state
        retried = labels.RETRY_ON_FAILURE in slice_["metadata"]["annotations"]
        if state not in ("", "ACTIVATING") and not retried:
            return "FAILED"
        spans = re.findall(r"(\d+)([hms])", self._flags.get("activation-timeout", "3m"))
        timeout = sum(int(amount) * _UNIT_SECONDS[unit] for amount, unit in spans)
        if self._store.has_passed(slice_["metadata"]["creationTimestamp"], timeout):
            return "STALE"
        return "ACTIVATING" if state else "CREATED"

    def _judge(self, draft: Obj, check: Obj, slices: list[Obj], *, complete: bool) -> None:
        states = [self._state(each) for each in slices]
        counts = Counter(states)
        tally = ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state])
        message = f"Slices are in states: {tally}" if tally else "Waiting for Slices to be created"
        errors = "; ".join(
            f"{name_of(each)}: {condition(each, 'Ready').get('message', '')}"
            + " (stale)" * (state == "STALE")
            for each, state in zip(slices, states, strict=True)
            if state in ("FAILED", "STALE")
        )
        if errors:
            reason = "RuntimeFailure" if counts["FAILED"] else "FormationTimeout"
            _retry(draft, check, reason, f"{message}. Errors: {errors}")
            return
        check["message"] = message
        if complete and all(holds(each, "Ready") for each in slices):
            check["state"] = "Ready"
            check["podSetUpdates"] = [
                {"name": each["name"], "nodeSelector": {labels.ACTIVE_TOPOLOGY: topology}}
                for topology, group in _sliced_groups(draft)
                for each in group
            ]
            drop_condition(draft, _FAILURE)
        elif holds(draft, _FAILURE):
            past = condition(draft, _FAILURE)
            set_condition(draft, _FAILURE, False, past["reason"], f"Previously: {past['message']}")

    def _announce(self, workload: Obj, before: Obj, check: Obj) -> None:
        if (state := check["state"]) == before["state"]:
            return
        change = f'updated state from "{before["state"]}" to "{state}"'
        self._store.event(workload, "AdmissionCheckUpdated", f'Admission check "{check["name"]}" {change}')
        self.metrics.counts["workload_processed", state] += 1
        if state == "Ready":
            self.metrics.stop("admission_time", uid_of(workload))


def _retry(draft: Obj, check: Obj, reason: str, message: str) -> None:
    check.update(state="Retry", message=message, requeueAfterSeconds=10, lastTransitionTime=stamp())
    set_condition(draft, _FAILURE, True, reason, message)


def _topology(pod_set: Obj) -> str:
    return slice_topology(pod_set["template"]) or ""


def _sliced_groups(workload: Obj) -> list[tuple[str, list[Obj]]]:
    groups = group_by(filter(_topology, workload["spec"]["podSets"]), group_name).values()
    return [(_topology(group[-1]), group) for group in groups]


def _slice_count(workload: Obj) -> int:
    return sum(
        max(sum(each["count"] for each in group) // shape(topology).hosts, 1)
        for topology, group in _sliced_groups(workload)
    )
