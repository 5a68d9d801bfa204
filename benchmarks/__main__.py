"""Time tpuctl beside its peers, and print Markdown tables. Exits 1 if a target is missed."""

import argparse
import os
import sys
from contextlib import contextmanager

from benchmarks import commands, gpu_fleet, imports, pools, scale, wait_latency
from tests.harness.lab import Lab

SUITES = {
    "pools": pools,  # first, while this process is small: its children inherit its peak memory
    "commands": commands,
    "scale": scale,
    "gpu": gpu_fleet,
    "wait": wait_latency,
    "imports": imports,
}


class FreshLab(Lab):
    @contextmanager
    def apiserver(self):
        """Never a reused server, whose memory and history would colour the next measurement."""
        with Lab() as own, own.apiserver() as server:
            yield server


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--sizes", nargs="+", choices=commands.SIZES, default=list(commands.SIZES))
    parser.add_argument(
        "--runs", type=int, default=7, help="timed runs of each command, after one to warm up"
    )
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, medians of {options.runs} runs")
    with FreshLab() as lab:
        missed = [name for name in options.only if not SUITES[name].run(lab, options)]
    sys.exit(f"Targets missed in: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
