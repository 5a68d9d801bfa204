"""A block's 144 pools made by tpuctl, and by real gcloud, each on a fresh sandbox.

gcloud gets its quickest form: several `create --async` at once, then `list` until all pools run.
"""

import json
import math
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.timing import RSS_PER_MB, print_table
from tests.cloud.tap import tpu_pools
from tests.harness.process import TPUCTL
from tests.harness.tools import find_tool
from tpuctl.cloud.policies import PolicySpec
from tpuctl.cloud.pools import NodeOptions, PoolSpec, Target
from tpuctl.provision.hardware.pool_request import MAX_OPERATIONS
from tpuctl.sandbox import layout
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, RESERVATION, ZONE, SandboxOptions
from tpuctl.settings import ClusterRef

_POOLS = 144
_POOL_SECONDS = 20
_TIME_TARGET = 1.25
_MEMORY_TARGET_MB = 300


@dataclass
class Cost:
    processes: int
    seconds: float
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
            max(usage.ru_maxrss for usage in self._usages) / RSS_PER_MB,
        )


def with_tpuctl(meter):
    meter.run(*TPUCTL, "pools", "create", "--yes")


def with_setup(meter):
    meter.run(*TPUCTL, "setup", "--yes")


def with_gcloud(meter):
    gcloud, ref = str(find_tool("gcloud")), ClusterRef(PROJECT, LOCATION, CLUSTER)
    [block] = layout.blocks(SandboxOptions(sub_blocks=_POOLS))
    targets = [Target(PROJECT, RESERVATION, block.name, name) for name in block.sub_blocks]
    specs = [PoolSpec(f"pool-{n}", ZONE, "wp", target, NodeOptions()) for n, target in enumerate(targets)]
    meter.run(gcloud, *PolicySpec(PROJECT, LOCATION, "wp", "4x4x4", "PROVISION_ONLY").argv()[1:])
    with ThreadPoolExecutor(2 * os.cpu_count()) as threads:
        list(threads.map(lambda spec: meter.run(gcloud, *spec.argv(ref)[1:], "--async"), specs))
    listing = ("container", "node-pools", "list", f"--cluster={CLUSTER}", f"--location={LOCATION}")
    while "PROVISIONING" in {
        pool["status"] for pool in json.loads(meter.run(gcloud, *listing, "--format=json"))
    }:
        pass


def measure(lab, create):
    with lab.sandbox(sub_blocks=_POOLS, pool_seconds=_POOL_SECONDS) as sandbox:
        meter = Meter(sandbox)
        create(meter)
        cost = meter.cost()
        states = [pool["status"] for pool in tpu_pools(sandbox).values()]
    assert states == ["RUNNING"] * _POOLS, states
    return cost


def run(lab, _):
    critical_path = math.ceil(_POOLS / MAX_OPERATIONS) * _POOL_SECONDS
    ways = {"tpuctl pools create": with_tpuctl, "tpuctl setup": with_setup, "gcloud": with_gcloud}
    costs = {name: measure(lab, create) for name, create in ways.items()}
    rows = [
        (name, cost.processes, cost.seconds, cost.seconds / critical_path, round(cost.largest_process_mb))
        for name, cost in costs.items()
    ]
    headers = ("Tool", "Processes", "Seconds", "Times the critical path", "Largest process, MB")
    print_table(f"{_POOLS} pools, with a critical path of {critical_path} s", headers, rows)
    return all(ratio <= _TIME_TARGET and memory <= _MEMORY_TARGET_MB for *_, ratio, memory in rows[:2])
