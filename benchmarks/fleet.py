"""A full-size, busy fleet on a real API server, for benchmarks to read.

with Lab() as lab, lab.apiserver() as server:
    fill(server)
"""

import copy

from tests.harness import recordings
from tests.slices.builders import condition, cube, digest, name_of, relabel, slice_on, workload_on
from tpuctl.kube import resources
from tpuctl.tpu import labels
from tpuctl.tpu.topology import HOSTS_PER_CUBE, MAX_CUBES, largest_shape

_QUEUE_KINDS = ("Topology", "ResourceFlavor", "AdmissionCheck", "ClusterQueue", "LocalQueue")
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_IMAGES = 24


def fill(server, nodes=2304, jobs=133, *, pods=True):
    """Blocks of up to 144 cubes. The jobs share the first block out whole, with a pod on each node.

    Objects are patterned on those the real controllers wrote. Returns the names of the jobs.
    """
    recorded = recordings.read("fit-03")["objects"]
    first = {obj["kind"]: obj for obj in reversed(recorded)}
    cubes = [
        [_bulky(node, first["Node"]) for node in cube(index % MAX_CUBES + 1, index // MAX_CUBES + 1)]
        for index in range(nodes // HOSTS_PER_CUBE)
    ]
    shares = _share_out(cubes[:MAX_CUBES], jobs)
    server.load([*recordings.slicing_crds(), *(obj for obj in recorded if obj["kind"] in _QUEUE_KINDS)])
    server.load([_jobset(name, hosts, first["JobSet"]) for name, hosts in shares.items()])
    uids = {name_of(job): job["metadata"]["uid"] for job in server.kube.list(resources.JOBSET, into=dict)}
    workloads, slices = [], []
    for name, hosts in shares.items():
        workloads.append(_workload(name, hosts, uids[name], first["Workload"]))
        slices.append(
            slice_on(f"s-{_shape(hosts)}-{digest(name)[:8]}", _shape(hosts), hosts, workload=workloads[-1])
        )
        relabel(hosts, labels.ACTIVE_SLICE, name_of(slices[-1]))
        relabel(hosts, labels.ACTIVE_TOPOLOGY, _shape(hosts))
    server.load([*workloads, *slices, *(node for each in cubes for node in each)])
    if pods:
        places = ((name, index, host) for name, hosts in shares.items() for index, host in enumerate(hosts))
        server.load([_pod(*place, first["JobSet"]) for place in places])
    return list(shares)


def _share_out(cubes, jobs):
    """One cube each; the first job also takes those that are left over."""
    spare = max(0, len(cubes) - jobs)
    groups = [cubes[: spare + 1], *([each] for each in cubes[spare + 1 :])]
    return {
        f"job-{index:03}": [node for each in group for node in each] for index, group in enumerate(groups)
    }


def _shape(hosts):
    return str(largest_shape(len(hosts) // HOSTS_PER_CUBE))


def _bulky(node, recorded):
    """With what a kubelet reports besides: most of a real node's size."""
    name = name_of(node)
    node["metadata"]["labels"] = recorded["metadata"]["labels"] | node["metadata"]["labels"]
    node["metadata"]["annotations"] = recorded["metadata"]["annotations"]
    images = [f"registry.example/system/image-{index}" for index in range(_IMAGES)]
    node["status"] = recorded["status"] | {
        "conditions": [
            *(condition(type_, False, f"No{type_}", f"kubelet reports no {type_}") for type_ in _PRESSURES),
            *recorded["status"]["conditions"],
        ],
        "addresses": [{"type": "Hostname", "address": name}],
        "nodeInfo": {"machineID": digest(name), "systemUUID": digest(name, 1), "bootID": digest(name, 2)},
        "images": [
            {"names": [f"{image}@sha256:{digest(image) * 2}", f"{image}:v1"], "sizeBytes": 10**8}
            for image in images
        ],
    }
    return node


def _template(hosts, recorded):
    template = copy.deepcopy(recorded["spec"]["replicatedJobs"][0]["template"]["spec"]["template"])
    template["metadata"]["annotations"] = {labels.SLICE_TOPOLOGY: _shape(hosts)}
    template["spec"].pop("affinity", None)
    template["spec"]["nodeSelector"] = {labels.ACCELERATOR: labels.TPU7X}
    return template


def _jobset(name, hosts, recorded):
    job = {"parallelism": len(hosts), "completions": len(hosts), "template": _template(hosts, recorded)}
    worker = recorded["spec"]["replicatedJobs"][0] | {"replicas": 1, "template": {"spec": job}}
    counts = {"name": worker["name"], "active": 1, "ready": 1, "failed": 0, "succeeded": 0, "suspended": 0}
    return resources.JOBSET.manifest(
        name,
        "default",
        labels={labels.QUEUE_NAME: "lq"},
        spec=recorded["spec"] | {"replicatedJobs": [worker], "suspend": False},
        status={"replicatedJobsStatus": [counts]},
    )


def _workload(name, hosts, uid, recorded):
    workload = workload_on(name, hosts, uid)
    workload["spec"] = copy.deepcopy(recorded["spec"])
    pod_set = workload["spec"]["podSets"][0]
    pod_set["count"] = len(hosts)
    pod_set["template"]["metadata"]["annotations"][labels.SLICE_TOPOLOGY] = _shape(hosts)
    workload["status"] = recorded["status"] | workload["status"]
    return workload


def _pod(job, index, host, recorded):
    spec = recorded["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    container = spec["containers"][0]
    state = {"ready": True, "restartCount": 0, "imageID": "", "state": {"running": {}}}
    marks = {
        labels.JOBSET_NAME: job,
        labels.JOBSET_REPLICATED_JOB: "worker",
        labels.JOBSET_JOB_INDEX: "0",
        labels.JOB_NAME: f"{job}-worker-0",
        labels.COMPLETION_INDEX: str(index),
    }
    return resources.POD.manifest(
        f"{job}-worker-0-{index}-{digest(job, index)[:5]}",
        "default",
        labels=marks,
        spec=spec | {"nodeName": name_of(host), "schedulingGates": []},
        status={
            "phase": "Running",
            "conditions": [condition("Ready", True, "")],
            "containerStatuses": [{"name": container["name"], "image": container["image"]} | state],
        },
    )
