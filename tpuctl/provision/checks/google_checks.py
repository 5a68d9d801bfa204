"""Checks of the cluster, its pools and its reservation, as Google describes them."""

import ipaddress
from collections.abc import Iterator, Sequence

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.cloud.policies import Policy
from tpuctl.cloud.pools import NodePool
from tpuctl.provision.hardware.pool_state import PoolState
from tpuctl.provision.hardware.reservations import Layout
from tpuctl.provision.installation.components import GKE_FOR_SUB_SLICES, GKE_FOR_SUPER_SLICES, at_least
from tpuctl.reports import Finding, counted, listed
from tpuctl.tpu.topology import CUBE, HOSTS_PER_CUBE

_DEFAULT_MAX_PODS = 110
# Hosts with maintenance due to end on these days must have it before they can form sub-slices.
_BLOCKING_MAINTENANCE = ("2026-09-18", "2026-09-30")


def ok(rule: str, message: str) -> Finding:
    return Finding("ok", rule, message, "")


def check_cluster(gke: GkeCluster) -> Iterator[Finding]:
    if gke.autopilot.enabled:
        yield Finding("error", "cluster-mode", "This is an Autopilot cluster.", "Use a Standard cluster.")
    else:
        yield ok("cluster-mode", "This is a Standard cluster.")
    if (channel := gke.release_channel.channel) == "RAPID":
        yield ok("release-channel", "The cluster is on the Rapid channel.")
    else:
        message = f"The release channel is {channel}; Google's guide asks for Rapid."
        flags = f"--location {gke.location} --release-channel rapid"
        fix = f"Run `gcloud container clusters update {gke.name} {flags}`."
        yield Finding("warning", "release-channel", message, fix)
    yield _check_version("gke-version", "GKE", gke.current_master_version, "Upgrade the control plane")
    pools = [pool for pool in gke.node_pools if pool.is_tpu7x]
    if behind := [pool for pool in pools if pool.version and not at_least(pool.version, GKE_FOR_SUB_SLICES)]:
        ancient = [pool for pool in behind if not at_least(pool.version, GKE_FOR_SUPER_SLICES)]
        subject = f"Pool {listed(pool.name for pool in ancient or behind)} at"
        yield _check_version("node-version", subject, (ancient or behind)[0].version, "Upgrade the pools")
    if odd := [
        pool.name for pool in pools if not (pool.config.image_type or "COS").upper().startswith("COS")
    ]:
        message = f"Not on Container-Optimized OS: {listed(odd)}."
        yield Finding("error", "node-image", message, "Delete them once idle, then run `tpuctl setup`.")
    elif pools:
        yield ok("node-image", "The TPU pools run Container-Optimized OS.")
    if surging := [pool.name for pool in pools if pool.upgrade_settings.max_surge]:
        message = f"Upgrades would need spare TPU hosts, which a sub-block lacks: {listed(surging)}."
        fix = "Update each with gcloud, giving --max-surge-upgrade 0 --max-unavailable-upgrade 16."
        yield Finding("warning", "pool-surge", message, fix)


def _check_version(rule: str, subject: str, version: str, remedy: str) -> Finding:
    if at_least(version, GKE_FOR_SUB_SLICES):
        return ok(rule, f"{subject} {version} forms super-slices and sub-slices.")
    if at_least(version, GKE_FOR_SUPER_SLICES):
        message = f"{subject} {version} forms super-slices only."
        return Finding("warning", rule, message, f"{remedy} to {GKE_FOR_SUB_SLICES} for sub-slices.")
    message = f"{subject} {version or 'of unknown version'} is too old for dynamic slicing."
    return Finding("error", rule, message, f"{remedy} to {GKE_FOR_SUPER_SLICES} or later.")


def check_slice_controller(gke: GkeCluster) -> Iterator[Finding]:
    if gke.slice_controller_enabled:
        yield ok("gke-slice-controller", "GKE's slice controller is enabled.")
    else:
        yield Finding(
            "error", "gke-slice-controller", "GKE's slice controller is off.", "Run `tpuctl setup`."
        )


def check_reservation(layout: Layout) -> Iterator[Finding]:
    reservation = layout.reservation
    if reservation.is_tpu7x and reservation.all_capacity:
        size = counted(len(layout.cubes), "sub-block")
        yield ok(
            "reservation-mode", f"Reservation {reservation.name} has {size} of TPU7x in All Capacity mode."
        )
    else:
        held = f"{reservation.hardware or 'unknown hardware'} in mode {reservation.mode or 'unset'}"
        fix = "Ask your Google account team for a TPU7x reservation in All Capacity mode."
        yield Finding("error", "reservation-mode", f"Reservation {reservation.name} holds {held}.", fix)


def check_maintenance(layout: Layout) -> Iterator[Finding]:
    first, last = _BLOCKING_MAINTENANCE
    due = [group for cube in layout.cubes for group in cube if group.maintenance.status]
    blocking = dict.fromkeys(
        group.name
        for group in due
        if (event := group.maintenance.upcoming_group_maintenance)
        and first <= event.window_end_time[:10] <= last
    )
    if blocking:
        message = f"Sub-slices cannot form until this pending maintenance is done: {listed(blocking, 3)}."
        yield Finding("warning", "maintenance", message, "Start it with `tpuctl reservations maintenance`.")
    elif due:
        message = f"Maintenance is due on {listed(dict.fromkeys(group.name for group in due), 3)}."
        yield Finding("info", "maintenance", message, "See `tpuctl reservations maintenance`.")
    else:
        yield ok("maintenance", "No maintenance is pending.")


def check_policies(policies: dict[str, Policy | None]) -> Iterator[Finding]:
    """Static pools are a fault only where there are no others."""
    slices = any(policy and policy.slices_dynamically for policy in policies.values())
    for name, policy in policies.items():
        if policy and policy.slices_dynamically:
            yield ok("policy-mode", f"Workload policy {name} is {CUBE} {policy.mode}.")
        else:
            state = f"is {policy.topology} {policy.mode}" if policy else "does not exist"
            message = f"Workload policy {name} {state}, so its pools cannot form dynamic slices."
            fix = "To slice their hosts too, delete those pools once they are idle, then run `tpuctl setup`."
            yield Finding("info" if slices else "error", "policy-mode", message, fix)


def check_pools(pools: Sequence[PoolState]) -> Iterator[Finding]:
    broken = [state.pool for state in pools if state.pool.in_error]
    short = [state.pool.name for state in pools if state.status in ("FILLING", "PROVISIONING")]
    if broken:
        message = f"In error: {listed(pool.name for pool in broken)}. {broken[0].problem}".strip()
        yield Finding("error", "pools", message, f"Run `tpuctl {_mending(broken)}`.")
    if short:
        message = f"Short of {HOSTS_PER_CUBE} nodes, so in no super-slice yet: {listed(short)}."
        yield Finding(
            "warning", "pools", message, "They fill as Google repairs hosts; see `tpuctl pools list`."
        )
    if not pools:
        yield Finding("error", "pools", "The cluster has no node pool for slicing.", "Run `tpuctl setup`.")
    elif not (broken or short):
        yield ok("pools", f"{counted(len(pools), 'TPU7x pool')}, none in error.")


def _mending(broken: Sequence[NodePool]) -> str:
    """The mildest command that replaces them all."""
    if not all(pool.managed for pool in broken):
        return "pools create --recreate --include-foreign"
    return "setup" if all(pool.status == "ERROR" for pool in broken) else "setup --recreate"


def check_pod_range(gke: GkeCluster, new_pools: int, max_pods: int | None = None) -> Iterator[Finding]:
    """Each node takes a block of at least twice its pod limit out of the cluster's range."""
    rule, allocation = "pod-addresses", gke.ip_allocation_policy
    try:
        network = ipaddress.ip_network(allocation.cluster_ipv4_cidr_block or gke.cluster_ipv4_cidr)
    except ValueError:
        yield Finding("unknown", rule, "The cluster reports no pod range.", "Check its networking by hand.")
        return
    default = gke.default_max_pods_constraint.max_pods_per_node or _DEFAULT_MAX_PODS
    taken = sum(
        pool.initial_node_count
        * max(1, len(pool.locations))
        * _addresses(pool.max_pods_constraint.max_pods_per_node or default)
        for pool in gke.node_pools
        if pool.network_config.pod_ipv4_cidr_block in ("", str(network))
    )
    taken = max(taken, round(allocation.default_pod_ipv4_range_utilization * network.num_addresses))
    free, nodes = max(0, network.num_addresses - taken), new_pools * HOSTS_PER_CUBE
    room = free // _addresses(max_pods or default)
    if room >= nodes:
        yield ok(rule, f"Pod range {network} has room for {counted(room, 'more node')}.")
        return
    message = f"Pod range {network} has room for {counted(room, 'more node')}, and the pools need {nodes:,}."
    fitting = next((limit for limit in (64, 32, 16) if free // _addresses(limit) >= nodes), None)
    fix = f"Pass --max-pods-per-node {fitting}, or add" if fitting else "Add"
    # The sizes of further ranges are not in the cluster's description.
    certain = not allocation.additional_pod_ranges_config.pod_range_names
    yield Finding("error" if certain else "warning", rule, message, f"{fix} a pod range to the cluster.")


def _addresses(max_pods: int) -> int:
    return 1 << (2 * max_pods - 1).bit_length()
