"""Kueue's side of a job: a Workload for it, started when admitted and stopped when evicted."""

import hashlib

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import KUEUE, Addons
from tpuctl.sandbox.cluster.jobs import ending
from tpuctl.sandbox.cluster.kueue.workload import (
    IN_USE_FINALIZER,
    POD_SET_LABEL,
    PREFIX,
    TOPOLOGY_GATE,
    WORKLOAD_ANNOTATION,
    assignments_of,
    checks_of,
    cluster_queue_of,
    may_run,
)
from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    child_metadata,
    clone,
    condition,
    ensure,
    holds,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    set_condition,
    uid_of,
)
from tpuctl.sandbox.cluster.podsets import pod_sets
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import PodGroup

FRAMEWORKS = {
    "Job": "batch/job",
    "JobSet": "jobset.x-k8s.io/jobset",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/leaderworkerset",
    "RayJob": "ray.io/rayjob",
    "RayCluster": "ray.io/raycluster",
}
_TOPOLOGY_REQUEST = {
    "podset-required-topology": "required",
    "podset-preferred-topology": "preferred",
    "podset-slice-required-topology": "podSetSliceRequiredTopology",
    "podset-slice-size": "podSetSliceSize",
    "podset-group-name": "podSetGroupName",
}


def is_queued(addons: Addons, job: Obj) -> bool:
    enabled = dig(addons.launches[KUEUE].config, "integrations", "frameworks") or ["batch/job"]
    return (
        labels.QUEUE_NAME in labels_of(job)
        and FRAMEWORKS[job["kind"]] in enabled
        and not any(owner["kind"] in FRAMEWORKS for owner in owners_of(job))
    )


def workload_name(job: Obj, suffix: str = "") -> str:
    name, group = f"{name_of(job)}{suffix}", job["apiVersion"].partition("/")[0]
    identity = "\n".join((job["kind"], group, name, uid_of(job)))
    return f"{job['kind'].lower()}-{name}-{hashlib.sha1(identity.encode()).hexdigest()[:5]}"


def admit_template(store: Store, template: Obj, workload: Obj, pod_set: str) -> None:
    """Adds what the admission decided: flavor labels, the checks' selectors and Kueue's marks."""
    assignment = next(each for each in assignments_of(workload) if each["name"] == pod_set)
    flavors = set((assignment.get("flavors") or {}).values())
    updates = [u for c in checks_of(workload) for u in c.get("podSetUpdates") or ()]
    spec = template["spec"]
    for source in (
        *(dig(store.get("ResourceFlavor", name), "spec") or {} for name in sorted(flavors)),
        *(update for update in updates if update["name"] == pod_set),
    ):
        ensure(spec, "nodeSelector").update(source.get("nodeLabels") or {})
        spec["nodeSelector"].update(source.get("nodeSelector") or {})
        for toleration in source.get("tolerations") or ():
            if toleration not in spec.setdefault("tolerations", []):
                spec["tolerations"].append(toleration)
    if assignment.get("topologyAssignment"):
        spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), TOPOLOGY_GATE]
    ensure(template, "metadata", "annotations")[WORKLOAD_ANNOTATION] = name_of(workload)
    ensure(template, "metadata", "labels").update(
        {
            f"{PREFIX}cluster-queue-name": cluster_queue_of(workload),
            f"{PREFIX}local-queue-name": workload["spec"]["queueName"],
            POD_SET_LABEL: pod_set,
        }
    )


class QueuedJobs:
    def __init__(self, store: Store, addons: Addons) -> None:
        self._store = store
        self._addons = addons

    def reconcile(self) -> None:
        jobs = (job for kind in FRAMEWORKS for job in self._store.live(kind))
        self._store.each((job for job in jobs if is_queued(self._addons, job)), self._reconcile)

    def _reconcile(self, job: Obj) -> None:
        if job["kind"] == "LeaderWorkerSet":
            self._sync_groups(job)
            return
        workload = next(iter(self._store.owned("Workload", job)), None)
        outcome = _outcome(job)
        if workload is None:
            if not outcome:
                self._create(job, workload_name(job))
        elif outcome:
            self._finish(job, workload, *outcome)
        elif may_run(workload):
            self._start(job, workload)
        else:
            self._stop(job, workload)

    def _sync_groups(self, job: Obj) -> None:
        wanted = {workload_name(job, f"-{i}") for i in range(job["spec"].get("replicas", 1))}
        existing = {name_of(each): each for each in self._store.owned("Workload", job)}
        self._store.delete(*(existing[name] for name in existing.keys() - wanted))
        for name in sorted(wanted - existing.keys()):
            self._create(job, name)

    def _priority(self, job: Obj) -> Obj | None:
        """None when the class is missing: Kueue then makes no Workload, and says nothing."""
        group, kind = "kueue.x-k8s.io", "WorkloadPriorityClass"
        if not (name := labels_of(job).get(labels.PRIORITY_CLASS)):
            group, kind = "scheduling.k8s.io", "PriorityClass"
            names = (each.template["spec"].get("priorityClassName") for each in pod_sets(job))
            if not (name := next(filter(None, names), None)):
                return {"priority": 0}
        found = self._store.get(kind, name)
        reference = {"group": group, "kind": kind, "name": name}
        return found and {"priority": found["value"], "priorityClassRef": reference}

    def _create(self, job: Obj, name: str) -> None:
        if (priority := self._priority(job)) is None:
            return
        own = labels_of(job)
        keys = dig(self._addons.launches[KUEUE].config, "integrations", "labelKeysToCopy") or ()
        copied = {labels.JOB_UID: uid_of(job)} | {key: own[key] for key in keys if key in own}
        spec = {
            "active": True,
            "queueName": own[labels.QUEUE_NAME],
            "podSets": [_pod_set(job, each) for each in pod_sets(job)],
            **priority,
        }
        if limit := own.get(f"{PREFIX}max-exec-time-seconds"):
            spec["maximumExecutionTimeSeconds"] = int(limit)
        metadata = child_metadata(job, name=name, labels=copied, finalizers=[IN_USE_FINALIZER])
        self._store.create("Workload", {"metadata": metadata, "spec": spec})
        self._store.event(job, "CreatedWorkload", f"Created Workload: {namespace_of(job)}/{name}")

    def _start(self, job: Obj, workload: Obj) -> None:
        if not job["spec"].get("suspend") or _is_frozen(job):
            return
        with self._store.edit(job) as draft:
            _restore(draft, workload)
            for each in pod_sets(draft):
                admit_template(self._store, each.template, workload, each.name)
            draft["spec"]["suspend"] = False
        self._store.event(job, "Started", f"Admitted by clusterQueue {cluster_queue_of(workload)}")

    def _stop(self, job: Obj, workload: Obj) -> None:
        with self._store.edit(job) as draft:
            draft["spec"]["suspend"] = True
            if not _is_frozen(job):
                _restore(draft, workload)
        if not job["spec"].get("suspend"):
            message = condition(workload, "Evicted").get("message", "Not admitted by cluster queue")
            self._store.event(job, "Stopped", message)
        if not holds(workload, "QuotaReserved"):
            with self._store.edit(workload) as draft:
                draft["spec"]["queueName"] = labels_of(job)[labels.QUEUE_NAME]

    def _finish(self, job: Obj, workload: Obj, reason: str, message: str) -> None:
        if holds(workload, "Finished"):
            return
        with self._store.edit(workload) as draft:
            set_condition(draft, "Finished", True, reason, message)
        message = f"Workload '{namespace_of(job)}/{name_of(workload)}' is declared finished"
        self._store.event(job, "FinishedWorkload", message)


def _is_frozen(job: Obj) -> bool:
    """The API server lets a Job's template change only while the Job has no start time."""
    return job["kind"] == "Job" and bool(dig(job, "status", "startTime"))


def _restore(draft: Obj, workload: Obj) -> None:
    originals = {each["name"]: each["template"] for each in workload["spec"]["podSets"]}
    for each in pod_sets(draft):
        if WORKLOAD_ANNOTATION in annotations_of(each.template):
            original = clone(originals[each.name])
            each.template["metadata"] = original.get("metadata") or {}
            for key in ("nodeSelector", "tolerations", "schedulingGates"):
                each.template["spec"].pop(key, None)
                if key in original["spec"]:
                    each.template["spec"][key] = original["spec"][key]


def _outcome(job: Obj) -> tuple[str, str] | None:
    if end := ending(job):
        return "Failed" if end["type"] == "Failed" else "Succeeded", end["message"]
    reasons = {"Complete": "Succeeded", "Failed": "Failed"}
    reason = reasons.get(dig(job, "status", "jobDeploymentStatus"))
    return (reason, job["status"].get("message", "")) if reason else None


def _pod_set(job: Obj, pod_set: PodGroup) -> Obj:
    notes = annotations_of(pod_set.template)
    request: Obj = {
        field: notes[PREFIX + key] for key, field in _TOPOLOGY_REQUEST.items() if PREFIX + key in notes
    }
    if "podSetSliceSize" in request:
        request["podSetSliceSize"] = int(request["podSetSliceSize"])
    if job["kind"] in ("Job", "JobSet"):
        request["podIndexLabel"] = labels.COMPLETION_INDEX
    if job["kind"] == "JobSet":
        request.update(subGroupCount=pod_set.replicas, subGroupIndexLabel=labels.JOBSET_JOB_INDEX)
    described = {"name": pod_set.name, "count": pod_set.pods * pod_set.replicas, "template": pod_set.template}
    return described | ({"topologyRequest": request} if request else {})
