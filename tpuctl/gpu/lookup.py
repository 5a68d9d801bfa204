"""From a name on the command line to GPU pods."""

import re

from tpuctl.cluster.ownership import owner_of
from tpuctl.cluster.pods import UNFINISHED
from tpuctl.errors import NotFound
from tpuctl.gpu import names
from tpuctl.gpu.records import Pod
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.session import Session

# No plurals: `jobs` is a likely name for a namespace.
_KIND = re.compile(r"(po|pod|job|deploy|deployment|sts|statefulset|ds|daemonset)(\.apps|\.batch)?")


def find_pods(kube: Kube, namespace: str | None, name: str | None) -> list[Pod]:
    """The pod or workload of that name, or else every placed pod with a share or a claim to one."""
    if name is None:
        pods = kube.list(resources.POD, namespace, into=Pod, fields=UNFINISHED)
        return [pod for pod in pods if pod.spec.node_name and _has_share(pod)]
    # `gpu list` prints NAMESPACE/NAME, and kubectl KIND/NAME.
    prefix, _, name = name.rpartition("/")
    if prefix and not _KIND.fullmatch(prefix):
        namespace = prefix
    if name and (pod := kube.find(resources.POD, name, namespace, into=Pod)):
        return [pod]
    every = kube.list_if_allowed(resources.POD, namespace, into=Pod) or ()
    if pods := [pod for pod in every if (owner := owner_of(pod)) and owner.name == name]:
        return [pod for pod in pods if not pod.finished] or pods
    message = f"Namespace {namespace} has no pod {name}, and no pod of a workload of that name."
    raise NotFound(message, fix="Check the name and -n. `kubectl describe` tells why a workload has no pods.")


def find_pod(session: Session, name: str) -> Pod:
    """Of a workload's pods, the one most likely to be in trouble."""
    pods = find_pods(session.kube, session.namespace, name)
    pod = min(pods, key=lambda pod: (pod.ready, pod.status.phase == "Succeeded"))
    if len(pods) > 1:
        session.reporter.info(f"{name} has {len(pods):,} pods; this is about {pod.name}.")
    return pod


def _has_share(pod: Pod) -> bool:
    allocated = '"gpu"' in pod.metadata.annotations.get(names.ALLOCATION, "")
    return allocated or (bool(pod.requested) and not pod.uses_device_plugin)
