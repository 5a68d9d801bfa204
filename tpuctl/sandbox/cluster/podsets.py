"""A job's pods as Kueue groups them."""

from tpuctl.sandbox.cluster.objects import Obj
from tpuctl.tpu.workloads import PodGroup, pod_groups


def pod_sets(job: Obj) -> list[PodGroup]:
    """Each template is part of `job`, so editing it edits the job. A LeaderWorkerSet gives one group."""
    one_group = job["kind"] == "LeaderWorkerSet"
    return [
        group._replace(name=group.name.lower(), replicas=1 if one_group else group.replicas)
        for group in pod_groups(job)
        if group.template
    ]
