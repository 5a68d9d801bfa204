"""Every prerequisite in one run. What cannot be read is unknown, and never stops the other checks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.cluster.namespaces import Namespace
from tpuctl.cluster.nodes import read_fleet
from tpuctl.cluster.queues import read_queues
from tpuctl.cluster.slices import Slice
from tpuctl.concurrency import Task, map_concurrently, start
from tpuctl.errors import Denied, NotFound, TimedOut, TpuctlError, Unauthenticated, Unreachable, UsageError
from tpuctl.kube import resources
from tpuctl.kube.records import Record
from tpuctl.provision.checks import cluster_checks as inside
from tpuctl.provision.checks import google_checks as outside
from tpuctl.provision.checks.permission_checks import check_google_permissions, check_kubernetes_rights
from tpuctl.provision.checks.room_check import check_room, read_cpu_nodes, sketch_controller
from tpuctl.provision.hardware.pool_memory import recall_reservation
from tpuctl.provision.hardware.pool_state import join_pools, read_pool_nodes
from tpuctl.provision.hardware.reservations import Layout, read_layout
from tpuctl.provision.hardware.static_pools import read_policies, slicing_part
from tpuctl.provision.installation.components import KUEUE, SLICE_CONTROLLER
from tpuctl.provision.installation.inventory import read_controllers
from tpuctl.provision.installation.steps import WEBHOOKS, list_manifests
from tpuctl.provision.teardown.cordons import check_cordons
from tpuctl.reports import Finding
from tpuctl.session import Session
from tpuctl.tpu.topology import HOSTS_PER_CUBE

Checks = dict[str, Callable[[], Iterable[Finding]]]
"""By the rule under which each reports that it could not be made."""


class Diagnosis(NamedTuple):
    findings: list[Finding]
    outage: TpuctlError | None
    """Set if Kubernetes took no request at all, or time ran out: unknowns must not pass for health."""


def diagnose(session: Session) -> Diagnosis:
    gke, findings = None, []
    try:
        gke = session.connect_gke()
    except (Denied, Unreachable, UsageError) as error:
        if isinstance(error, UsageError) and session.is_gke:
            raise
        message = f"The cluster, its pools and its reservation were not checked. {error.message}"
        findings.append(Finding("unknown", "google", message, error.fix))
    layout = start(_read_layout, session) if gke else None
    slicing = _slicing_part(session, gke) if gke else None
    inner = _cluster_checks(session, slicing, layout)
    checks = (_google_checks(session, gke, slicing, layout) if gke and slicing and layout else {}) | inner
    outages: dict[str, TpuctlError] = {}

    def run(rule: str) -> list[Finding]:
        try:
            return list(checks[rule]())
        except TpuctlError as error:
            if isinstance(error, Unauthenticated | Unreachable | TimedOut):
                outages[rule] = error
            message = f"Not checked: {error.message} {error.detail}".strip()
            return [Finding("unknown", rule, message, error.fix)]

    findings += [finding for found in map_concurrently(run, checks, limit=len(checks)) for finding in found]
    if outages.keys() >= inner.keys():
        outage = outages[next(iter(inner))]
        summary = Finding(
            "unknown", "kubernetes", f"Nothing in the cluster was checked. {outage.message}", outage.fix
        )
        return Diagnosis([*(item for item in findings if item.rule not in inner), summary], outage)
    return Diagnosis(
        findings, next((error for error in outages.values() if isinstance(error, TimedOut)), None)
    )


def _slicing_part(session: Session, gke: GkeCluster) -> GkeCluster:
    with suppress(TpuctlError):  # the check of policies reports it
        return slicing_part(session, gke)
    return gke


def _read_layout(session: Session) -> Layout:
    with suppress(Denied, Unreachable):  # then the reservation is looked for, as at the first set-up
        recall_reservation(session)
    return read_layout(session)


def _google_checks(session: Session, gke: GkeCluster, slicing: GkeCluster, layout: Task[Layout]) -> Checks:
    has_pools = any(pool.is_tpu7x for pool in slicing.node_pools)

    def reservation() -> Iterable[Finding]:
        try:
            return outside.check_reservation(layout.result())
        except NotFound as error:
            # Pools on a shared reservation are proof that there is one, in another project.
            return [
                Finding("unknown" if has_pools else "error", "reservation-mode", error.message, error.fix)
            ]

    def addresses() -> Iterator[Finding]:
        for finding in outside.check_pod_range(gke, _free_cubes(layout.result())):
            # A cluster that has its pools may never be meant to take the rest of the reservation.
            yield (
                replace(finding, severity="warning") if has_pools and finding.severity == "error" else finding
            )

    return {
        "cluster-mode": lambda: [*outside.check_cluster(slicing), *outside.check_slice_controller(gke)],
        "reservation-mode": reservation,
        "maintenance": lambda: outside.check_maintenance(layout.result()),
        "policy-mode": lambda: outside.check_policies(read_policies(session, gke.node_pools)),
        "pools": lambda: outside.check_pools(join_pools(slicing.node_pools, read_pool_nodes(session))),
        "pod-addresses": addresses,
        "google-permissions": lambda: check_google_permissions(session),
    }


def _free_cubes(layout: Layout) -> int:
    return sum(not cube.sub_block.hosts_in_use for cube in layout.cubes)


def _cluster_checks(session: Session, gke: GkeCluster | None, layout: Task[Layout] | None) -> Checks:
    kube, namespace = session.kube, session.namespace
    installed, fleet = start(read_controllers, kube), start(read_fleet, kube)
    queues = start(read_queues, kube, namespace)

    def webhooks() -> Iterable[Finding]:
        configurations = [item for resource in WEBHOOKS for item in list_manifests(kube, resource)]
        return inside.check_webhooks(installed.result(), configurations)

    def room() -> Iterable[Finding]:
        nodes, running = read_cpu_nodes(kube), installed.result().deployments
        size = len(fleet.result().hosts)
        if not size and layout:
            with suppress(TpuctlError):  # the reservation's own check reports it
                size = len(layout.result().cubes) * HOSTS_PER_CUBE
        sized = (KUEUE, SLICE_CONTROLLER)
        missing = [sketch_controller(component, size) for component in sized if component not in running]
        grows = bool(gke and gke.autoscaling.enable_node_autoprovisioning)
        return check_room(nodes, [*running.values(), *missing], grows=grows)

    def levels() -> Iterable[Finding]:
        return inside.check_levels(
            queues.result(), fleet.result(), inside.supports_sub_slices(gke, fleet.result())
        )

    def default_class() -> Iterator[Finding]:
        found = kube.find(resources.NAMESPACE, namespace, into=Namespace) or Namespace()
        message = f"Namespace {namespace} has no default ComputeClass to strand slice jobs."
        yield found.stranding or outside.ok("namespace-default-class", message)

    def rights() -> Iterable[Finding]:
        # An access review is sent as a write, which a silent server may hold three times as long as a read.
        kube.call("GET", "/version", into=Record)
        return check_kubernetes_rights(kube)

    return {
        "controller-versions": lambda: inside.check_versions(installed.result().deployments),
        "controller-health": lambda: inside.check_health(installed.result()),
        "webhooks": webhooks,
        "controller-room": room,
        "controller-sizes": lambda: inside.check_sizes(installed.result(), fleet.result()),
        "kueue-config": lambda: inside.check_kueue_config(installed.result()),
        "queue": lambda: inside.check_queues(queues.result(), namespace),
        "topology-levels": levels,
        "cordons": lambda: check_cordons(fleet.result()),
        "namespace-default-class": default_class,
        "stuck-slices": lambda: inside.check_slices(kube.list_if_installed(resources.SLICE, into=Slice)),
        "kubernetes-permissions": rights,
    }
