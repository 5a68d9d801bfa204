"""`capacity` and `submit` on nodes as bulky as real ones, and on ten times as many."""

from benchmarks import peers
from benchmarks.fleet import fill
from benchmarks.timing import medians, peak_mb, print_table

_NODES = 2304
_FLOOR = 4
_MEMORY_TARGET_MB = 250
_SUBMITS = ("tpuctl submit --topology 4x8x8", "tpuctl submit --topology 16x24x24")


def run(lab, options):
    with lab.apiserver() as server:
        fill(server, _NODES, pods=False)
        env = peers.with_peers(server.env)
        ours, peer = medians([("tpuctl capacity", env), (peers.NODES_BY_CUBE, env)], options.runs)
        memory = peak_mb("tpuctl capacity", env)
        submits = medians([(line, env) for line in _SUBMITS], options.runs)
    with lab.apiserver() as server:
        fill(server, 10 * _NODES, pods=False)
        [tenfold] = medians([("tpuctl capacity", server.env)], options.runs)
        tenfold_memory = peak_mb("tpuctl capacity", server.env)
        tenfold_submits = medians([(line, server.env) for line in _SUBMITS], options.runs)
    rows = [
        (_NODES, ours, round(memory), peer, round(peer / ours, 1)),
        (10 * _NODES, tenfold, round(tenfold_memory), "-", "-"),
    ]
    print_table("capacity at scale", ("Nodes", "tpuctl, s", "Peak MB", "kubectl and jq, s", "Ratio"), rows)
    rows = zip((f"`{line}`" for line in _SUBMITS), submits, tenfold_submits, strict=True)
    print_table("submit at scale, seconds", ("Command", f"{_NODES} nodes", f"{10 * _NODES} nodes"), rows)
    linear = tenfold <= 10 * ours and tenfold_memory <= 10 * memory
    return peer / ours >= _FLOOR and memory <= _MEMORY_TARGET_MB and linear
