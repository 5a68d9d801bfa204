"""LeaderWorkerSet and Ray, cut down to their pods and the status that tools read."""

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import Addons
from tpuctl.sandbox.cluster.kueue.jobs import admit_template, is_queued, workload_name
from tpuctl.sandbox.cluster.kueue.workload import may_run
from tpuctl.sandbox.cluster.objects import (
    Obj,
    clone,
    ensure,
    holds,
    name_of,
    namespace_of,
    set_condition,
    stamp,
)
from tpuctl.sandbox.cluster.pods import create_pods, has_ended, phase_of, pod_from
from tpuctl.sandbox.cluster.podsets import pod_sets
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

Ranked = list[tuple[int, Obj]]


def _sync_pods(store: Store, owner: Obj, wanted: Ranked) -> dict[str, Obj]:
    existing = {name_of(pod): pod for pod in store.owned("Pod", owner)}
    unwanted = existing.keys() - {name_of(pod) for _, pod in wanted}
    store.delete(*(existing[name] for name in unwanted))
    create_pods(store, owner, [(rank, pod) for rank, pod in wanted if name_of(pod) not in existing])
    return {name_of(pod): pod for pod in store.owned("Pod", owner)}


def run_leader_worker_sets(store: Store, addons: Addons) -> None:
    def reconcile(lws: Obj) -> None:
        replicas = lws["spec"].get("replicas", 1)
        groups = [_group_pods(store, addons, lws, index) for index in range(replicas)]
        pods = _sync_pods(store, lws, [pod for group in groups for pod in group])
        ready = sum(
            bool(group) and all(holds(pods.get(name_of(pod), {}), "Ready") for _, pod in group)
            for group in groups
        )
        up = ready == replicas
        with store.edit(lws) as draft:
            set_condition(draft, "Progressing", not up, "GroupsProgressing", "Replicas are progressing")
            set_condition(draft, "Available", up, "AllGroupsReady", "All replicas are ready")
            draft["status"].update(replicas=replicas, updatedReplicas=replicas, readyReplicas=ready or None)

    store.each(store.live("LeaderWorkerSet"), reconcile)


def _group_pods(store: Store, addons: Addons, lws: Obj, group: int) -> Ranked:
    workload = store.get("Workload", workload_name(lws, f"-{group}"), namespace_of(lws))
    if is_queued(addons, lws) and not (workload and may_run(workload)):
        return []
    pods: Ranked = []
    for pod_set in pod_sets(lws):
        template = clone(pod_set.template)
        if workload:
            admit_template(store, template, workload, pod_set.name)
        for rank in range(pod_set.pods * pod_set.replicas):
            worker = len(pods)
            name = f"{name_of(lws)}-{group}" + (f"-{worker}" if worker else "")
            marks = {
                labels.LWS_NAME: name_of(lws),
                labels.LWS_GROUP_INDEX: str(group),
                labels.LWS_WORKER_INDEX: str(worker),
            }
            pod = pod_from(template, lws, name, marks)
            pod["spec"]["restartPolicy"] = "Always"
            pods.append((rank, pod))
    return pods


def run_ray(store: Store) -> None:
    store.each(store.live("RayCluster"), lambda cluster: _run_ray_cluster(store, cluster))
    store.each(store.live("RayJob"), lambda job: _run_ray_job(store, job))


def _ray_pods(owner: Obj) -> Ranked:
    """A RayJob's head stands for its driver: the job ends when that pod does."""
    pods: Ranked = []
    for pod_set in () if owner["spec"].get("suspend") else pod_sets(owner):
        is_head = pod_set.name == "head"
        marks = {
            labels.RAY_CLUSTER: name_of(owner),
            "ray.io/group": "headgroup" if is_head else pod_set.name,
            labels.RAY_NODE_TYPE: "head" if is_head else "worker",
        }
        for rank in range(pod_set.pods * pod_set.replicas):
            suffix = "head" if is_head else f"{pod_set.name}-worker-{rank}"
            pod = pod_from(pod_set.template, owner, f"{name_of(owner)}-{suffix}", marks)
            ends = is_head and owner["kind"] == "RayJob"
            pod["spec"]["restartPolicy"] = "Never" if ends else "Always"
            pods.append((rank, pod))
    return pods


def _run_ray_cluster(store: Store, cluster: Obj) -> None:
    pods = _sync_pods(store, cluster, _ray_pods(cluster)).values()
    ready = "ready" if pods and all(holds(pod, "Ready") for pod in pods) else None
    with store.edit(cluster) as draft:
        ensure(draft, "status")["state"] = "suspended" if draft["spec"].get("suspend") else ready


def _run_ray_job(store: Store, job: Obj) -> None:
    if dig(job, "status", "endTime"):
        store.delete(*(pod for pod in store.owned("Pod", job) if not has_ended(pod)))
        return
    head = _sync_pods(store, job, _ray_pods(job)).get(f"{name_of(job)}-head", {})
    states = {
        "Pending": ("Suspended" if job["spec"].get("suspend") else "Initializing", None),
        "Running": ("Running", "RUNNING"),
        "Succeeded": ("Complete", "SUCCEEDED"),
        "Failed": ("Failed", "FAILED"),
    }
    with store.edit(job) as draft:
        status = ensure(draft, "status")
        status["jobDeploymentStatus"], status["jobStatus"] = states[phase_of(head)]
        status["rayClusterName"] = name_of(job)
        if has_ended(head):
            status["endTime"] = stamp()
