"""Create, update and delete, with the rules a real server applies to each."""

from collections.abc import Callable

from tpuctl.sandbox.apiserver import kinds, lifecycle, ownership, status
from tpuctl.sandbox.apiserver.admission import Admission
from tpuctl.sandbox.apiserver.kinds import Kind, Object
from tpuctl.sandbox.apiserver.lifecycle import timestamp, with_metadata
from tpuctl.sandbox.apiserver.ownership import Writer
from tpuctl.sandbox.apiserver.store import Store

_MODIFIED = "the object has been modified; please apply your changes to the latest version and try again"
_PROPAGATION_FINALIZERS = {"Foreground": ["foregroundDeletion"], "Orphan": ["orphan"]}
_DEFAULT_GRACE_SECONDS = 30


class Registry:
    def __init__(self, store: Store, admission: Admission) -> None:
        self._store = store
        self._admission = admission

    async def create(self, kind: Kind, namespace: str, obj: Object, writer: Writer) -> Object:
        obj = _addressed(kind, namespace, obj)
        if obj["metadata"].get("resourceVersion"):
            message = "resourceVersion should not be set on objects to be created"
            raise status.StatusError(500, message)
        if kind.namespaced and _terminating(self._store.get(kinds.NAMESPACE, "", namespace)):
            message = f"unable to create new content in namespace {namespace}"
            raise status.StatusError(403, f"{message} because it is being terminated")
        obj = lifecycle.created(kind, await self._admission.admit(kind, obj, None, writer))
        if self._store.find(kind, namespace, obj["metadata"]["name"]):
            raise status.already_exists(kind, obj["metadata"]["name"])
        obj = ownership.record({}, obj, writer)
        return obj if writer.dry_run else self._store.put(kind, obj)

    async def update(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        edit: Callable[[Object], Object],
        writer: Writer,
    ) -> Object:
        while True:
            stored = self._store.get(kind, namespace, name)
            before: Object = stored | {"apiVersion": kind.api_version}
            proposed = _addressed(kind, namespace, edit(before))
            _check_identity(kind, before["metadata"], proposed["metadata"])
            proposed = await self._admission.admit(kind, proposed, before, writer)
            if self._store.find(kind, namespace, name) is stored:  # unchanged while webhooks ran
                break
        after = lifecycle.updated(kind, before, proposed, writer.subresource)
        after = ownership.record(before, after, writer)
        return after if writer.dry_run or after == before else self._settle(kind, after)

    def delete(self, kind: Kind, obj: Object, options: Object) -> Object:
        """Returns the object if it lingers, and a Status if it is gone."""
        metadata = obj["metadata"]
        _check_preconditions(kind, metadata, options.get("preconditions") or {})
        marked = _marked_for_deletion(kind, obj, options)
        if options.get("dryRun"):
            return marked
        for content_kind, content in self._contents(kind, obj):
            self.delete(content_kind, content, {})
        address = (kind, metadata.get("namespace", ""), metadata["name"])
        if marked != obj and self._store.find(*address):
            self._settle(kind, marked)
        details = status.details(kind, metadata["name"]) | {"uid": metadata["uid"]}
        gone = {"kind": "Status", "apiVersion": "v1", "status": "Success", "details": details}
        return self._store.find(*address) or gone

    def _settle(self, kind: Kind, obj: Object) -> Object:
        """Store `obj`, or remove it if nothing holds up its deletion any longer."""
        if not self._removable(kind, obj):
            return self._store.put(kind, obj)
        removed = self._store.put(kind, obj, deleted=True)
        holders = {kinds.NAMESPACE: obj["metadata"].get("namespace", ""), kinds.CRD: kind.resource}
        for holder_kind, name in holders.items():
            holder = self._store.find(holder_kind, "", name)
            if holder and self._removable(holder_kind, holder):
                self._store.put(holder_kind, holder, deleted=True)
        return removed

    def _removable(self, kind: Kind, obj: Object) -> bool:
        metadata = obj["metadata"]
        held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        return _terminating(obj) and not held and not self._contents(kind, obj)

    def _contents(self, kind: Kind, holder: Object) -> list[tuple[Kind, Object]]:
        if kind is not kinds.CRD and kind is not kinds.NAMESPACE:
            return []
        name = holder["metadata"]["name"]
        return [
            (each, obj)
            for resource, each in {k.resource: k for k in self._store.kinds.values()}.items()
            for obj in self._store.objects(each)
            if name == (resource if kind is kinds.CRD else obj["metadata"].get("namespace"))
        ]


def _terminating(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _addressed(kind: Kind, namespace: str, obj: Object) -> Object:
    obj = with_metadata(obj)
    if kind.namespaced and obj["metadata"].get("namespace", namespace) != namespace:
        message = "the namespace of the provided object does not match the namespace sent"
        raise status.StatusError(400, f"{message} on the request")
    typed = obj | {"apiVersion": kind.api_version, "kind": kind.name}
    return with_metadata(typed, namespace=namespace)


def _check_identity(kind: Kind, stored: Object, proposed: Object) -> None:
    if proposed.get("resourceVersion", stored["resourceVersion"]) != stored["resourceVersion"]:
        raise status.conflict(kind, stored["name"], _MODIFIED)
    _check_preconditions(kind, stored, {"uid": proposed.get("uid")})


def _check_preconditions(kind: Kind, metadata: Object, preconditions: Object) -> None:
    for field, title in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        wanted, actual = preconditions.get(field), metadata[field]
        if wanted and wanted != actual:
            why = f"{title} in precondition: {wanted}, {title} in object meta: {actual}"
            raise status.conflict(kind, metadata["name"], f"Precondition failed: {why}")


def _marked_for_deletion(kind: Kind, obj: Object, options: Object) -> Object:
    metadata = obj["metadata"]
    grace = _grace_seconds(obj, options) if kind is kinds.POD else 0
    if _terminating(obj):
        shortest = min(grace, metadata.get("deletionGracePeriodSeconds", 0))
        return with_metadata(obj, deletionGracePeriodSeconds=shortest)
    if kind is kinds.NAMESPACE:
        obj = obj | {"status": {"phase": "Terminating"}}
    propagation = _PROPAGATION_FINALIZERS.get(options.get("propagationPolicy", ""), [])
    return with_metadata(
        obj,
        deletionTimestamp=timestamp(grace),
        deletionGracePeriodSeconds=grace,
        finalizers=metadata.get("finalizers", []) + propagation,
    )


def _grace_seconds(pod: Object, options: Object) -> int:
    """Only a pod that a kubelet is still running gets time to stop."""
    spec = pod["spec"]
    if not spec.get("nodeName") or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return 0
    default = spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    return int(options.get("gracePeriodSeconds", default))
