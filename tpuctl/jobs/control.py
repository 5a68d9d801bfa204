"""Suspending, resuming and deleting jobs. Every write names the UID that was read."""

from collections.abc import Sequence

from tpuctl.cluster.jobs import Job, JobObject, find_job
from tpuctl.cluster.pods import Pod
from tpuctl.cluster.slices import Slice
from tpuctl.cluster.workloads import Workload
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Conflict, Forbidden, NotFound, TimedOut, TpuctlError
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
from tpuctl.kube.resources import Resource
from tpuctl.kube.watch import Watcher
from tpuctl.reports import Change, counted
from tpuctl.session import Session
from tpuctl.tpu import labels

_DELETION_SECONDS = 900


def set_active(kube: Kube, job: Job, active: bool) -> Change:
    """Through the Workload where there is one: Kueue would undo a change to the job's own `suspend`."""
    if job.finished:
        raise TpuctlError(f"{job.name} has {job.state} already.", fix="To run it again, submit it anew.")
    if not job.queue and not job.workloads:
        if job.resource == resources.LWS:
            raise TpuctlError(
                "A LeaderWorkerSet outside Kueue cannot be suspended.", fix="Scale or delete it."
            )
        stale = [job.object] if bool(job.object.spec.get("suspend")) == active else []
        _patch(kube, job.resource, stale, {"suspend": not active})
        changed = bool(stale)
    elif not job.workloads_known:
        raise Forbidden(f"Not allowed to list Workloads in {job.namespace}.", fix="See docs/permissions.md.")
    elif not job.live_workloads:
        raise TpuctlError(f"{job.name} has no Workload to act on.", fix=f"`{job.command('why')}` says why.")
    else:
        workloads = [item for item in job.live_workloads if item.spec.active != active]
        _patch(kube, resources.WORKLOAD, workloads, {"active": active})
        changed = bool(workloads)
    detail = (
        ("resumed" if active else "suspended")
        if changed
        else "not suspended"
        if active
        else "suspended already"
    )
    return Change(job.kind, job.name, "configured" if changed else "unchanged", detail, job.namespace)


def _patch(kube: Kube, resource: Resource, items: Sequence[Object], spec: dict[str, bool]) -> None:
    def patch(item: Object) -> None:
        kube.patch(
            resource, item.name, item.namespace, {"metadata": {"uid": item.metadata.uid}, "spec": spec}
        )

    map_concurrently(patch, items)


def find_all(kube: Kube, references: Sequence[str], namespace: str, *, missing_ok: bool) -> list[Job]:
    def find(reference: str) -> Job | None:
        try:
            return find_job(kube, reference, namespace)
        except NotFound:
            if not missing_ok:
                raise
            return None

    return list({job.uid: job for job in map_concurrently(find, references, limit=4) if job}.values())


def deletion_of(job: Job) -> Change:
    notes = [job.state, f"{job.replicas} x {job.topology}" if job.topology else ""]
    notes.append("" if labels.MANAGED in job.object.metadata.labels else "not submitted by tpuctl")
    return Change(job.kind, job.name, "deleted", ", ".join(filter(None, notes)), job.namespace)


def delete_jobs(kube: Kube, jobs: Sequence[Job]) -> list[Change]:
    def delete(job: Job) -> Change:
        try:
            kube.delete(job.resource, job.name, job.namespace, uid=job.uid)
        except Conflict:
            return Change(job.kind, job.name, "skipped", "a new job has taken its name", job.namespace)
        return deletion_of(job)

    return map_concurrently(delete, jobs)


def wait_until_gone(session: Session, jobs: Sequence[Job]) -> None:
    """Until the jobs of one namespace, their Workloads and their pods are gone, and their Slices released."""
    namespace, uids = jobs[0].namespace, {job.uid for job in jobs}
    claims = {(namespace, workload.name) for job in jobs for workload in job.workloads}
    left = ""
    with Watcher(session.kube) as watcher:
        follow = watcher.follow
        kinds = [
            follow(kind, namespace, into=JobObject, fields=f"metadata.name={name}")
            for kind, name in ((job.resource, job.name) for job in jobs)
        ]
        pods = [
            follow(resources.POD, namespace, into=Pod, labels=job.pod_selector, optional=True) for job in jobs
        ]
        workloads = follow(resources.WORKLOAD, namespace, into=Workload, optional=True)
        slices = follow(resources.SLICE, into=Slice, optional=True)
        for _ in watcher.changes(session.deadline.or_default(_DELETION_SECONDS)):
            counts = {
                "job": sum(item.metadata.uid in uids for mirror in kinds for item in mirror.items),
                "Workload": sum(item.job_uid in uids for item in workloads.items),
                "pod": sum(
                    job.owns(pod) for job, mirror in zip(jobs, pods, strict=True) for pod in mirror.items
                ),
                "Slice": sum(
                    bool(claims.intersection(item.claimants[:1])) and not _kept(item) for item in slices.items
                ),
            }
            if not (left := ", ".join(counted(count, noun) for noun, count in counts.items() if count)):
                if not slices.known:
                    session.reporter.info("You may not list Slices, so whether they are released is unknown.")
                return
            session.reporter.spin(f"Waiting for {left} to go")
    raise TimedOut(f"Timed out with {left} left.", fix="The deletion goes on; see `tpuctl slices list`.")


def _kept(item: Slice) -> bool:
    return item.released and not item.metadata.deletion_timestamp
