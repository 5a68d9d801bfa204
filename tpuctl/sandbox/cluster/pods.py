"""Making pods from templates, and the scheduler that binds them."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.kueue.workload import (
    POD_SET_LABEL,
    TOPOLOGY_GATE,
    WORKLOAD_ANNOTATION,
    assigned_hosts,
)
from tpuctl.sandbox.cluster.matching import Amounts, exclusion, is_schedulable, requests, room
from tpuctl.sandbox.cluster.objects import (
    Obj,
    annotations_of,
    child_metadata,
    clone,
    condition,
    ensure,
    is_deleting,
    labels_of,
    name_of,
    namespace_of,
    set_condition,
)
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules


def phase_of(pod: Obj) -> str:
    return dig(pod, "status", "phase") or "Pending"


def has_ended(pod: Obj) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def random_name(prefix: str) -> str:
    return f"{prefix[:57]}-{secrets.token_hex(3)[:5]}"


def pod_from(template: Obj, owner: Obj, name: str, extra_labels: dict[str, str]) -> Obj:
    metadata = child_metadata(
        owner,
        name=name,
        labels={**labels_of(template), **extra_labels},
        annotations=dict(annotations_of(template)),
    )
    spec = clone(template["spec"])
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def create_pods(store: Store, owner: Obj, ranked: Iterable[tuple[int, Obj]]) -> None:
    """Pods that Kueue placed are born on their node, which saves two requests for each."""

    @cache
    def hosts(name: str) -> dict[str, list[str]]:
        workload = store.get("Workload", name, namespace_of(owner))
        return assigned_hosts(workload) if workload else {}

    pods = []
    for rank, pod in ranked:
        workload = annotations_of(pod).get(WORKLOAD_ANNOTATION, "")
        if placed := hosts(workload).get(labels_of(pod).get(POD_SET_LABEL, "")):
            _pin(pod["spec"], placed[rank % len(placed)])
        pods.append(pod)
    store.create_for(owner, pods)


def _pin(spec: Obj, host: str) -> None:
    ensure(spec, "nodeSelector")[labels.HOSTNAME] = host
    gates = [gate for gate in spec.pop("schedulingGates", ()) if gate != TOPOLOGY_GATE]
    spec.update({"schedulingGates": gates} if gates else {"nodeName": host})


def schedule_pods(store: Store) -> None:
    """Pods that name another scheduler are left to it."""
    waiting = [
        pod
        for pod in store.all("Pod")
        if not (pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates"))
        and pod["spec"].get("schedulerName", "default-scheduler") == "default-scheduler"
        and not is_deleting(pod)
    ]
    if not waiting:
        return
    used: defaultdict[str, Amounts] = defaultdict(Counter)
    for pod in store.all("Pod"):
        if pod["spec"].get("nodeName") and not has_ended(pod):
            used[pod["spec"]["nodeName"]] += requests(pod["spec"])
    nodes = store.all("Node")
    store.each(waiting, lambda pod: _schedule(store, pod, nodes, used))


def _schedule(store: Store, pod: Obj, nodes: list[Obj], used: dict[str, Amounts]) -> None:
    wanted = requests(pod["spec"])
    obstacles: Counter[str] = Counter()
    for node in nodes:
        if not (obstacle := _obstacle(pod["spec"], wanted, node, used[name_of(node)])):
            used[name_of(node)] += wanted
            store.bind(pod, name_of(node))
            return
        obstacles[obstacle] += 1
    report_unschedulable(store, pod, obstacles)


def report_unschedulable(store: Store, pod: Obj, obstacles: Counter[str]) -> None:
    """`obstacles` counts every node once."""
    reasons = ", ".join(sorted(f"{count} {text}" for text, count in obstacles.items()))
    message = f"0/{obstacles.total()} nodes are available: {reasons}."
    if condition(pod, "PodScheduled").get("message") != message:
        with store.edit(pod) as draft:
            set_condition(draft, "PodScheduled", False, "Unschedulable", message)
        store.event(pod, "FailedScheduling", message, warning=True)


def _obstacle(spec: Obj, wanted: Amounts, node: Obj, used: Amounts) -> str:
    if not is_schedulable(node):
        return "node(s) were unschedulable"
    # GKE lets a pod onto nodes that are tainted with a resource which it requests.
    implied = [{"key": name, "operator": "Exists"} for name in wanted if "/" in name]
    rules = NodeRules.of(spec)
    if excluded := exclusion(rules._replace(tolerations=[*rules.tolerations, *implied]), node):
        if excluded.startswith("taint"):
            return f"node(s) had untolerated {excluded}"
        return "node(s) didn't match Pod's node affinity/selector"
    count, scarcest = room(wanted, node, used)
    return "" if count else f"Insufficient {scarcest}"
