"""A namespace's default ComputeClass, and what it does to slice jobs."""

from tpuctl.errors import Forbidden
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.records import Object
from tpuctl.reports import Finding
from tpuctl.tpu import labels

DEFAULT_LABELS = (labels.DEFAULT_CLASS, labels.DEFAULT_CLASS_NON_DAEMONSET)


class Namespace(Object, frozen=True):
    def default_classes(self, *, daemon_set: bool = False) -> list[str]:
        """What GKE writes into a new pod. Two names mean the labels disagree; no source says which wins."""
        keys = (labels.DEFAULT_CLASS,) if daemon_set else DEFAULT_LABELS
        return list(dict.fromkeys(name for key in keys if (name := self.metadata.labels.get(key))))

    @property
    def stranding(self) -> Finding | None:
        """The error to report if slice jobs are to run here."""
        names = self.default_classes()
        if not names:
            return None
        message = (
            f"Namespace {self.name} has the default ComputeClass {' or '.join(names)}. GKE adds its selector "
            "to every new pod and no slicing node matches it, so slice jobs there would never start."
        )
        fix = f"Use another namespace, or run `tpuctl classes default --unset -n {self.name}`."
        return Finding("error", "namespace-default-class", message, fix)


def read_namespace(kube: Kube, name: str) -> Namespace | None:
    """None, meaning unknown, when forbidden. One that does not exist yet has no default."""
    try:
        return kube.find(resources.NAMESPACE, name, into=Namespace) or Namespace()
    except Forbidden:
        return None
