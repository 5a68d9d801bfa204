"""How long after a job ends does a wait exit? On a real API server, beside `kubectl wait`.

python -m benchmarks.wait_latency [--runs 10]
"""

import argparse
import statistics
import subprocess
import sys
import time

from tests.harness import recordings
from tests.harness.lab import Lab
from tests.harness.process import TPUCTL
from tests.harness.tools import find_tool
from tests.jobs.scenes import Scene, condition
from tpuctl.kube.resources import JOBSET

LIMIT_SECONDS = 0.25
SETTLE_SECONDS = 3


def reaction(server, argv):
    """From sending the write that completes the job to the exit of the waiting process."""

    def set_conditions(*conditions):
        server.kube.patch(
            JOBSET, "train", "default", {"status": {"conditions": conditions}}, subresource="status"
        )

    set_conditions()
    with subprocess.Popen(
        argv, env=server.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        time.sleep(SETTLE_SECONDS)
        assert process.poll() is None, f"{argv} did not wait"
        started = time.perf_counter()
        set_conditions(condition("Completed"))
        assert process.wait() == 0, f"{argv} failed"
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    commands = {
        "tpuctl jobs wait": [*TPUCTL, "jobs", "wait", "train", "--timeout=60s"],
        "kubectl wait": [
            find_tool("kubectl"),
            "wait",
            "jobset/train",
            "--for=condition=Completed",
            "--timeout=60s",
        ],
    }
    with Lab() as lab, lab.apiserver() as server:
        server.load([*recordings.slicing_crds(), Scene("life-3-admitted").job])
        rounds = [[reaction(server, argv) for argv in commands.values()] for _ in range(runs)]
    samples = list(zip(*rounds, strict=True))
    for name, seconds in zip(commands, samples, strict=True):
        print(f"{name:18}median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s")
    return int(statistics.median(samples[0]) > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
