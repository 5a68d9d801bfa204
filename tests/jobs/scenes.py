"""Recordings with changes made to them, and the pods that recordings lack."""

import copy

from tests.harness import recordings
from tpuctl.kube import resources
from tpuctl.tpu import labels

CUBE_STATE = labels.partition_state("4x4x4")


def condition(type_, reason="", message="", status="True"):
    return {"type": type_, "status": status, "reason": reason or type_, "message": message}


class Scene:
    """A recording. `job`, `workload` and `template` are those of the JobSet `train`."""

    def __init__(self, name):
        self.objects = recordings.objects(recordings.read(name))
        self.job = self.one("JobSet", "train")
        self.workload = next(iter(self.all("Workload", "jobset-train")), None)
        self.group = self.job["spec"]["replicatedJobs"][0]
        self.template = self.group["template"]["spec"]["template"]
        self.queue = self.one("ClusterQueue")

    def all(self, kind, prefix=""):
        return [o for o in self.objects if o["kind"] == kind and o["metadata"]["name"].startswith(prefix)]

    def one(self, kind, prefix=""):
        return self.all(kind, prefix)[0]

    def add(self, *objects):
        self.objects += objects

    def remove(self, kind, prefix=""):
        unwanted = {id(each) for each in self.all(kind, prefix)}
        self.objects = [each for each in self.objects if id(each) not in unwanted]

    def end(self, *jobs):
        for job in jobs:
            self.remove("JobSet", job)
            self.remove("Workload", f"jobset-{job}")
            self.remove("Slice", f"default-jobset-{job}")

    def cube(self, block, number):
        name = f"res-block-{block:04}-subblock-{number:04}"
        return [o for o in self.all("Node") if o["metadata"]["labels"][labels.SUB_BLOCK_NAME] == name]

    def ask(self, topology, replicas=1):
        self.template["metadata"]["annotations"][labels.SLICE_TOPOLOGY] = topology
        self.group["replicas"] = replicas

    def add_group(self, topology):
        group = copy.deepcopy(self.group) | {"name": f"more{len(self.job['spec']['replicatedJobs'])}"}
        group["template"]["spec"]["template"]["metadata"]["annotations"][labels.SLICE_TOPOLOGY] = topology
        self.job["spec"]["replicatedJobs"].append(group)

    def require(self, *expressions):
        required = self.template["spec"]["affinity"]["nodeAffinity"]
        required = required["requiredDuringSchedulingIgnoredDuringExecution"]
        keys = ("key", "operator", "values")
        required["nodeSelectorTerms"] = [
            {"matchExpressions": [dict(zip(keys, e, strict=True)) for e in expressions]}
        ]

    def set_quota(self, chips, **more):
        self.queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0] |= {
            "nominalQuota": chips,
            **more,
        }

    def kueue_says(self, text, *more):
        self.workload["status"]["conditions"] = [condition("QuotaReserved", "Pending", text, "False"), *more]

    def hand_made_slice(self, name, nodes, topology="4x4x4"):
        ids = [nodes[0]["metadata"]["labels"][labels.partition_id(topology)]]
        spec = {"type": "tpu7x", "topology": topology, "partitionIds": ids}
        self.add(
            resources.SLICE.manifest(name, spec=spec, status={"conditions": [condition("Ready", "ACTIVE")]})
        )


def pod(index, phase="Running", state=None, *, attempt=0, marks=None, **status):
    """A worker of the JobSet `train`."""
    marks = {
        labels.JOBSET_NAME: "train",
        labels.JOBSET_REPLICATED_JOB: "worker",
        labels.JOBSET_JOB_INDEX: str(index // 64),
        labels.JOBSET_RESTART_ATTEMPT: str(attempt),
        labels.COMPLETION_INDEX: str(index % 64),
    } | (marks or {})
    name = f"train-worker-{index // 64}-{index % 64}-a{attempt}"
    spec = {"nodeName": f"node-{index}", "containers": [{"name": "main", "image": "trainer:1"}]}
    status |= {"phase": phase, "containerStatuses": [{"name": "main", "state": state or {"running": {}}}]}
    made = resources.POD.manifest(name, "default", labels=marks, spec=spec, status=status)
    made["metadata"]["uid"] = f"uid-{name}"
    return made


def exited(code, second=0, reason="Error"):
    return {
        "terminated": {"exitCode": code, "reason": reason, "finishedAt": f"2027-01-01T00:00:{second:02}Z"}
    }


def event(subject, reason, message="", type_="Warning"):
    about = {"kind": subject["kind"]} | {key: subject["metadata"].get(key, "") for key in ("name", "uid")}
    name = f"{about['name']}.{reason.lower()}"
    return resources.EVENT.manifest(
        name,
        "default",
        involvedObject=about | {"namespace": "default"},
        type=type_,
        reason=reason,
        message=message,
    )
