"""GKE clusters: what they are, where they answer, and the two settings tpuctl changes."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from tpuctl.cloud.client import CONTAINER, Google
from tpuctl.cloud.failures import Busy
from tpuctl.cloud.messages import gke_body
from tpuctl.cloud.operations import GkeOperation, finish_gke_operation
from tpuctl.cloud.pools import NodePool, PodLimit
from tpuctl.cloud.records import Record, StatusCondition, Switch
from tpuctl.errors import NotFound, Unreachable, UsageError
from tpuctl.settings import ClusterRef

_READ_SECONDS = 20  # as in Google's library; this read is where a command learns that GKE is silent
_UPDATE_SECONDS = 3600

OnBusy = Callable[[Busy], None] | None


class _MasterAuth(Record, frozen=True):
    cluster_ca_certificate: bytes = b""


class _DnsEndpoint(Record, frozen=True):
    endpoint: str = ""
    allow_external_traffic: bool = False


class _IpEndpoints(Record, frozen=True):
    enabled: bool = False
    public_endpoint: str = ""
    private_endpoint: str = ""


class _Endpoints(Record, frozen=True):
    dns_endpoint_config: _DnsEndpoint = _DnsEndpoint()
    ip_endpoints_config: _IpEndpoints | None = None


class _Addons(Record, frozen=True):
    slice_controller_config: Switch = Switch()


class _Autoscaling(Record, frozen=True):
    enable_node_autoprovisioning: bool = False
    default_compute_class_config: Switch = Switch()


class _ReleaseChannel(Record, frozen=True):
    channel: str = "UNSPECIFIED"


class _AdditionalRanges(Record, frozen=True):
    pod_range_names: tuple[str, ...] = ()


class _IpAllocation(Record, frozen=True):
    cluster_ipv4_cidr_block: str = ""
    additional_pod_ranges_config: _AdditionalRanges = _AdditionalRanges()
    default_pod_ipv4_range_utilization: float = 0


class GkeCluster(Record, frozen=True):
    name: str = ""
    location: str = ""
    locations: tuple[str, ...] = ()
    status: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    current_master_version: str = ""
    release_channel: _ReleaseChannel = _ReleaseChannel()
    autopilot: Switch = Switch()
    addons_config: _Addons = _Addons()
    autoscaling: _Autoscaling = _Autoscaling()
    node_pools: tuple[NodePool, ...] = ()
    cluster_ipv4_cidr: str = ""
    ip_allocation_policy: _IpAllocation = _IpAllocation()
    default_max_pods_constraint: PodLimit = PodLimit()
    endpoint: str = ""
    master_auth: _MasterAuth = _MasterAuth()
    private_cluster_config: _IpEndpoints = _IpEndpoints()
    control_plane_endpoints_config: _Endpoints = _Endpoints()

    @property
    def slice_controller_enabled(self) -> bool:
        return self.addons_config.slice_controller_config.enabled

    @property
    def default_compute_class_enabled(self) -> bool:
        return self.autoscaling.default_compute_class_config.enabled

    def is_served_at(self, url: str, authority: bytes | None = None) -> bool:
        """Two clusters can have the same private address, so a known `authority` must be this one's too."""
        configs = self.control_plane_endpoints_config
        server = _host_and_port(url)
        if server and server == _host_and_port(f"https://{configs.dns_endpoint_config.endpoint}"):
            return True
        hosts = [self.endpoint]
        for config in filter(None, (self.private_cluster_config, configs.ip_endpoints_config)):
            hosts += [config.public_endpoint, config.private_endpoint]
        trusted = not authority or self.master_auth.cluster_ca_certificate.strip() in authority
        return trusted and server in {_host_and_port(f"https://{host}") for host in hosts if host}

    def address(self, endpoint: str | None) -> tuple[str, bytes | None]:
        """The URL of the `ip`, `dns` or `internal` endpoint, and its authority unless that is public."""
        configs = self.control_plane_endpoints_config
        dns, ips = configs.dns_endpoint_config, configs.ip_endpoints_config
        has_ips = not ips or ips.enabled
        internal = self.private_cluster_config.private_endpoint or (ips.private_endpoint if ips else "")
        hosts = {
            "ip": has_ips and self.endpoint,
            "dns": dns.allow_external_traffic and dns.endpoint,
            "internal": has_ips and internal,
        }
        offered = [name for name, host in hosts.items() if host]
        if not offered:
            message = f"Cluster {self.name} has no endpoint that takes requests; it is {self.status}."
            raise Unreachable(message, fix="Wait until it is running, or enable its DNS endpoint.")
        chosen = endpoint or offered[0]
        if chosen not in offered:
            fix = f"Pass --endpoint {' or '.join(offered)}."
            raise UsageError(f"Cluster {self.name} takes no requests at a {chosen} endpoint.", fix=fix)
        authority = None if chosen == "dns" else self.master_auth.cluster_ca_certificate
        return f"https://{hosts[chosen]}", authority


def _host_and_port(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        return (parts.hostname, parts.port or 443) if parts.hostname and not parts.path.strip("/") else None
    except ValueError:
        return None


def version_key(version: str) -> tuple[int, ...]:
    """`1.36.0-gke.3712000` as numbers that compare in the order of releases."""
    return tuple(map(int, re.findall(r"\d+", version)))


def get_cluster(google: Google, ref: ClusterRef) -> GkeCluster:
    try:
        return google.call(CONTAINER, "GET", f"v1/{ref.path}", into=GkeCluster, read_seconds=_READ_SECONDS)
    except NotFound as error:
        fix = "Check --project, --location and --cluster."
        raise NotFound(f"There is no cluster {ref}.", fix=fix) from error


def set_slice_controller(google: Google, ref: ClusterRef, enabled: bool, *, on_busy: OnBusy = None) -> None:
    update = {"desired_addons_config": {"slice_controller_config": {"enabled": enabled}}}
    _update(google, ref, update, on_busy)


def set_default_compute_class(
    google: Google, ref: ClusterRef, enabled: bool, *, on_busy: OnBusy = None
) -> None:
    # An absent switch reads as off, so auto-provisioning is sent back as it is now.
    autoscaling = {
        "default_compute_class_config": {"enabled": enabled},
        "enable_node_autoprovisioning": get_cluster(google, ref).autoscaling.enable_node_autoprovisioning,
    }
    _update(google, ref, {"desired_cluster_autoscaling": autoscaling}, on_busy)


def _update(google: Google, ref: ClusterRef, update: dict[str, Any], on_busy: OnBusy) -> None:
    deadline = google.deadline.or_default(_UPDATE_SECONDS)
    body = gke_body("UpdateClusterRequest", name=ref.path, update=update)
    operation = google.call(
        CONTAINER, "PUT", f"v1/{ref.path}", body=body, into=GkeOperation, patience=deadline, on_busy=on_busy
    )
    finish_gke_operation(google, ref, operation, deadline)


def slice_controller_argv(ref: ClusterRef) -> list[str]:
    """The gcloud command that does what `set_slice_controller(..., True)` does."""
    place = [f"--project={ref.project}", f"--location={ref.location}"]
    return ["gcloud", "container", "clusters", "update", ref.name, *place, "--enable-slice-controller"]
