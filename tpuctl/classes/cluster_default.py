"""The cluster's default: GKE's switch and the class named `default`, changed together."""

from collections.abc import Iterator
from functools import partial

from tpuctl.classes import spec as specs
from tpuctl.classes import versions
from tpuctl.classes.apply import class_step
from tpuctl.classes.consumers import Census, take_census
from tpuctl.classes.defaults import unhealthy, unseen
from tpuctl.classes.drafts import as_ours
from tpuctl.classes.gke import switch_step
from tpuctl.classes.inventory import delete_class, deletion, read_inventory, require_unused
from tpuctl.classes.migration import node_findings
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.records import read_classes, require_class
from tpuctl.classes.schema import SCALE_UP_ANYWAY
from tpuctl.cloud.clusters import GkeCluster
from tpuctl.concurrency import start
from tpuctl.diffs import manifest_diff
from tpuctl.documents import Manifest
from tpuctl.errors import TpuctlError
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.reports import Change, Finding
from tpuctl.session import Session
from tpuctl.tpu import labels

_DEFAULT = specs.CLUSTER_DEFAULT


def plan_cluster_default(session: Session, name: str, *, force: bool) -> Plan:
    """GKE knows only the name `default`, so any other class is copied to it. The switch goes last."""
    cluster, kube = session.connect_gke(), session.kube
    census = start(take_census, kube, None)
    source = require_class(read_classes(kube), name, kube)
    plan, spec = Plan(), source.spec
    if name == _DEFAULT:
        plan.steps.append(Step(Change(COMPUTE_CLASS.kind, name, "unchanged")))
    else:
        spec = spec | {"whenUnsatisfiable": SCALE_UP_ANYWAY}
        plan.steps.append(class_step(kube, as_ours(COMPUTE_CLASS.manifest(_DEFAULT, spec=spec)), force=force))
    plan.steps.append(switch_step(session, cluster, enabled=True))
    if plan.has_work:
        plan.findings += [
            *(_copying(name, spec) if name != _DEFAULT else ()),
            *unhealthy(source),
            *_cluster_findings(cluster, spec),
            *_left_pending(census.result(), spec),
            *node_findings(kube, _DEFAULT, spec),
        ]
    return plan


def _copying(name: str, spec: Manifest) -> Iterator[Finding]:
    message = (
        f"Class {_DEFAULT} is a copy of {name} with {SCALE_UP_ANYWAY}, so that pods which select "
        f"other machines still run. Later changes to {name} do not reach it."
    )
    yield Finding("info", "default-copy", message, "")
    if any("nodepools" in rule for rule in specs.rules_of(spec)):
        message = f"Class {name} names pools, and a pool can belong to one class only."
        fix = f"Write the default itself with `tpuctl classes create {_DEFAULT}`."
        yield Finding("error", "default-copy", message, fix)


def _cluster_findings(cluster: GkeCluster, spec: Manifest) -> Iterator[Finding]:
    yield from versions.too_new({versions.CLUSTER_DEFAULT}, cluster.current_master_version, "error")
    if not specs.auto_creates(spec):
        message = "GKE would create no more pools for pods without a class, whatever auto-provisioning says."
        fix = "Turn on pool auto-creation in the class."
        harmful = cluster.autoscaling.enable_node_autoprovisioning or cluster.autopilot.enabled
        yield Finding("error" if harmful else "warning", "default-no-auto-creation", message, fix)
    if cluster.autopilot.enabled and "autopilot" not in spec:
        message = "Pods without a class will leave Autopilot's container-optimized platform."
        fix = "Those that need it can select the class autopilot, from GKE 1.34.1-gke.1829001."
        yield Finding("warning", "default-autopilot", message, fix)


def _left_pending(census: Census, spec: Manifest) -> Iterator[Finding]:
    """Nothing is written into pods, so no selector is rejected and no slice job stranded."""
    if specs.when_unsatisfiable(spec) == SCALE_UP_ANYWAY:
        return
    yield from unseen(census)
    families = set(map(specs.family_of, specs.rules_of(spec)))
    for consumer in census.consumers:
        wanted = {rules.pinned_value(labels.MACHINE_FAMILY) for rules in consumer.classless}
        if "" not in families and (outside := sorted(family for family in wanted - families if family)):
            message = f"{consumer.key} selects family {', '.join(outside)}, for which GKE would add no node."
            fix = f"Add a rule for it, or set whenUnsatisfiable: {SCALE_UP_ANYWAY}."
            yield Finding("error", "default-leaves-pending", message, fix)


def plan_no_cluster_default(session: Session, *, force: bool) -> Plan:
    """The switch goes first. The class goes too, unless it is someone else's or chosen by name."""
    cluster, kube = session.connect_gke(), session.kube
    plan = Plan([switch_step(session, cluster, enabled=False)])
    inventory = read_inventory(kube)
    if item := inventory.classes.get(_DEFAULT):
        try:
            # Its nodes carry no taint, so they serve on without it.
            require_unused(inventory, item, force=force or item.managed)
        except TpuctlError as error:
            plan.steps.append(Step(Change(COMPUTE_CLASS.kind, _DEFAULT, "skipped", error.message)))
        else:
            diff = manifest_diff(COMPUTE_CLASS.manifest(_DEFAULT, spec=item.spec), None)
            plan.steps.append(Step(deletion(item), partial(delete_class, kube, item), tuple(diff)))
    return plan
