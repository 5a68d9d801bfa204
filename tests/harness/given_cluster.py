"""A throwaway cluster that the contributor provides, on which setup installs the real controllers."""

from contextlib import contextmanager
from pathlib import Path

import filelock

from tests.harness.background import eventually
from tpuctl.cluster.jobs import JOB_RESOURCES
from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.tpu import labels


@contextmanager
def sandbox_on(lab, kubeconfig: Path, manifests: Path, **options):
    """Empties the cluster first rather than last: a killed run does no harm, and a failure can be studied."""
    env = {"TPUCTL_MANIFESTS_DIR": manifests}
    with (
        filelock.FileLock(f"{kubeconfig}.tpuctl-tests.lock"),
        lab.sandbox("controllers", env, kubeconfig=kubeconfig, real_controllers=True, **options) as sandbox,
    ):
        end_all_work(sandbox.kube)
        # Nodes of an earlier sandbox belong to no pool that this one knows.
        _delete_all(sandbox.kube, resources.NODE, labels=labels.NODE_POOL)
        sandbox.run("cleanup", "--all", "--yes", check=True)
        yield sandbox


def end_all_work(kube):
    for resource in (*JOB_RESOURCES, resources.POD, resources.WORKLOAD):
        _delete_all(kube, resource, "default")
    _delete_all(kube, resources.SLICE)


def _delete_all(kube, resource, namespace=None, **selection):
    def none_left():
        found = kube.list_if_installed(resource, namespace, into=Object, metadata_only=True, **selection)
        for item in found:
            if not item.metadata.deletion_timestamp:
                kube.delete(resource, item.name, namespace)
        return not found

    eventually(none_left, seconds=180)
