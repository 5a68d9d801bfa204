"""A copy of the cluster, fed by watches and by the answers to our own writes."""

import logging
import threading
from collections import defaultdict

from tpuctl.clock import Deadline
from tpuctl.errors import TpuctlError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest
from tpuctl.sandbox.cluster.objects import Obj, holds, is_deleting, name_of, namespace_of, owners_of, uid_of

log = logging.getLogger(__name__)

_BUILT_IN = (
    *(resources.CRD, resources.NAMESPACE, resources.NODE, resources.POD, resources.JOB),
    *(resources.DEPLOYMENT, resources.CONFIG_MAP, resources.SECRET, resources.SERVICE),
    *(resources.SERVICE_ACCOUNT, resources.PRIORITY_CLASS, resources.API_SERVICE),
    *(resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS),
)
_CUSTOM = (
    *(resources.SLICE, resources.JOBSET, resources.LWS, resources.RAY_CLUSTER, resources.RAY_JOB),
    *(resources.WORKLOAD, resources.WORKLOAD_PRIORITY_CLASS, resources.LOCAL_QUEUE),
    *(resources.CLUSTER_QUEUE, resources.RESOURCE_FLAVOR, resources.TOPOLOGY, resources.ADMISSION_CHECK),
)
_REMEMBERED_DELETIONS = 50_000


class Mirror:
    """Objects are found by kind name, and must be treated as read-only."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.changed = threading.Event()
        self.resources = {resource.kind: resource for resource in (*_BUILT_IN, *_CUSTOM)}
        self._custom = {resource.kind for resource in _CUSTOM}
        self._lock = threading.RLock()
        self._objects: defaultdict[str, dict[tuple[str, str], Obj]] = defaultdict(dict)
        self._children: defaultdict[tuple[str, str], dict[str, Obj]] = defaultdict(dict)
        self._deleted: dict[str, None] = {}
        self._revision = 0
        self._changed_at: dict[str, int] = {}
        self._kinds_read: set[str] = set()
        self._watchers: dict[str, Watcher] = {}

    def follow(self, resource: Resource, *, custom: bool) -> None:
        """Mirrors one more kind; a `custom` one only while its CRD is installed."""
        self.resources[resource.kind] = resource
        if custom:
            self._custom.add(resource.kind)

    def sync_watches(self) -> None:
        for kind, resource in self.resources.items():
            crd = self.get(resources.CRD.kind, resource.qualified)
            served = kind not in self._custom or holds(crd or {}, "Established")
            if served and kind not in self._watchers:
                self._watchers[kind] = watcher = Watcher(self.kube)
                threading.Thread(target=self._feed, args=(resource, watcher), daemon=True).start()
            elif not served and kind in self._watchers:
                self._watchers.pop(kind).close()
                for obj in self.all(kind):
                    self._forget(obj)

    def close(self) -> None:
        while self._watchers:
            self._watchers.popitem()[1].close()

    def all(self, kind: str) -> list[Obj]:
        with self._lock:
            self._kinds_read.add(kind)
            return list(self._objects[kind].values())

    def live(self, kind: str) -> list[Obj]:
        return [obj for obj in self.all(kind) if not is_deleting(obj)]

    def namespaced(self) -> list[Obj]:
        return [obj for kind, each in self.resources.items() if each.namespaced for obj in self.all(kind)]

    def get(self, kind: str, name: str, namespace: str = "") -> Obj | None:
        with self._lock:
            self._kinds_read.add(kind)
            return self._objects[kind].get((namespace, name))

    def owned(self, kind: str, owner: Obj) -> list[Obj]:
        with self._lock:
            self._kinds_read.add(kind)
            return list(self._children.get((kind, uid_of(owner)), {}).values())

    def is_gone(self, reference: Obj, namespace: str) -> bool:
        """Asks the server when in doubt, since a child can be seen before its owner."""
        if reference["uid"] in self._deleted:
            return True
        if not (resource := self.resources.get(reference["kind"])):
            return False
        place = (reference["name"], namespace if resource.namespaced else "")
        if (known := self.get(resource.kind, *place)) and uid_of(known) == reference["uid"]:
            return False
        found = self.kube.find(resource, *place, into=Manifest)
        return found is None or uid_of(found) != reference["uid"]

    def version(self, kind: str) -> int:
        """A number that grows whenever an object of this kind changes."""
        with self._lock:
            self._kinds_read.add(kind)
            return self._changed_at.get(kind, 0)

    def changed_since(self, revision: int, kinds: set[str]) -> bool:
        return any(self._changed_at.get(kind, 0) > revision for kind in kinds)

    def _feed(self, resource: Resource, watcher: Watcher) -> None:
        try:
            watcher.follow(resource, into=Manifest)
            for events in watcher.changes(Deadline()):
                for _, before, after in events:
                    obj = {**(after or before), "apiVersion": resource.api_version, "kind": resource.kind}
                    (self._remember if after else self._forget)(obj)
        except TpuctlError as error:
            log.warning("Watching %s again after: %s", resource.qualified, error.message)
            threading.Event().wait(0.5)
            if self._watchers.get(resource.kind) is watcher:
                del self._watchers[resource.kind]
                self._touch(resources.CRD.kind)  # which makes `sync_watches` run

    def _remember(self, obj: Obj) -> Obj:
        obj["metadata"].pop("managedFields", None)
        key = (namespace_of(obj), name_of(obj))
        with self._lock:
            known = self._objects[obj["kind"]].get(key)
            if uid_of(obj) not in self._deleted and (not known or _version(known) < _version(obj)):
                self._objects[obj["kind"]][key] = obj
                self._relink(known, obj)
                self._touch(obj["kind"])
        return obj

    def _forget(self, obj: Obj) -> None:
        key = (namespace_of(obj), name_of(obj))
        with self._lock:
            self._deleted[uid_of(obj)] = None
            if len(self._deleted) > _REMEMBERED_DELETIONS:
                del self._deleted[next(iter(self._deleted))]
            if (known := self._objects[obj["kind"]].get(key)) and uid_of(known) == uid_of(obj):
                del self._objects[obj["kind"]][key]
                self._relink(known, None)
                self._touch(obj["kind"])

    def _relink(self, before: Obj | None, after: Obj | None) -> None:
        if before:
            for key in _family_keys(before):
                del self._children[key][uid_of(before)]
                if not self._children[key]:
                    del self._children[key]
        if after:
            for key in _family_keys(after):
                self._children[key][uid_of(after)] = after

    def _touch(self, kind: str) -> None:
        with self._lock:
            self._revision += 1
            self._changed_at[kind] = self._revision
        self.changed.set()


def _family_keys(obj: Obj) -> set[tuple[str, str]]:
    return {(obj["kind"], owner["uid"]) for owner in owners_of(obj) if "uid" in owner}


def _version(obj: Obj) -> int:
    return int(obj["metadata"]["resourceVersion"])
