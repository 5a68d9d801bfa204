"""Deployments, rolled out without ReplicaSets: old pods stay until the new ones are ready."""

from tpuctl.sandbox.cluster.objects import (
    Obj,
    digest,
    ensure,
    holds,
    is_deleting,
    labels_of,
    name_of,
    set_condition,
)
from tpuctl.sandbox.cluster.pods import create_pods, pod_from, random_name
from tpuctl.sandbox.cluster.store import Store

_REVISION = "pod-template-hash"


def roll_out_deployments(store: Store) -> None:
    store.each(store.live("Deployment"), lambda deployment: _roll_out(store, deployment))


def _pods(store: Store, deployment: Obj, revision: str) -> tuple[list[Obj], list[Obj]]:
    pods = [pod for pod in store.owned("Pod", deployment) if not is_deleting(pod)]
    current = [pod for pod in pods if labels_of(pod).get(_REVISION) == revision]
    return current, [pod for pod in pods if pod not in current]


def _roll_out(store: Store, deployment: Obj) -> None:
    template, replicas = deployment["spec"]["template"], deployment["spec"].get("replicas", 1)
    revision = digest(template, 10)
    current, old = _pods(store, deployment, revision)
    settled = sum(holds(pod, "Ready") for pod in current) >= replicas
    retired = [pod for pod in old if settled or not holds(pod, "Ready")]
    store.delete(*current[replicas:], *retired)
    names = [random_name(f"{name_of(deployment)}-{revision}") for _ in range(len(current), replicas)]
    fresh = [(0, pod_from(template, deployment, name, {_REVISION: revision})) for name in names]
    create_pods(store, deployment, fresh)
    with store.edit(deployment) as draft:
        _report(draft, replicas, *_pods(store, deployment, revision))


def _report(draft: Obj, replicas: int, current: list[Obj], old: list[Obj]) -> None:
    ready = sum(holds(pod, "Ready") for pod in (*current, *old))
    status = ensure(draft, "status")
    status.update(
        observedGeneration=draft["metadata"].get("generation"),
        replicas=len(current) + len(old) or None,
        updatedReplicas=len(current) or None,
        readyReplicas=ready or None,
        availableReplicas=ready or None,
        unavailableReplicas=len(current) + len(old) - ready or None,
    )
    if ready >= replicas:
        message = "Deployment has minimum availability."
        set_condition(draft, "Available", True, "MinimumReplicasAvailable", message)
    else:
        message = "Deployment does not have minimum availability."
        set_condition(draft, "Available", False, "MinimumReplicasUnavailable", message)
    if ready >= replicas and not old:
        set_condition(draft, "Progressing", True, "NewReplicaSetAvailable", "The rollout is done.")
    else:
        set_condition(draft, "Progressing", True, "ReplicaSetUpdated", "The rollout is under way.")
