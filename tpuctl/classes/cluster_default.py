"""The cluster's default: GKE's switch and the class named `default`, changed together."""

from collections.abc import Iterator

from tpuctl.classes import spec as specs
from tpuctl.classes.apply import class_step
from tpuctl.classes.deletion import deletion_step, require_unused
from tpuctl.classes.drafts import as_ours
from tpuctl.classes.effects import cluster_default_findings, node_findings, unhealthy
from tpuctl.classes.gke import switch_step
from tpuctl.classes.inventory import read_inventory
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.records import read_classes, require_class
from tpuctl.classes.schema import SCALE_UP_ANYWAY
from tpuctl.diffs import manifest_diff
from tpuctl.errors import TpuctlError
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.manifests import Manifest
from tpuctl.reports import Change, Finding
from tpuctl.session import Session

_DEFAULT = specs.CLUSTER_DEFAULT


def plan_cluster_default(session: Session, name: str, *, force: bool) -> Plan:
    """GKE knows only the name `default`, so any other class is copied to it. The switch goes last."""
    cluster, kube = session.connect_gke(), session.kube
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
            *cluster_default_findings(kube, cluster, spec),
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
            plan.steps.append(deletion_step(kube, item)._replace(diff=tuple(diff)))
    return plan
