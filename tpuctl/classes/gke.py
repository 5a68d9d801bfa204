"""What classes need from Google's APIs: the default switch, and workload policies."""

import re
from functools import partial

from tpuctl.classes.authoring import policy_name
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.spec import needs_policy
from tpuctl.cloud.clusters import GkeCluster, set_default_compute_class
from tpuctl.cloud.policies import Policy, PolicySpec, create_policy, find_policy
from tpuctl.cloud.records import region_of
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import Denied, NotFound, Rejected, Unreachable, UsageError
from tpuctl.manifests import Manifest
from tpuctl.reports import Change, Finding
from tpuctl.session import Session
from tpuctl.tpu import labels

_UNAVAILABLE = (Denied, NotFound, Rejected, Unreachable, UsageError)


def optional_cluster(session: Session) -> GkeCluster | None:
    """None, meaning unknown, where Google cannot be asked about the cluster in use."""
    try:
        return session.connect_gke() if session.kube and session.is_gke else None
    except _UNAVAILABLE as error:
        session.reporter.debug(f"The GKE switch is unknown: {error.message}")
        return None


def switch_step(session: Session, cluster: GkeCluster, *, enabled: bool) -> Step:
    change = partial(Change, "Cluster", cluster.name)
    if cluster.default_compute_class_enabled == enabled:
        return Step(change("unchanged"))

    def flip() -> None:
        session.reporter.status(f"Updating cluster {cluster.name}; this can take several minutes")
        set_default_compute_class(session.google, session.cluster_ref, enabled)
        session.reporter.status("")

    return Step(change("configured", f"default class {'on' if enabled else 'off'}"), flip)


def plan_policies(session: Session, rules: list[Manifest]) -> Plan:
    """A policy that the user named may go unchecked without Google; one that tpuctl named may not."""
    wanted: dict[str, str] = {}
    for rule in filter(needs_policy, rules):
        name, topology = rule["placement"]["policyName"], rule["tpu"]["topology"]
        if not re.fullmatch(r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?", name):
            raise UsageError(f"{name!r} is not a policy's name.", fix="Use lower-case letters, digits and -.")
        if wanted.setdefault(name, topology) != topology:
            message = f"Policy {name} cannot be both {wanted[name]} and {topology}."
            raise UsageError(message, fix="Give each topology its own policy.")
    if not wanted:
        return Plan()
    try:
        session.connect_gke()
        project, region = session.project, region_of(session.cluster_ref.location)
        found = map_concurrently(partial(find_policy, session.google, project, region), wanted)
    except _UNAVAILABLE as error:
        if any(name == policy_name(topology) for name, topology in wanted.items()):
            raise
        message = f"Could not check that the workload policy {', '.join(wanted)} exists. {error.message}"
        return Plan(findings=[Finding("warning", "class-policy-unchecked", message, error.fix)])
    plan = Plan()
    for (name, topology), policy in zip(wanted.items(), found, strict=True):
        spec = PolicySpec(project, region, name, topology)
        change = Change(
            "WorkloadPolicy", name, "unchanged" if policy else "created", f"{topology} in {region}"
        )
        plan.steps.append(Step(change, None if policy else partial(create_policy, session.google, spec)))
        if policy and not spec.matches(policy):
            plan.findings.append(_unfit(policy, topology))
    return plan


def _unfit(policy: Policy, topology: str) -> Finding:
    fix = "Name another policy: tpuctl creates one that is missing."
    if policy.mode == labels.PROVISION_ONLY:
        message = (
            f"Policy {policy.name} is for dynamic slicing: its nodes run nothing until a Slice links them."
        )
        return Finding("error", "class-slicing-policy", message, fix)
    message = f"Policy {policy.name} is for {policy.topology or 'no topology'}, and the rule for {topology}."
    return Finding("error", "class-policy-topology", message, fix)
