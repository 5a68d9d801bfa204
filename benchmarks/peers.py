"""What people run today for the same answers, as shell lines."""

import os
import shlex
import shutil
from pathlib import Path

from tests.harness.tools import find_tool
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE
from tpuctl.tpu import labels

_CUBES = (
    f'[.items[].metadata.labels] | group_by(."{labels.partition_id("4x4x4")}")[]'
    f' | [.[0]."{labels.NODE_POOL}", length, .[0]."{labels.partition_state("4x4x4")}"] | @tsv'
)
_SLICES = (
    '([.items[] | select(.kind == "Workload")'
    " | {key: .metadata.name, value: .metadata.ownerReferences[0].name}] | from_entries) as $jobs"
    ' | .items[] | select(.kind == "Slice") | [.metadata.name, .spec.topology, .status.conditions[0].reason,'
    f' $jobs[.metadata.annotations."{labels.OWNER_WORKLOAD}" // ""]] | @tsv'
)

NODES_BY_CUBE = f"kubectl get nodes -o json | jq -r {shlex.quote(_CUBES)}"
SLICES_WITH_JOBS = f"kubectl get slices,workloads -o json | jq -r {shlex.quote(_SLICES)}"
XPK_HELP = "xpk --help"
XPK_LIST = (
    f"PATH=$HOME/instant:$PATH xpk workload list --cluster {CLUSTER} --project {PROJECT} --zone {ZONE}"
    " --no-dependency-auto-download"
)
_CONFIG_MAP = "kubectl get configmap kube-root-ca.crt --ignore-not-found -o=custom-columns=ConfigData:data"
# The calls of `xpk workload create`, without xpk's own start-up and without its image upload.
XPK_CREATE = "; ".join(
    (
        "kubectl get workloads -o=custom-columns='Jobset:.metadata.ownerReferences[0].name'",
        _CONFIG_MAP,
        "kubectl get topology",
        "kubectl get deployment kueue-controller-manager -n kueue-system -o jsonpath={.spec.template}",
        _CONFIG_MAP,
        _CONFIG_MAP,
        "kubectl apply -f peer.yaml",
        # The sandbox refuses these two at once, which can only favour the peer.
        f"gcloud monitoring dashboards list --project={PROJECT} || true",
        f"gcloud container clusters list --project={PROJECT} --filter=name={CLUSTER} || true",
    )
)
_OF_RESERVATION = f"{RESERVATION} --zone={ZONE}"
SUB_BLOCKS = (
    f"for block in $(gcloud compute reservations blocks list {_OF_RESERVATION} --format='value(name)'); do"
    f" gcloud compute reservations sub-blocks list {_OF_RESERVATION} --block-name=$block; done;"
    f" gcloud container node-pools list --cluster={CLUSTER} --location={LOCATION}"
)


def with_peers(env):
    """`env`, with every peer on its PATH, and in $HOME/instant a gcloud and a pip that return at once."""
    for name in ("jq", "xpk"):
        if not shutil.which(name):
            raise SystemExit(f"The benchmarks need {name} on PATH: see docs/benchmarks.md.")
    home = Path(env["HOME"])
    for folder, name, body in (
        ("peers", "kubectl", None),
        ("peers", "gcloud", None),
        ("instant", "gcloud", f"#!/bin/sh\necho {LOCATION}\n"),
        # xpk asks pip for a newer release on every run, which takes 8 s to fail without a network.
        ("instant", "pip", "#!/bin/sh\nexit 1\n"),
    ):
        path = home / folder / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        if body:
            path.write_text(body)
            path.chmod(0o700)
        else:
            path.symlink_to(find_tool(name))
    return env | {"PATH": f"{home / 'peers'}{os.pathsep}{env['PATH']}"}
