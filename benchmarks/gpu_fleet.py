"""`gpu list` on 1,000 nodes and 8,000 pods, beside kubectl piped to jq."""

import shlex
import statistics
import time

from benchmarks.timing import print_table
from tests.gpu.gpu_objects import HAMI, K, asking, device, device_crd, node, placed, share
from tests.harness.tools import find_tool

_FLOOR = 3
CARDS = 8
COLUMNS = ("node", "minor", "uuid", "healthy", "core_allocated", "memory_allocated_bytes", "pods")
# Indexed by card first, so that jq's work is linear too.
JQ_PROGRAM = """
def amount: tostring | if endswith("Gi") then (.[:-2] | tonumber) * 1073741824
  elif endswith("Mi") then (.[:-2] | tonumber) * 1048576 else tonumber end;
def total(name): map(.resources["koordinator.sh/" + name] // 0 | amount) | add // 0;
([.items[] | select(.kind == "Pod" and .spec.nodeName and .status.phase != "Succeeded"
    and .status.phase != "Failed") | . as $pod
  | (.metadata.annotations["scheduling.koordinator.sh/device-allocated"] // "{}" | fromjson | .gpu // [])[]
  | {card: "\\($pod.spec.nodeName)/\\(.minor)", pod: "\\($pod.metadata.namespace)/\\($pod.metadata.name)",
     resources}]
 | group_by(.card) | map({key: .[0].card, value: .}) | from_entries) as $held
| [.items[] | select(.kind == "Device") | .metadata.name as $node | (.spec.devices // [])[]
  | select(.type == "gpu") | ($held["\\($node)/\\(.minor)"] // []) as $shares
  | {node: $node, minor, uuid: .id, healthy: .health, core_allocated: ($shares | total("gpu-core")),
     memory_allocated_bytes: ($shares | total("gpu-memory")), pods: ($shares | map(.pod))}]
"""


def fill(server, nodes=1000, pods=8000):
    """Nodes of eight cards, and pods of a quarter or half a card that go two to a card."""
    hosts = [f"gpu-{index:04}" for index in range(nodes)]
    server.load([device_crd(), *map(node, hosts), *(device(host, CARDS) for host in hosts)])
    server.load([_pod(index, hosts[index % nodes], index // nodes // 2 % CARDS) for index in range(pods)])


def _pod(index, host, minor):
    percent, qos = (25, "BE") if index % 3 else (50, "LS")
    labels = HAMI | {K + "qosClass": qos}
    return placed(
        f"share-{index:05}", host, [share(host, minor, percent)], amounts=asking(percent), labels=labels
    )


def peer_command():
    """A shell line that prints the COLUMNS of `tpuctl gpu list -o json`."""
    kubectl = [str(find_tool("kubectl")), "get", "devices.scheduling.koordinator.sh,pods", "-A", "-o", "json"]
    return f"{shlex.join([*kubectl, '--chunk-size=0'])} | {shlex.join([str(find_tool('jq')), JQ_PROGRAM])}"


def compare(server, rounds):
    """Median seconds of tpuctl and of the peer, taking turns. Both must give the same table."""
    ours, theirs = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        listed = server.run("gpu", "list", "-o", "json", check=True)
        between = time.perf_counter()
        piped = server.program("sh", "-c", peer_command(), check=True)
        ours.append(between - began)
        theirs.append(time.perf_counter() - between)
        assert [{key: card[key] for key in COLUMNS} for card in listed.json] == piped.json
    return statistics.median(ours), statistics.median(theirs)


def run(lab, options):
    with lab.apiserver() as server:
        fill(server)
        ours, peer = compare(server, options.runs)
    row = (ours, peer, round(peer / ours, 1), _FLOOR)
    print_table("gpu list", ("tpuctl, s", "kubectl and jq, s", "Ratio", "Floor"), [row])
    return peer / ours >= _FLOOR
