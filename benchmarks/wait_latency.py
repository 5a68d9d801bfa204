"""How long after a job ends a wait exits, on a real API server, beside `kubectl wait`."""

import statistics
import subprocess
import time

from benchmarks.timing import print_table
from tests.harness import recordings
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


def run(lab, options):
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
    with lab.apiserver() as server:
        server.load([*recordings.slicing_crds(), Scene("life-3-admitted").job])
        rounds = [[reaction(server, argv) for argv in commands.values()] for _ in range(options.runs)]
    samples = zip(commands, zip(*rounds, strict=True), strict=True)
    rows = [(name, round(statistics.median(took) * 1000), round(max(took) * 1000)) for name, took in samples]
    print_table("From a job's end to the wait's exit", ("Command", "Median, ms", "Worst, ms"), rows)
    return rows[0][1] <= LIMIT_SECONDS * 1000
