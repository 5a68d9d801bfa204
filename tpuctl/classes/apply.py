"""Creating and changing classes."""

from collections.abc import Iterator
from functools import partial

from tpuctl.classes import spec as specs
from tpuctl.classes import versions
from tpuctl.classes.effects import cluster_default_findings, node_findings
from tpuctl.classes.gke import optional_cluster, plan_policies
from tpuctl.classes.inventory import read_nodes
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.records import read_classes
from tpuctl.concurrency import start
from tpuctl.diffs import manifest_diff
from tpuctl.errors import AlreadyExists, Conflict
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Change, Finding, listed
from tpuctl.session import Session
from tpuctl.tpu import labels


def plan_classes(session: Session, manifests: list[Manifest], *, force: bool) -> Plan:
    """Policies first, since GKE judges a class as soon as it sees it."""
    rules = [rule for manifest in manifests for rule in specs.rules_of(manifest["spec"])]
    plan = plan_policies(session, rules)
    kube = session.kube
    version = start(versions.read_version, kube)
    read_classes(kube)  # says so if the cluster has none
    plan.findings += _slicing_pools(kube, {pool for rule in rules for pool in rule.get("nodepools", ())})
    for manifest in manifests:
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        step = class_step(kube, manifest, force=force)
        plan.steps.append(step)
        if step.run:
            plan.findings += versions.too_new(versions.features_of(spec), version.result(), "warning")
            plan.findings += node_findings(kube, name, spec)
            cluster = optional_cluster(session) if name == specs.CLUSTER_DEFAULT else None
            if cluster and cluster.default_compute_class_enabled:
                plan.findings += cluster_default_findings(kube, cluster, spec)
    return plan


def needs_consent(plan: Plan) -> bool:
    """A new class touches nothing until a pod chooses it. A changed one does, and so may `default`."""
    return any(
        step.change.action == "configured" or step.change.name == specs.CLUSTER_DEFAULT
        for step in plan.steps
        if step.run
    )


def class_step(kube: Kube, manifest: Manifest, *, force: bool) -> Step:
    """The server judges the manifest in a dry run, so its defaults never show up as a difference."""
    name = manifest["metadata"]["name"]
    change = partial(Change, COMPUTE_CLASS.kind, name)
    live = kube.find(COMPUTE_CLASS, name, into=Manifest)
    if live is None:
        judged = kube.create(manifest, dry_run=True)
        return Step(
            change("created"), partial(_create, kube, judged, manifest), tuple(manifest_diff(None, judged))
        )
    wanted = _over(live, manifest)
    diff = manifest_diff(live, kube.replace(wanted, dry_run=True))
    if not diff:
        return Step(change("unchanged"))
    if name in specs.BUILT_IN:
        raise Conflict(f"ComputeClass {name} is built into GKE.", fix="Give your class another name.")
    if not force and dig(live, "metadata", "labels", labels.MANAGED) != "true":
        fix = "Change it where it is managed, or pass --force."
        raise Conflict(f"ComputeClass {name} was not made by tpuctl.", fix=fix, detail="\n".join(diff))
    return Step(change("configured"), partial(_replace, kube, live, wanted), tuple(diff))


def _over(live: Manifest, manifest: Manifest) -> Manifest:
    """The live object with the new spec. Others' labels stay, and another's class does not become ours."""
    metadata = dict(live["metadata"])
    for field in ("labels", "annotations"):
        given = {
            key: value for key, value in manifest["metadata"].get(field, {}).items() if key != labels.MANAGED
        }
        if given:
            metadata[field] = metadata.get(field, {}) | given
    return live | {"metadata": metadata, "spec": manifest["spec"]}


def _create(kube: Kube, judged: Manifest, manifest: Manifest) -> None:
    try:
        kube.create(manifest)
    except AlreadyExists as error:
        # A retried request meets its own object.
        if manifest_diff(kube.get(COMPUTE_CLASS, manifest["metadata"]["name"], into=Manifest), judged):
            raise Conflict(error.message, fix="Run the command again to see the difference.") from error


def _replace(kube: Kube, seen: Manifest, wanted: Manifest) -> None:
    """GKE rewrites the status every minute; only a change to what the diff showed is a conflict."""
    name = seen["metadata"]["name"]
    live = kube.get(COMPUTE_CLASS, name, into=Manifest)
    if manifest_diff(seen, live):
        raise Conflict(f"ComputeClass {name} changed meanwhile.", fix="Run the command again.")
    kube.replace(_over(live, wanted))


def _slicing_pools(kube: Kube, pools: set[str]) -> Iterator[Finding]:
    nodes = read_nodes(kube, f"{labels.TOPOLOGY_MODE}={labels.PROVISION_ONLY}") if pools else None
    if slicing := sorted(pools & {node.metadata.labels.get(labels.NODE_POOL, "") for node in nodes or ()}):
        message = f"A class cannot scale a slicing pool, which runs only Slices: {listed(slicing)}."
        yield Finding("warning", "class-slicing-pool", message, "Use a tpu rule, which makes static slices.")
