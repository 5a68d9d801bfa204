"""Following the Workloads that the caller may see. A researcher sees only those of their own namespace."""

from tpuctl.cluster.workloads import Workload
from tpuctl.errors import ApiMissing, Forbidden
from tpuctl.kube import resources
from tpuctl.kube.records import Record
from tpuctl.kube.watch import Mirror, Watcher
from tpuctl.session import Session


def follow_workloads(session: Session, watcher: Watcher) -> tuple[Mirror[Workload], bool]:
    try:
        session.kube.call("GET", resources.WORKLOAD.path(), query={"limit": 1}, into=Record)
    except (Forbidden, ApiMissing):
        return watcher.follow(resources.WORKLOAD, session.namespace, into=Workload, optional=True), False
    return watcher.follow(resources.WORKLOAD, into=Workload), True
