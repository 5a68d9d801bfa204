"""Deleting classes that nothing depends on."""

from functools import partial

from tpuctl.classes import spec as specs
from tpuctl.classes.gke import optional_cluster
from tpuctl.classes.inventory import Inventory, read_inventory
from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.records import ComputeClass, require_class
from tpuctl.errors import Forbidden, TpuctlError
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import COMPUTE_CLASS
from tpuctl.reports import Change, counted, listed
from tpuctl.session import Session


def plan_deletion(session: Session, names: list[str], *, force: bool) -> Plan:
    """Raises unless every one of them is safe to delete."""
    inventory = read_inventory(session.kube)
    doomed = [require_class(inventory.classes, name, session.kube) for name in dict.fromkeys(names)]
    for item in doomed:
        require_unused(inventory, item, force=force)
        if item.name == specs.CLUSTER_DEFAULT:
            cluster = optional_cluster(session)
            if not cluster or cluster.default_compute_class_enabled:
                state = "is" if cluster else "may be"
                fix = "Run `tpuctl classes default --cluster-wide --unset`, with Google credentials."
                raise TpuctlError(f"ComputeClass {item.name} {state} the cluster's default.", fix=fix)
    return Plan([deletion_step(session.kube, item) for item in doomed])


def require_unused(inventory: Inventory, item: ComputeClass, *, force: bool) -> None:
    view, subject = inventory.view(item), f"ComputeClass {item.name}"
    if item.built_in:
        raise TpuctlError(f"{subject} is built into GKE.", fix="Leave it: an unused class costs nothing.")
    if view.namespaces is None or view.workloads is None or view.nodes is None:
        fix = "Deleting needs the right to list nodes, namespaces, pods and workloads in all namespaces."
        raise Forbidden(f"Cannot tell whether {subject} is in use.", fix=fix)
    users = [f"namespace {name}" for name in view.namespaces]
    users += [f"{user.kind} {user.namespace}/{user.name}" for user in view.workloads]
    if users:
        fix = "Move the workloads to another class; `tpuctl classes default --unset -n NS` frees a namespace."
        raise TpuctlError(f"{subject} is in use by {listed(users)}.", fix=fix)
    if view.nodes and not force:
        fix = "Wait until the autoscaler has removed them, or pass --force."
        raise TpuctlError(f"{subject} still has {counted(view.nodes, 'node')}.", fix=fix)
    if not item.managed and not force:
        raise TpuctlError(f"{subject} was not made by tpuctl.", fix="Pass --force to delete it anyway.")


def deletion_step(kube: Kube, item: ComputeClass) -> Step:
    delete = partial(kube.delete, COMPUTE_CLASS, item.name, uid=item.metadata.uid)
    return Step(Change(COMPUTE_CLASS.kind, item.name, "deleted"), delete)
