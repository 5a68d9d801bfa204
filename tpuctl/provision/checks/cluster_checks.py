"""Checks of the controllers, their configuration, the queues and the Slices."""

from collections.abc import Iterator, Mapping, Sequence

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.cluster.queues import ClusterQueue, Queues
from tpuctl.cluster.slices import Slice
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.kube.records import quantity
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.checks.google_checks import ok
from tpuctl.provision.installation import components as known
from tpuctl.provision.installation.components import (
    KUEUE,
    LWS,
    SLICE_CONTROLLER,
    Component,
    at_least,
    is_ours,
)
from tpuctl.provision.installation.controller_plan import reuses_slices
from tpuctl.provision.installation.inventory import Controllers
from tpuctl.provision.installation.kueue_config import GATE_SINCE, REUSE_GATE, gates_in_arguments, read_config
from tpuctl.provision.installation.queue_plan import SUB_SLICE_LEVELS, slicing_queues
from tpuctl.provision.installation.restarts import is_unconfirmed
from tpuctl.provision.installation.sizing import size_for
from tpuctl.provision.waits import lacks_certificate, lacks_rollout
from tpuctl.reports import Finding, Severity, counted, listed
from tpuctl.tpu import labels
from tpuctl.tpu.fleet import Fleet, Host
from tpuctl.tpu.topology import CUBE

_SETUP = "Run `tpuctl setup`."
_USUAL_REQUESTS = ("cpu", "memory", "ephemeral-storage")


def _setup_fix(owned: bool) -> str:
    return _SETUP if owned else "Run `tpuctl setup --adopt`, or change it the way it was installed."


def supports_sub_slices(gke: GkeCluster | None, fleet: Fleet) -> bool:
    """Kueue ignores a node that lacks the label of any level, so every node must have them all."""
    hosts = [host for cube in fleet.partitions(CUBE).values() for host in cube.hosts]
    if not gke:
        return bool(hosts) and all(host.labels.keys() >= SUB_SLICE_LEVELS for host in hosts)
    versions = [gke.current_master_version, *(pool.version for pool in gke.node_pools if pool.is_tpu7x)]
    recent = all(at_least(version, known.GKE_FOR_SUB_SLICES) for version in versions if version)
    return recent and all(host.labels.keys() >= SUB_SLICE_LEVELS for host in hosts)


def check_versions(deployments: Mapping[Component, Manifest]) -> Iterator[Finding]:
    for component in (item for item in known.ADD_ONS if item in deployments):
        deployment, rule = deployments[component], f"{component.key}-version"
        version = known.version_of(deployment)
        subject = f"{component.title} {version}"
        command = f"`tpuctl setup --{component.key}-version {component.version}`"
        fix = (
            f"Run {command}."
            if is_ours(deployment)
            else f"Upgrade it to {component.version} the way it was installed."
        )
        if not version:
            message = f"The image of {component.title} does not show its version."
            yield Finding(
                "unknown", rule, message, f"Make sure that it is {component.for_sub_slices} or later."
            )
        elif at_least(version, component.for_sub_slices):
            yield ok(rule, f"{subject} serves super-slices and sub-slices.")
        elif at_least(version, component.for_super_slices):
            message = f"{subject} serves super-slices only; sub-slices need {component.for_sub_slices}."
            yield Finding("warning", rule, message, fix)
        else:
            yield Finding("error", rule, f"{subject} is older than {component.for_super_slices}.", fix)


def check_health(installed: Controllers) -> Iterator[Finding]:
    if resources.SLICE.qualified not in installed.definitions:
        yield Finding("error", "slice-api", "The cluster does not serve Slices.", _SETUP)
    for component in known.COMPONENTS:
        rule, title = f"{component.key}-health", component.title
        if not (deployment := installed.deployments.get(component)):
            severity: Severity = "warning" if component == LWS else "error"
            leftover = installed.definitions.get(component.crd)
            yield Finding(
                severity, rule, f"{title} is not installed.", _setup_fix(not leftover or is_ours(leftover))
            )
        elif lack := lacks_rollout(deployment):
            metadata = deployment["metadata"]
            serving = dig(deployment, "status", "availableReplicas")
            fix = f"See `kubectl -n {metadata['namespace']} logs deployment/{metadata['name']}`."
            yield Finding("warning" if serving else "error", rule, f"{title} {lack}.", fix)
        else:
            yield ok(rule, f"{title} is running, installed by {known.installer_of(deployment)}.")


def check_webhooks(installed: Controllers, configurations: Sequence[Manifest]) -> Iterator[Finding]:
    for component in known.COMPONENTS:
        deployment, rule = installed.deployments.get(component), f"{component.key}-webhook"
        served = [item for item in configurations if _belongs_to(item, component, deployment)]
        names = listed(item["metadata"]["name"] for item in served)
        if served and not dig(deployment, "status", "availableReplicas"):
            message = f"Nothing serves {names}, so whatever it covers cannot be created in any namespace."
            yield Finding("error", rule, message, f"Bring {component.title} back, or delete the webhook.")
        elif any(map(lacks_certificate, served)):
            fix = f"Restart {component.title}, which writes the certificate."
            yield Finding("error", rule, f"The webhook of {component.title} has no caBundle.", fix)
        elif served:
            yield ok(rule, f"The webhook of {component.title} has its certificate and a running server.")
        elif deployment:
            yield Finding("error", rule, f"{component.title} has no webhook configuration.", _SETUP)


def _belongs_to(configuration: Manifest, component: Component, deployment: Manifest | None) -> bool:
    namespace = dig(deployment, "metadata", "namespace", default=component.namespace)
    services = (
        dig(hook, "clientConfig", "service", default={}) for hook in configuration.get("webhooks") or ()
    )
    return any(
        item.get("namespace") == namespace and component.key in item.get("name", "") for item in services
    )


def check_kueue_config(installed: Controllers) -> Iterator[Finding]:
    rule, deployment = "kueue-config", installed.deployments.get(KUEUE)
    if not deployment:
        return
    try:
        config = read_config(installed.kueue_config).body if installed.kueue_config else None
    except UsageError as error:
        yield Finding("error", rule, error.message, error.fix)
        return
    if config is None:
        yield Finding("unknown", rule, "Kueue's configuration file was not found.", "Check it by hand.")
        return
    yield from list(_config_faults(installed, deployment, config)) or [
        ok(rule, "Kueue is configured for slicing.")
    ]


def _config_faults(installed: Controllers, deployment: Manifest, config: Manifest) -> Iterator[Finding]:
    rule, version, fix = "kueue-config", installed.version(KUEUE), _setup_fix(is_ours(deployment))
    in_file, in_arguments = config.get("featureGates", {}), gates_in_arguments(deployment)
    gates = in_file | in_arguments
    if in_file and in_arguments:
        message = "Kueue has feature gates both as arguments and in its file, and exits at its next start."
        yield Finding("error", rule, message, "Keep them in one of the two.")
    if version and not at_least(version, GATE_SINCE) and REUSE_GATE in gates:
        yield Finding("error", rule, f"Kueue {version} does not know {REUSE_GATE}, and exits at start.", fix)
    if gates.get("TopologyAwareScheduling") is False:
        yield Finding("error", rule, "TopologyAwareScheduling is turned off.", "Remove that feature gate.")
    if (framework := f"{resources.JOBSET.group}/jobset") not in dig(
        config, "integrations", "frameworks", default=[]
    ):
        yield Finding(
            "error", rule, "Kueue does not manage JobSets.", f"Add {framework} to integrations.frameworks."
        )
    if is_unconfirmed(installed.kueue_config):
        yield Finding("warning", rule, "A change to Kueue's configuration was interrupted.", _SETUP)
    if not reuses_slices(installed):
        return
    if at_least(version, GATE_SINCE) and REUSE_GATE not in gates:
        yield Finding("warning", rule, f"Without {REUSE_GATE}, jobs are not steered to idle Slices.", fix)
    if labels.ENFORCE_SLICE_DELETION not in dig(config, "integrations", "labelKeysToCopy", default=[]):
        message = f"Kueue does not copy {labels.ENFORCE_SLICE_DELETION} to Workloads, so it has no effect."
        yield Finding("warning", rule, message, fix)


def check_sizes(installed: Controllers, fleet: Fleet) -> Iterator[Finding]:
    for component in (KUEUE, SLICE_CONTROLLER):
        if not (deployment := installed.deployments.get(component)):
            continue
        rule, needed = f"{component.key}-size", size_for(component, len(fleet.hosts))["memory"]
        limit, nodes = (
            dig(known.manager_of(deployment), "resources", "limits", "memory"),
            counted(len(fleet.hosts), "node"),
        )
        if limit and limit != needed and quantity(limit) < quantity(needed):
            adopt = "" if is_ours(deployment) else " --adopt"
            fix = f"Run `tpuctl setup{adopt} --{component.key}-memory {needed}`."
            yield Finding(
                "warning", rule, f"{component.title} is limited to {limit}; {nodes} call for {needed}.", fix
            )
        else:
            yield ok(rule, f"{component.title} has memory enough for {nodes}.")


def check_queues(queues: Queues, namespace: str) -> Iterator[Finding]:
    if queues.cluster_queues is None or queues.checks is None:
        yield Finding(
            "unknown", "queue", "You may not list ClusterQueues.", "Ask an administrator to run this."
        )
        return
    if not (names := slicing_queues(queues)):
        yield Finding("error", "queue", "No ClusterQueue has the slice admission check.", _SETUP)
        return
    for name in names:
        yield from _check_queue(queues.cluster_queues[name])
    local = [item.name for item in queues.local_queues or () if item.spec.cluster_queue in names]
    if local:
        yield ok("local-queue", f"Namespace {namespace} submits through {listed(local)}.")
    elif queues.local_queues is None:
        yield Finding(
            "unknown", "local-queue", f"You may not list LocalQueues in {namespace}.", "Try another -n."
        )
    else:
        message = f"Namespace {namespace} has no LocalQueue for slicing."
        yield Finding("error", "local-queue", message, f"Run `tpuctl setup -n {namespace}`.")


def _check_queue(queue: ClusterQueue) -> Iterator[Finding]:
    subject, active = f"ClusterQueue {queue.name}", queue.status.condition("Active")
    if queue.spec.stop_policy != "None":
        yield Finding("warning", "queue", f"{subject} is stopped.", "Set its spec.stopPolicy to None.")
    elif not queue.status.holds("Active"):
        message = f"{subject} is not active: {active.message if active else 'Kueue has not seen it.'}"
        yield Finding("error", "queue", message, _SETUP)
    elif queue.spec.namespace_selector is None:
        yield Finding(
            "error", "queue", f"{subject} admits no namespace.", "Set its spec.namespaceSelector to {}."
        )
    else:
        yield ok("queue", f"{subject} is active.")
    groups = (group.covered_resources for group in queue.spec.resource_groups)
    beside_tpus = next((names for names in groups if labels.TPU_RESOURCE in names), ())
    if missing := [name for name in (labels.TPU_RESOURCE, *_USUAL_REQUESTS) if name not in queue.covered]:
        message = f"{subject} never admits a job that requests {listed(missing)}."
        yield Finding(
            "warning", "queue-coverage", message, _setup_fix(labels.MANAGED in queue.metadata.labels)
        )
    elif apart := [name for name in _USUAL_REQUESTS if name not in beside_tpus]:
        message = f"{subject} covers {listed(apart)} apart from TPUs, which Kueue may refuse for a slice job."
        yield Finding("warning", "queue-coverage", message, "Move them into the TPUs' resource group.")
    else:
        yield ok("queue-coverage", f"{subject} covers TPUs, {listed(_USUAL_REQUESTS)}.")


def _is_for_slicing(host: Host) -> bool:
    """Kueue is right to ignore the nodes of static pools."""
    mode = host.labels.get(labels.TOPOLOGY_MODE)
    return mode == labels.PROVISION_ONLY or labels.partition_id(CUBE) in host.labels


def check_levels(queues: Queues, fleet: Fleet, sub_slices: bool) -> Iterator[Finding]:
    rule = "topology-levels"
    hosts = [h for h in fleet.hosts.values() if _is_for_slicing(h)]
    for name in slicing_queues(queues):
        subject, levels = (
            f"The Topology of ClusterQueue {name}",
            queues.levels_of((queues.cluster_queues or {})[name]),
        )
        if levels is None:
            yield Finding("unknown", rule, f"{subject} cannot be read.", "Ask an administrator to run this.")
        elif missing := {labels.BLOCK, labels.partition_id(CUBE)} - levels:
            yield Finding("error", rule, f"{subject} lacks {listed(sorted(missing))}.", "See docs/setup.md.")
        elif ignored := [host.name for host in hosts if not host.labels.keys() >= levels]:
            message = (
                f"{subject} has levels that {counted(len(ignored), 'node')} lack, so Kueue ignores them."
            )
            severity: Severity = "error" if len(ignored) == len(hosts) else "warning"
            yield Finding(
                severity, rule, message, f"Upgrade their pools to {known.GKE_FOR_SUB_SLICES} or later."
            )
        elif levels >= SUB_SLICE_LEVELS:
            yield ok(rule, f"{subject} places super-slices and sub-slices.")
        elif sub_slices:
            message = f"{subject} places no sub-slices, though the cluster can form them."
            yield Finding(
                "warning", rule, message, "Run `tpuctl setup --migrate-queue` while no job is running."
            )
        else:
            yield ok(rule, f"{subject} places super-slices, which is all that the cluster forms.")


def check_slices(slices: Sequence[Slice]) -> Iterator[Finding]:
    if troubled := [item for item in slices if item.stuck or item.failed]:
        names = listed(f"{item.name} ({item.state})" for item in troubled)
        fix = f"See `tpuctl slices describe {troubled[0].name}`."
        yield Finding("error", "stuck-slices", f"Failed or stuck: {names}.", fix)
    else:
        yield ok("stuck-slices", f"{counted(len(slices), 'Slice')}, none failed or stuck.")
