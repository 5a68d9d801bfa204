"""What `submit` refuses or warns of before it creates anything."""

from collections.abc import Iterator

from tpuctl.cluster.occupancy import Occupancy
from tpuctl.cluster.slices import Slice
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.jobs.diagnosis.admission import blockers, requests_of
from tpuctl.jobs.diagnosis.reasons import Reason
from tpuctl.jobs.diagnosis.shortage import requests_by_flavor, shortage
from tpuctl.jobs.submission.facts import Facts
from tpuctl.jobs.submission.request import DEFAULT_QUEUE
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, place, survey
from tpuctl.tpu.fleet import Fleet
from tpuctl.tpu.scheduling import REQUIRED_TERMS
from tpuctl.tpu.topology import CUBE
from tpuctl.tpu.workloads import pinned_slices, pod_groups, priority_of, slice_groups


def choose_queue(facts: Facts) -> str:
    """The namespace's lone slicing queue, or the one that setup makes."""
    queues = facts.queues
    every = sorted(queue.name for queue in queues.local_queues or ())
    slicing = [
        name for name in every if not (queue := queues.behind(name)) or queues.is_slicing(queue) is not False
    ]
    candidates = slicing or every
    if not candidates or DEFAULT_QUEUE in candidates:
        return DEFAULT_QUEUE
    if len(candidates) > 1:
        message = f"Namespace {facts.namespace} has several queues: {listed(candidates)}."
        raise UsageError(message, fix="Choose one with --queue, or set `queue` in tpuctl.yaml.")
    return candidates[0]


def is_settled(job: Manifest, facts: Facts, findings: list[Finding]) -> bool:
    """Whether the nodes that are still unread could not change what `check` found.

    Room among some nodes is room in the fleet. That there is none now takes every spare node to show, and
    that there never will be takes all.
    """
    if facts.extent == "whole" or not facts.occupancy:
        return True
    if not facts.occupancy.fleet.block_sizes() or _hand_made(facts):
        return False
    causes = {finding.rule for finding in findings}
    if causes & {"never-fits", "taint"}:
        return False
    if "no-capacity" not in causes or not (queue := facts.queues.behind(_queue_of(job))):
        return True
    return facts.extent == "spare" and all(
        _shows_what_is_missing(facts.occupancy, request)
        for requests in requests_by_flavor(job, facts.queues, queue, whole=True)
        for request in requests
    )


def _shows_what_is_missing(occupancy: Occupancy, request: Request) -> bool:
    """The warning names the fewest busy cubes that would make room, so each block must show enough."""
    return all(
        len(block.busy) >= -len(block.free) % request.needed_per_block
        for block in survey(occupancy.fleet, request, occupancy.holders)
    )


def check(job: Manifest, facts: Facts) -> Iterator[Finding]:
    """An error for what can never start, and a warning for what will have to wait."""
    fleet = facts.occupancy.fleet if facts.occupancy and not facts.filling else None
    # A namespace that does not exist has no labels to judge by; the server will say so.
    own = facts.namespace_object
    marks = own.metadata.labels if own and own.name else None
    reasons = blockers(job, facts.namespace, facts.queues, fleet, marks)
    if not any(reason.permanent or reason.cause == "taint" for reason in reasons):
        reasons += filter(None, [_competition(job, facts)])
    for reason in reasons:
        yield Finding("error" if reason.permanent else "warning", reason.cause, reason.summary, reason.fix)
    if own and slice_groups(job) and (stranded := own.stranding):
        yield stranded
    if facts.slices is not None and (missing := pinned_slices(job) - {item.name for item in facts.slices}):
        message = f"The job selects the hand-made Slice {listed(sorted(missing))}, which does not exist."
        yield Finding(
            "warning", "slice-failed", message, "Its pods wait until `tpuctl slices create` makes it."
        )


def _competition(job: Manifest, facts: Facts) -> Reason | None:
    """What `jobs why` would say of cubes and quota."""
    occupancy, queue = facts.occupancy, facts.queues.behind(_queue_of(job))
    if not (occupancy and queue and slice_groups(job)):
        return None
    reason = shortage(job, occupancy, facts.queues, queue)
    if not reason:
        return None
    if reason.cause not in ("no-capacity", "quota"):
        return reason._replace(fix=f"The job will wait in the queue. {reason.fix}")
    unless = ", unless its priority lets it preempt" if priority_of(job) else ""
    return reason._replace(fix=f"The job will wait in the queue{unless}.")


def refusal(name: str, errors: list[Finding]) -> TpuctlError:
    headline, anyway = (
        f"{name} could never start, so it was not submitted.",
        "To queue it all the same, pass --skip-checks.",
    )
    if len(errors) == 1:
        return TpuctlError(f"{headline} {errors[0].message}", fix=f"{errors[0].fix} {anyway}")
    detail = "\n".join(f"- {finding.message} {finding.fix}" for finding in errors)
    return TpuctlError(headline, fix=anyway, detail=detail)


def avoid_hand_made_slices(job: Manifest, facts: Facts) -> list[str]:
    """Keep the job's pods off Slices that Kueue cannot see, and return their names."""
    held = _hand_made(facts)
    if not held or not _queue_of(job):
        return []
    names = sorted(item.name for item in held)
    for group in pod_groups(job):
        if group.topology:
            # Exclusion by name lapses by itself once the Slice is deleted.
            exclusions = [{"key": labels.ACTIVE_SLICE, "operator": "NotIn", "values": names}]
            if facts.occupancy:
                exclusions += _unlabelled_exclusions(job, held, facts.occupancy.fleet)
            _require(group.spec, exclusions)
    return names


def _hand_made(facts: Facts) -> list[Slice]:
    return [item for item in facts.slices or () if not item.made_by_kueue]


def _unlabelled_exclusions(job: Manifest, held: list[Slice], fleet: Fleet) -> list[Manifest]:
    """A Slice labels its nodes only once active; until then they can be named only by cube.

    That lasts as long as the job, so it is left out where the job could not run without those cubes.
    """
    key = labels.partition_id(CUBE)
    hosts = (host for item in held for host in item.hosts(fleet))
    cubes = {host.labels.get(key) for host in hosts if labels.ACTIVE_SLICE not in host.labels} - {None}
    lost = {name for name, host in fleet.hosts.items() if host.labels.get(key) in cubes}
    if lost and all(place(fleet, request, lost) for request in requests_of(job)):
        return [{"key": key, "operator": "NotIn", "values": sorted(map(str, cubes))}]
    return []


def _require(pod_spec: Manifest, expressions: list[Manifest]) -> None:
    """Terms are alternatives, so each of them needs the expressions."""
    for key in REQUIRED_TERMS[:-1]:
        pod_spec = pod_spec.setdefault(key, {})
    terms = pod_spec[REQUIRED_TERMS[-1]] = pod_spec.get(REQUIRED_TERMS[-1]) or [{}]
    for term in terms:
        term["matchExpressions"] = [*term.get("matchExpressions", ()), *expressions]


def _queue_of(job: Manifest) -> str:
    return str(dig(job, "metadata", "labels", labels.QUEUE_NAME, default=""))
