"""Waiting for Kubernetes objects. Each wait watches, and on timeout says what it last saw."""

from collections.abc import Callable, Collection, Iterable

import msgspec

from tpuctl.cluster.pods import Pod
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import TimedOut, TpuctlError
from tpuctl.kube import resources
from tpuctl.kube.records import Condition, Object, Record, Status
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.steps import key_of
from tpuctl.reports import listed
from tpuctl.session import Session

WAIT_SECONDS = 600
PICK_UP = "Run `tpuctl doctor` to see why, then run this command again to pick up where it stopped."

Lack = Callable[[Manifest], str | None]
"""What an object still lacks, or None once it is ready."""


class _DefinitionStatus(Record, frozen=True):
    conditions: tuple[Condition, ...] | None = None  # null until the server has looked at it


class _Definition(Object, frozen=True):
    """A CustomResourceDefinition without its schema, which can take a megabyte."""

    status: _DefinitionStatus = _DefinitionStatus()

    @property
    def established(self) -> bool:
        return bool(Status(self.status.conditions or ()).holds("Established"))


def status_of(manifest: Manifest) -> Status:
    return msgspec.convert({"conditions": dig(manifest, "status", "conditions", default=())}, Status)


def lacks_rollout(deployment: Manifest) -> str | None:
    wanted = dig(deployment, "spec", "replicas", default=1)
    seen, total, updated, available = (
        dig(deployment, "status", key, default=0)
        for key in ("observedGeneration", "replicas", "updatedReplicas", "availableReplicas")
    )
    if not wanted:
        return "is scaled to zero"
    if seen < dig(deployment, "metadata", "generation", default=0):
        return "has not been picked up by the Deployment controller"
    if updated < wanted or total > updated:
        return f"has {updated} of {max(wanted, total)} pods up to date"
    return f"has {available} of {wanted} pods available" if available < wanted else None


def lacks_certificate(configuration: Manifest) -> str | None:
    hooks = configuration.get("webhooks") or ()
    return None if all(dig(hook, "clientConfig", "caBundle") for hook in hooks) else "has no caBundle"


def lacks_activation(queue: Manifest) -> str | None:
    """A queue that someone stopped is as they want it."""
    active = status_of(queue).condition("Active")
    if active and (active.status == "True" or active.reason == "Stopped"):
        return None
    return f"is not active: {active.message}" if active else "has not been seen by Kueue"


def await_object(session: Session, manifest: Manifest, lack: Lack) -> None:
    kind, namespace, name = key_of(manifest)
    with Watcher(session.kube) as watcher:
        resource = session.kube.resource_of(manifest)
        mirror = watcher.follow(resource, namespace, into=Manifest, fields=f"metadata.name={name}")
        for _ in watcher.changes(session.deadline.or_default(WAIT_SECONDS)):
            live = mirror.get(name, namespace)
            if not (seen := lack(live) if live else "does not exist"):
                return
    raise TimedOut(f"Timed out: {kind} {name} {seen}.", fix=PICK_UP)


def await_definitions(session: Session, names: Iterable[str]) -> None:
    def established(name: str) -> None:
        with Watcher(session.kube) as watcher:
            mirror = watcher.follow(resources.CRD, into=_Definition, fields=f"metadata.name={name}")
            for _ in watcher.changes(session.deadline.or_default(WAIT_SECONDS)):
                if any(item.established for item in mirror.items):
                    return
        seen = "is not established" if mirror.items else "does not exist"
        raise TimedOut(f"Timed out: CustomResourceDefinition {name} {seen}.", fix=PICK_UP)

    map_concurrently(established, names)


def pod_selector(deployment: Manifest) -> str:
    marks = dig(deployment, "spec", "selector", "matchLabels", default={})
    return ",".join(f"{key}={value}" for key, value in marks.items())


def await_rollout(session: Session, deployment: Manifest, may_crash: Callable[[Pod], bool]) -> None:
    """Give up early once a pod crash-loops, unless `may_crash` excuses it."""
    _, namespace, name = key_of(deployment)
    fix = f"See `kubectl -n {namespace} logs deployment/{name}`. {PICK_UP}"
    with Watcher(session.kube) as watcher:
        mirror = watcher.follow(
            resources.DEPLOYMENT, namespace, into=Manifest, fields=f"metadata.name={name}"
        )
        pods = watcher.follow(
            resources.POD, namespace, into=Pod, labels=pod_selector(deployment), optional=True
        )
        for _ in watcher.changes(session.deadline.or_default(WAIT_SECONDS)):
            live = mirror.get(name, namespace)
            if not (seen := lacks_rollout(live) if live else "does not exist"):
                return
            troubled = [pod for pod in pods.items if pod.problem]
            detail = "\n".join(
                f"{pod.name}: {pod.problem.reason}: {pod.problem.message}" for pod in troubled if pod.problem
            )
            crashed = any("CrashLoopBackOff" in str(pod.problem) and not may_crash(pod) for pod in troubled)
            if crashed or not dig(live, "spec", "replicas", default=1):
                raise TpuctlError(f"Deployment {name} does not start: it {seen}.", fix=fix, detail=detail)
    raise TimedOut(f"Timed out: Deployment {name} {seen}.", fix=fix, detail=detail)


def await_gone(
    session: Session, resource: Resource, uids: Collection[str], seconds: float = WAIT_SECONDS
) -> None:
    if not uids:
        return
    with Watcher(session.kube) as watcher:
        mirror = watcher.follow(resource, into=Object)
        for _ in watcher.changes(session.deadline.or_default(seconds)):
            if not (left := [item for item in mirror.items if item.metadata.uid in uids]):
                return
    holds = sorted({finalizer for item in left for finalizer in item.metadata.finalizers})
    message = f"Timed out: {resource.kind} {listed(item.name for item in left)} still there."
    raise TimedOut(message, fix=PICK_UP, detail=f"Held by: {', '.join(holds)}" if holds else "")
