"""Submitting manifests: check that each job can start, then create it."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from tpuctl.concurrency import start
from tpuctl.errors import ApiMissing
from tpuctl.jobs.submission import preflight
from tpuctl.jobs.submission.create import create_all
from tpuctl.jobs.submission.facts import read_facts, read_more_nodes
from tpuctl.jobs.submission.references import check_references
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Change, Finding, Reporter, listed
from tpuctl.session import Session
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import JOB_KINDS, priority_of, slice_groups, topologies_of


@dataclass(frozen=True)
class Submission:
    manifests: list[Manifest]
    """At least one job, and its companions. They are completed in place."""
    token: str
    """Tells this submission's objects from others of the same name."""
    queueless: list[Manifest]
    """Jobs whose queue label is only a default, to be replaced by the queue that the namespace has."""
    from_file: bool = False
    skip_checks: bool = False


class Submitted(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    kind: str
    uid: str
    cluster: str
    queue: str | None
    priority: str | None
    topology: str | None
    replicas: int
    warnings: list[str]
    state: str | None = None
    """Known only after `--wait`."""


class Outcome(NamedTuple):
    report: Submitted
    stored: Manifest


def submit(session: Session, submission: Submission) -> list[Outcome]:
    kube, reporter = session.kube, session.reporter
    jobs = [item for item in submission.manifests if item["kind"] in JOB_KINDS]
    companions = [item for item in submission.manifests if item["kind"] not in JOB_KINDS]
    companions.sort(key=lambda item: item["kind"] != "Namespace")
    for manifest in submission.manifests:
        _complete(manifest, session, submission.token)
    namespaces = list(dict.fromkeys(job["metadata"]["namespace"] for job in jobs))
    reporter.info(f"Submitting to cluster {kube.target}, namespace {listed(namespaces)}.")

    # A file's Secrets and claims are often applied after it, whereas a name in an option is a typo.
    references = [
        start(check_references, kube, job, companions, "warning" if submission.from_file else "error")
        for job in jobs
    ]
    facts = {namespace: read_facts(kube, namespace, jobs) for namespace in namespaces}
    # Queues that arrive with the job cannot be judged before they exist.
    lenient = submission.skip_checks or any(
        item["apiVersion"].startswith(labels.KUEUE) for item in companions
    )
    warnings = []
    for job, missing in zip(jobs, references, strict=True):
        namespace = job["metadata"]["namespace"]
        known = facts[namespace]
        if any(job is other for other in submission.queueless):
            job["metadata"]["labels"][labels.QUEUE_NAME] = preflight.choose_queue(known)
        while not preflight.is_settled(job, known, findings := list(preflight.check(job, known))):
            known = facts[namespace] = read_more_nodes(kube, known)
        warnings.append(_judge(job, [*findings, *missing.result()], lenient, reporter))
        if avoided := preflight.avoid_hand_made_slices(job, known):
            reporter.info(f"Keeping clear of the hand-made Slices {listed(avoided)}.")
    if unknown := facts[namespaces[0]].unknown:
        reporter.info(f"Not allowed to read {listed(unknown, 6)}, so those checks were skipped.")

    try:
        made, stored = create_all(kube, companions, jobs)
    except ApiMissing as error:
        if resources.RAY_JOB.api_version in error.message:
            error.fix = "Have the KubeRay operator installed; `tpuctl setup` does not install it."
        raise
    for companion in made:
        reporter.changed(Change(companion["kind"], companion["metadata"]["name"], "created"))
    return [
        Outcome(_report(job, kube.target, notes), job) for job, notes in zip(stored, warnings, strict=True)
    ]


def _complete(manifest: Manifest, session: Session, token: str) -> None:
    metadata = manifest["metadata"]
    if session.kube.resource_of(manifest).namespaced:
        metadata["namespace"] = metadata.get("namespace") or session.namespace
    if "name" not in metadata:
        # Named here, since the server would give each repeat of a request a new name.
        metadata["name"] = metadata.pop("generateName") + token[:5]
    metadata["annotations"] = metadata.get("annotations", {}) | {labels.SUBMISSION: token}
    metadata["labels"] = metadata.get("labels", {}) | labels.MANAGED_LABELS


def _judge(job: Manifest, findings: list[Finding], lenient: bool, reporter: Reporter) -> list[str]:
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors and not lenient:
        raise preflight.refusal(job["metadata"]["name"], errors)
    for finding in findings:
        reporter.warn(f"{finding.message} {finding.fix}")
    return [finding.message for finding in findings]


def _report(job: Manifest, cluster: str, warnings: list[str]) -> Submitted:
    metadata, groups = job["metadata"], slice_groups(job)
    return Submitted(
        name=metadata["name"],
        namespace=metadata["namespace"],
        kind=job["kind"],
        uid=metadata["uid"],
        cluster=cluster,
        queue=dig(metadata, "labels", labels.QUEUE_NAME),
        priority=priority_of(job),
        topology=topologies_of(job),
        replicas=sum(group.replicas for group in groups),
        warnings=warnings,
    )
