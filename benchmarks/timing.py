"""Timing whole processes, and printing the results as Markdown."""

import statistics
import subprocess
import sys
import time

# A child inherits its parent's peak memory, so the measured command gets a small parent.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
RSS_PER_MB = 1024 * 1024 if sys.platform == "darwin" else 1024


def _bash(line):
    return ["bash", "-e", "-o", "pipefail", "-c", line]


def seconds(line, env):
    """One run of a shell line, which must succeed."""
    started = time.perf_counter()
    done = subprocess.run(
        _bash(line), env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    took = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(f"`{line}` exited {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return took


def medians(lines, runs):
    """Takes turns over (line, env) pairs, so that all meet the same conditions. The first round warms up."""
    rounds = [[seconds(line, env) for line, env in lines] for _ in range(runs + 1)]
    return [statistics.median(samples) for samples in zip(*rounds[1:], strict=True)]


def peak_mb(line, env):
    output = subprocess.check_output([sys.executable, "-S", "-c", _PEAK, *_bash(line)], env=env)
    return int(output) / RSS_PER_MB


def print_table(title, headers, rows):
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print(
            "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    sys.stdout.flush()
