"""Hardware and stand-in controllers. They speak only the Kubernetes API."""

from tpuctl.sandbox.cluster.assembly import Cluster

__all__ = ["Cluster"]
