"""Made-up fleets, as objects shaped like those in the recordings."""

import hashlib
from datetime import UTC, datetime, timedelta

from tpuctl.kube import resources
from tpuctl.tpu import labels
from tpuctl.tpu.topology import PARTITION_SHAPES, parse_topology


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def ago(minutes):
    return f"{datetime.now(UTC) - timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"


def condition(type_, status, reason, message="", minutes=0):
    times = {"lastTransitionTime": ago(minutes)}
    return {"type": type_, "status": str(status), "reason": reason, "message": message} | times


def cube(number, block=1):
    """The 16 healthy nodes of a sub-block."""
    return [_node(block, number, host) for host in range(16)]


def _node(block, number, host):
    name = f"gke-tpu-{digest(block, number)[:8]}-{host:04x}"
    marks = {
        labels.HOSTNAME: name,
        labels.ACCELERATOR: labels.TPU7X,
        labels.TOPOLOGY_MODE: labels.PROVISION_ONLY,
        labels.NODE_POOL: f"pool-b{block}-s{number:03}",
        labels.BLOCK: digest(block),
        labels.BLOCK_NAME: f"res-block-{block:04}",
        labels.SUB_BLOCK_NAME: f"res-block-{block:04}-subblock-{number:04}",
    }
    for shape in PARTITION_SHAPES:
        marks[labels.partition_id(shape)] = digest(block, number, shape, host // shape.hosts)
        marks[labels.partition_state(shape)] = labels.HEALTHY
    return resources.NODE.manifest(
        name,
        labels=marks,
        spec={"taints": [{"key": labels.TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}]},
        status={
            "allocatable": {labels.TPU_RESOURCE: "4"},
            "conditions": [condition("Ready", True, "KubeletReady")],
        },
    )


def name_of(obj):
    return obj["metadata"]["name"]


def relabel(nodes, key, value):
    for node in nodes:
        node["metadata"]["labels"][key] = value


def slice_on(
    name, topology, nodes, *, workload=None, idle_minutes=None, state="ACTIVE", message="", minutes=0
):
    """Hand-made, unless it has a `workload` or has been idle."""
    key = labels.partition_id(parse_topology(topology).partition)
    ids = list(dict.fromkeys(node["metadata"]["labels"][key] for node in nodes))
    conditions = [condition("Ready", state.startswith("ACTIVE"), state, message, minutes)]
    if idle_minutes is not None:
        conditions.append(condition(labels.IN_USE_CONDITION, False, "Released", minutes=idle_minutes))
    return resources.SLICE.manifest(
        name,
        annotations=workload
        and {labels.OWNER_WORKLOAD: name_of(workload), labels.OWNER_NAMESPACE: "default"},
        spec={"type": labels.TPU7X, "topology": topology, "partitionIds": ids},
        status={"conditions": conditions},
    )


def workload_on(job, nodes, uid=None):
    """The admitted Workload of the JobSet `job`, with its node names compressed as Kueue does it."""
    uid, names = uid or digest(job), [name_of(node) for node in nodes]
    prefix = "gke-tpu-"
    values = {"individual": {"prefix": prefix, "roots": [name.removeprefix(prefix) for name in names]}}
    chunk = {
        "domainCount": len(names),
        "podCounts": {"universal": 1},
        "valuesPerLevel": [values if len(names) > 1 else {"universal": names[0]}],
    }
    assignment = {
        "name": "worker",
        "count": len(names),
        "resourceUsage": {labels.TPU_RESOURCE: str(4 * len(names))},
        "topologyAssignment": {"levels": [labels.HOSTNAME], "slices": [chunk]},
    }
    workload = resources.WORKLOAD.manifest(
        f"jobset-{job}-{digest(job)[:5]}",
        "default",
        labels={labels.JOB_UID: uid},
        spec={"active": True, "queueName": "lq"},
        status={
            "admission": {"clusterQueue": "cq", "podSetAssignments": [assignment]},
            "conditions": [condition(type_, True, type_) for type_ in ("QuotaReserved", "Admitted")],
        },
    )
    owner = {"apiVersion": resources.JOBSET.api_version, "kind": "JobSet", "name": job, "uid": uid}
    workload["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return workload


def running(job, topology, nodes):
    workload = workload_on(job, nodes)
    return [workload, slice_on(f"s-{topology}-{digest(job)[:8]}", topology, nodes, workload=workload)]
