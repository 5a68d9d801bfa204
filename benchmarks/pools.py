"""Creates a block's pools with tpuctl, then the same pools with real gcloud, each on a fresh sandbox.

python -m benchmarks.pools [--sub-blocks 144] [--pool-seconds 20]

The row `setup` is the same pools made by `tpuctl setup`, with the controllers and queues.
gcloud gets its quickest form: several `create --async` at once, then `list` until all pools run.
Exits 1 if tpuctl misses the time or the memory target, which hold for the default size.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.cloud.tap import tpu_pools
from tests.harness.lab import Lab
from tests.harness.process import TPUCTL
from tests.harness.tools import find_tool
from tpuctl.cloud.policies import PolicySpec
from tpuctl.cloud.pools import NodeOptions, PoolSpec, Target
from tpuctl.provision.pool_request import MAX_OPERATIONS
from tpuctl.sandbox import layout
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE, SandboxOptions
from tpuctl.settings import ClusterRef

_TIME_TARGET = 1.25
_MEMORY_TARGET_MB = 300
_RSS_PER_MB = 1024 * 1024 if sys.platform == "darwin" else 1024


@dataclass
class Cost:
    processes: int
    seconds: float
    cpu_seconds: float
    largest_process_mb: float


class Meter:
    def __init__(self, sandbox):
        self._env, self._usages, self._started = sandbox.env, [], time.monotonic()

    def run(self, *argv):
        process = subprocess.Popen(argv, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, argv)
        self._usages.append(usage)
        return output

    def cost(self):
        return Cost(
            len(self._usages),
            time.monotonic() - self._started,
            sum(usage.ru_utime + usage.ru_stime for usage in self._usages),
            max(usage.ru_maxrss for usage in self._usages) / _RSS_PER_MB,
        )


def with_tpuctl(meter, _):
    meter.run(*TPUCTL, "pools", "create", "--yes")


def with_setup(meter, _):
    meter.run(*TPUCTL, "setup", "--yes")


def with_gcloud(meter, options):
    gcloud, ref = str(find_tool("gcloud")), ClusterRef(PROJECT, LOCATION, CLUSTER)
    [block] = layout.blocks(SandboxOptions(sub_blocks=options.sub_blocks))
    targets = [Target(PROJECT, RESERVATION, block.name, name) for name in block.sub_blocks]
    specs = [PoolSpec(f"pool-{n}", ZONE, "wp", target, NodeOptions()) for n, target in enumerate(targets)]
    meter.run(gcloud, *PolicySpec(PROJECT, LOCATION, "wp", "4x4x4", "PROVISION_ONLY").argv()[1:])
    with ThreadPoolExecutor(options.gcloud_parallel) as threads:
        list(threads.map(lambda spec: meter.run(gcloud, *spec.argv(ref)[1:], "--async"), specs))
    listing = ("container", "node-pools", "list", f"--cluster={CLUSTER}", f"--location={LOCATION}")
    while "PROVISIONING" in {
        pool["status"] for pool in json.loads(meter.run(gcloud, *listing, "--format=json"))
    }:
        pass


def measure(lab, create, options):
    with lab.sandbox(sub_blocks=options.sub_blocks, pool_seconds=options.pool_seconds) as sandbox:
        meter = Meter(sandbox)
        create(meter, options)
        cost = meter.cost()
        states = [pool["status"] for pool in tpu_pools(sandbox).values()]
    assert states == ["RUNNING"] * options.sub_blocks, states
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sub-blocks", type=int, default=144)
    parser.add_argument("--pool-seconds", type=float, default=20)
    parser.add_argument("--gcloud-parallel", type=int, default=2 * os.cpu_count(), help="0 leaves gcloud out")
    options = parser.parse_args()
    critical_path = math.ceil(options.sub_blocks / MAX_OPERATIONS) * options.pool_seconds
    with Lab() as lab:
        costs = {"tpuctl": measure(lab, with_tpuctl, options), "setup": measure(lab, with_setup, options)}
        if options.gcloud_parallel:
            costs["gcloud"] = measure(lab, with_gcloud, options)
    ours = costs["tpuctl"]
    print(f"{options.sub_blocks} pools; critical path {critical_path:g} s; {os.cpu_count()} cores")
    print("tool    processes  seconds  x path  x tpuctl  CPU seconds  largest process (MB)")
    for name, cost in costs.items():
        ratios = f"{cost.seconds / critical_path:6.2f}  {cost.seconds / ours.seconds:8.2f}"
        work = f"{cost.cpu_seconds:11.1f}  {cost.largest_process_mb:20.0f}"
        print(f"{name:6}  {cost.processes:9}  {cost.seconds:7.1f}  {ratios}  {work}")
    slowest = max(ours.seconds, costs["setup"].seconds)
    largest = max(ours.largest_process_mb, costs["setup"].largest_process_mb)
    return int(slowest > _TIME_TARGET * critical_path or largest > _MEMORY_TARGET_MB)


if __name__ == "__main__":
    sys.exit(main())
