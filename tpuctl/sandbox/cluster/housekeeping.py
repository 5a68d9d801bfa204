"""What kube-controller-manager would do: garbage, namespaces, service accounts and node taints."""

from tpuctl.kube.resources import NODE
from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.objects import (
    Obj,
    ensure,
    finalizers_of,
    group_by,
    holds,
    is_deleting,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from tpuctl.sandbox.cluster.store import Store

_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def collect_garbage(store: Store) -> None:
    objects = store.namespaced()
    present = {uid_of(obj) for obj in objects}
    links = [(owner, obj) for obj in objects for owner in owners_of(obj)]
    dependents = group_by(links, lambda link: str(link[0]["uid"]))
    gone = {
        uid
        for uid, [(owner, first), *_] in dependents.items()
        if uid not in present and store.is_gone(owner, namespace_of(first))
    }
    store.delete(*(obj for _, obj in links if all(o["uid"] in gone for o in owners_of(obj))))
    store.each(
        filter(is_deleting, objects),
        lambda owner: _propagate(store, owner, [o for _, o in dependents.get(uid_of(owner), ())]),
    )


def _propagate(store: Store, owner: Obj, dependents: list[Obj]) -> None:
    if "orphan" in finalizers_of(owner):
        for dependent in dependents:
            with store.edit(dependent) as draft:
                others = [each for each in owners_of(draft) if each["uid"] != uid_of(owner)]
                draft["metadata"]["ownerReferences"] = others or None
        store.set_finalizer(owner, "orphan", present=False)
    elif "foregroundDeletion" in finalizers_of(owner):
        # A pod owns nothing, so it need not wait behind a finalizer.
        store.delete(*(each for each in dependents if each["kind"] == "Pod"))
        store.delete(*(each for each in dependents if each["kind"] != "Pod"), propagation="Foreground")
        if not dependents:
            store.set_finalizer(owner, "foregroundDeletion", present=False)


def delete_stranded_pods(store: Store) -> None:
    for host, pods in group_by(store.all("Pod"), lambda pod: pod["spec"].get("nodeName")).items():
        if host and not store.get("Node", host) and not store.kube.find(NODE, host, into=dict):
            store.delete(*pods)


def keep_namespaces(store: Store) -> None:
    store.each(store.all("Namespace"), lambda namespace: _keep_namespace(store, namespace))


def _keep_namespace(store: Store, namespace: Obj) -> None:
    name = name_of(namespace)
    if is_deleting(namespace):
        contents = [obj for obj in store.namespaced() if namespace_of(obj) == name]
        store.delete(*contents)
        if not contents and dig(namespace, "spec", "finalizers"):
            store.finalize_namespace(namespace)
    elif not store.get("ServiceAccount", "default", name):
        store.create("ServiceAccount", {"metadata": {"name": "default", "namespace": name}})


def taint_unready_nodes(store: Store) -> None:
    def retaint(node: Obj) -> None:
        with store.edit(node) as draft:
            set_taint(draft, _NOT_READY, present=not holds(node, "Ready"))

    wrong = [node for node in store.all("Node") if holds(node, "Ready") == _has(node, _NOT_READY)]
    store.each(wrong, retaint, together=True)


def _has(node: Obj, taint: Obj) -> bool:
    return any(each["key"] == taint["key"] for each in dig(node, "spec", "taints") or ())


def set_taint(draft: Obj, taint: Obj, *, present: bool) -> None:
    others = [each for each in dig(draft, "spec", "taints") or () if each["key"] != taint["key"]]
    ensure(draft, "spec")["taints"] = [*others, taint] if present else others or None
