"""DaemonSets, rolled out on every node at once."""

from tpuctl.sandbox.cluster.matching import exclusion
from tpuctl.sandbox.cluster.objects import Obj, digest, ensure, holds, is_deleting, labels_of, name_of
from tpuctl.sandbox.cluster.pods import pod_from, random_name
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu.scheduling import NodeRules

_REVISION = "controller-revision-hash"


def run_daemon_sets(store: Store) -> None:
    store.each(store.live("DaemonSet"), lambda daemon: _roll_out(store, daemon))


def _roll_out(store: Store, daemon: Obj) -> None:
    template = daemon["spec"]["template"]
    revision, rules = digest(template, 10), NodeRules.of(template["spec"])
    hosts = {name_of(node) for node in store.all("Node") if not exclusion(rules, node)}
    pods = [pod for pod in store.owned("Pod", daemon) if not is_deleting(pod)]
    current = [p for p in pods if labels_of(p).get(_REVISION) == revision and p["spec"]["nodeName"] in hosts]
    store.delete(*(pod for pod in pods if pod not in current))
    fresh = []
    for host in sorted(hosts - {pod["spec"]["nodeName"] for pod in current}):
        fresh.append(pod_from(template, daemon, random_name(name_of(daemon)), {_REVISION: revision}))
        fresh[-1]["spec"]["nodeName"] = host
    store.create_for(daemon, fresh)
    ready = sum(holds(pod, "Ready") for pod in current)
    with store.edit(daemon) as draft:
        ensure(draft, "status").update(
            observedGeneration=daemon["metadata"].get("generation"),
            desiredNumberScheduled=len(hosts),
            currentNumberScheduled=len(current),
            updatedNumberScheduled=len(current) or None,
            numberReady=ready,
            numberAvailable=ready or None,
        )
