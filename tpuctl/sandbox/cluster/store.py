"""Writing to the cluster. Each answer goes into the mirror, so no controller acts on its own past."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from tpuctl.errors import AlreadyExists, Conflict, NotFound, TpuctlError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.mirror import Mirror, log
from tpuctl.sandbox.cluster.objects import (
    Obj,
    age,
    clone,
    finalizers_of,
    is_deleting,
    merge_patch,
    name_of,
    namespace_of,
    set_finalizer,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.writer import Writer

T = TypeVar("T")

_RETRY_SECONDS = 1.0
_LONGEST_EVENT = 1024


class Store(Mirror):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self._writer = Writer(kube)
        self._due = math.inf
        self._complaints: set[str] = set()

    def begin_turn(self) -> int:
        with self._lock:
            self._kinds_read, self._due = set(), math.inf
            return self._revision

    def end_turn(self) -> tuple[set[str], float]:
        with self._lock:
            return set(self._kinds_read), self._due

    def wake_in(self, seconds: float) -> None:
        """Runs the current controller again by then."""
        with self._lock:
            if seconds > 0:
                self._due = min(self._due, time.monotonic() + seconds)

    def has_passed(self, timestamp: str, seconds: float) -> bool:
        """If not, the current controller is woken when it has."""
        left = seconds - age(timestamp)
        self.wake_in(left)
        return left <= 0

    def attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except (Conflict, NotFound):  # the mirror is about to catch up
            self.wake_in(_RETRY_SECONDS / 4)
        except TpuctlError as error:
            self.wake_in(_RETRY_SECONDS)
            if self._is_news(complaint := f"{error.message} {error.detail}"):
                log.info("Will try again: %s", complaint)
        except Exception as error:  # one malformed object must not stop the others
            if self._is_news(repr(error)):
                log.exception("A sandbox controller skipped an object")

    def _is_news(self, complaint: str) -> bool:
        known = complaint in self._complaints
        self._complaints.add(complaint)
        return not known

    def each(self, items: Iterable[T], step: Callable[[T], object], *, together: bool = False) -> None:
        """A step that fails is tried again later, and the other items go on."""
        steps = [partial(step, item) for item in items]
        if together:
            self._writer.for_all(self.attempt, steps)
        else:
            for one in steps:
                self.attempt(one)

    def create(self, kind: str, obj: Obj) -> Obj:
        resource = self.resources[kind]
        body = {"apiVersion": resource.api_version, "kind": kind, **obj}
        return self._remember(self._writer.send("POST", resource.path(None, namespace_of(obj)), body))

    def create_missing(self, objects: Iterable[Obj]) -> None:
        def create(obj: Obj) -> None:
            with suppress(AlreadyExists):
                self.create(obj["kind"], obj)

        self._writer.for_all(create, objects)

    def create_for(self, owner: Obj, children: list[Obj]) -> None:
        """A refusal becomes an event on the owner, and is tried again later."""
        try:
            self._writer.for_all(lambda child: self.create(child["kind"], child), children)
        except TpuctlError as error:
            self.wake_in(_RETRY_SECONDS)
            if not isinstance(error, AlreadyExists) and self._is_news(uid_of(owner)):
                message = f"Error creating: {error.detail or error.message}"
                self.event(owner, "FailedCreate", message, warning=True)

    @contextmanager
    def edit(self, obj: Obj) -> Iterator[Obj]:
        """Yields a copy, and writes only what the block changed in it, if anything."""
        draft = clone(obj)
        yield draft
        patch = merge_patch(obj, draft)
        status = patch.pop("status", None)
        for part, subresource in (({"status": status} if status else {}, "status"), (patch, "")):
            if part:
                version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
                obj = self.patch(obj, part | {"metadata": part.get("metadata", {}) | version}, subresource)

    def amend(self, obj: Obj, change: Callable[[Obj], None]) -> None:
        """An edit that no later round would repeat, so it is made again if another writer came first."""
        while True:
            with suppress(Conflict):
                with self.edit(obj) as draft:
                    change(draft)
                return
            obj = self._writer.send("GET", self._path(obj))

    def patch(self, obj: Obj, patch: Obj, subresource: str = "") -> Obj:
        answer = self._writer.send("PATCH", self._path(obj, subresource), patch)
        if is_deleting(answer) and not finalizers_of(answer) and obj["kind"] not in ("Pod", "Namespace"):
            self._forget(answer)
        return self._remember(answer)

    def patch_all(self, objects: Iterable[Obj], patch: Obj) -> None:
        self._writer.for_all(lambda obj: self.patch(obj, patch), objects)

    def set_finalizer(self, obj: Obj, finalizer: str, *, present: bool) -> None:
        if present != (finalizer in finalizers_of(obj)):
            with self.edit(obj) as draft:
                set_finalizer(draft, finalizer, present=present)

    def delete(self, *objects: Obj, propagation: str = "Background") -> None:
        """Pods get no grace: nothing runs in them."""
        alive = (obj for obj in objects if not is_deleting(obj))
        self._writer.for_all(partial(self._delete, propagation=propagation), alive)

    def finish_deleting(self, pods: Iterable[Obj]) -> None:
        self.each((p for p in pods if dig(p, "metadata", "deletionGracePeriodSeconds")), self._delete)

    def _delete(self, obj: Obj, propagation: str = "Background") -> None:
        options = {"propagationPolicy": propagation, "gracePeriodSeconds": 0}
        answer: Obj = {}
        with suppress(NotFound):
            answer = self._writer.send(
                "DELETE", self._path(obj), options | {"preconditions": {"uid": uid_of(obj)}}
            )
        if finalizers_of(answer):
            self._remember(answer)
        else:
            self._forget(obj)

    def bind(self, pod: Obj, node: str) -> None:
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name_of(pod)}}
        self._writer.send(
            "POST", self._path(pod, "binding"), binding | {"target": {"kind": "Node", "name": node}}
        )
        self._remember(self._writer.send("GET", self._path(pod)))

    def finalize_namespace(self, namespace: Obj) -> None:
        self._writer.send("PUT", self._path(namespace, "finalize"), namespace | {"spec": {"finalizers": []}})

    def event(self, obj: Obj, reason: str, message: str, *, warning: bool = False) -> None:
        namespace, now = namespace_of(obj) or "default", stamp()
        subject = {key: obj["metadata"].get(key) for key in ("name", "namespace", "uid")}
        event = resources.EVENT.manifest(
            f"{name_of(obj)}.{time.time_ns():x}",
            namespace,
            involvedObject={"apiVersion": obj["apiVersion"], "kind": obj["kind"], **subject},
            type="Warning" if warning else "Normal",
            reason=reason,
            message=message[:_LONGEST_EVENT],
            source={"component": "tpuctl-sandbox"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        with suppress(TpuctlError):  # as when its namespace is being deleted
            self._writer.send("POST", resources.EVENT.path(None, namespace), event)

    def _path(self, obj: Obj, subresource: str = "") -> str:
        return self.resources[obj["kind"]].path(name_of(obj), namespace_of(obj), subresource)
