"""Every command as a whole process on a real API server, the everyday ones beside their peers."""

import re
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks import peers
from benchmarks.latency import delayed
from benchmarks.timing import medians, print_table, seconds
from tests.harness import background
from tpuctl.concurrency import map_concurrently
from tpuctl.sandbox import layout
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT, SandboxOptions
from tpuctl.tpu.topology import largest_shape

SIZES = {"small": (4, 3), "full": (144, 133)}  # cubes and jobs
_BLOCKS = 4
_BLOCK = layout.blocks(SandboxOptions())[0].name
_ROUND_TRIPS = (0, 0.05)
_SETUP = f"setup --yes --block {_BLOCK}"
_COMPLETE = "_TPUCTL_COMPLETE=complete_bash COMP_CWORD={} COMP_WORDS='tpuctl {}' tpuctl"


class Contest(NamedTuple):
    name: str
    ours: str
    peer: str
    floor: float
    tidy: str = "true"


_SUBMIT = Contest(
    "submit, busy fleet",
    "tpuctl submit ours --topology 4x4x4",
    peers.XPK_CREATE,
    5,
    "tpuctl jobs delete ours peer --yes --wait",
)
_IDLE_CONTESTS = (_SUBMIT._replace(name="submit, idle fleet"),)
_BUSY_CONTESTS = (
    _SUBMIT,
    Contest("capacity", "tpuctl capacity", peers.NODES_BY_CUBE, 4),
    Contest("jobs list", "tpuctl jobs list", peers.XPK_LIST, 3),
    Contest("slices list", "tpuctl slices list", peers.SLICES_WITH_JOBS, 1),
    Contest("reservations sub-blocks", "tpuctl reservations sub-blocks", peers.SUB_BLOCKS, 3),
    Contest("--help", "tpuctl --help", peers.XPK_HELP, 4),
    Contest("lint", "tpuctl lint peer.yaml", peers.XPK_HELP, 4),
    Contest("submit --dry-run", "tpuctl submit --topology 4x8x8 --dry-run", peers.XPK_HELP, 4),
    Contest("completion", _COMPLETE.format(2, "jobs "), peers.XPK_HELP, 4),
)
# Each list leaves the cluster as it found it. The first needs a free cube.
_WHILE_IDLE = (
    "slices create by-hand --topology 4x4x4",
    "slices describe by-hand",
    "slices trace by-hand --no-follow",
    "slices delete by-hand --yes --wait",
    "slices prune --yes",
)
_WHILE_BUSY = (
    _SETUP,
    "doctor",
    "cleanup --dry-run",
    f"credentials --kubeconfig scratch --project {PROJECT} --location {LOCATION} --cluster {CLUSTER}",
    "reservations list",
    "reservations blocks",
    "reservations maintenance",
    "pools list",
    f"pools create --block {_BLOCK} --dry-run",
    "pools delete --all --dry-run || true",  # refused: every pool is in use
    "capacity --topology 4x8x8 || true",  # the answer is no
    "submit extra --topology 4x4x4",
    "jobs why extra",
    "jobs suspend extra",
    "jobs resume extra",
    "jobs delete extra --yes --wait",
    "jobs describe job-0",
    "jobs wait job-0 --for running",
    "jobs logs job-0",
    "metrics",
    "classes create burst --rule family=n4,spot --rule family=n4 --yes",
    "classes list",
    "classes describe burst",
    "classes default",
    "classes explain -f peer.yaml",
    "classes guard --admin user:admin --dry-run",
    "classes delete burst --yes",
    "gpu list",
    "gpu doctor",
    "gpu setup --yes",
    "gpu submit share --image cuda --core 25 --memory 4Gi --dry-run",
    "gpu env $GPU_POD",
    "gpu verify $GPU_POD",
    "gpu why $GPU_POD",
    "gpu alerts",
)
# The sandbox's proxy would slow the rest down, but these check that they reach the endpoint GKE names.
_THROUGH_SANDBOX = ("setup", "doctor", "cleanup", "pools", "reservations", "metrics", "classes")


def run(lab, options):
    by_command, contests, once = {}, [], {}
    for size in options.sizes:
        cubes, jobs = SIZES[size]
        with lab.sandbox("real", blocks=_BLOCKS, sub_blocks=cubes, gpu_nodes=2) as sandbox:
            env = peers.with_peers(sandbox.env)
            once.setdefault("setup, first run", []).append(seconds(f"tpuctl {_SETUP}", env))
            env["GPU_POD"] = _start_gpu_pod(sandbox)
            seconds("tpuctl submit peer --topology 4x4x4 --dry-run > peer.yaml", env)
            contests += _hold_each(_IDLE_CONTESTS, sandbox, env, size, options.runs)
            _time_each(_WHILE_IDLE, sandbox, env, by_command)
            _start_jobs(sandbox, cubes, jobs)
            _time_each(_WHILE_BUSY, sandbox, env, by_command)
            contests += _hold_each(_BUSY_CONTESTS, sandbox, env, size, options.runs)
            once.setdefault("cleanup", []).append(seconds("tpuctl cleanup --yes", env))
    headers = ("Command", "Cluster", "Added ms", "tpuctl, s", "Peer, s", "Ratio", "Floor")
    order = [each.name for each in (*_IDLE_CONTESTS, *_BUSY_CONTESTS)]
    contests.sort(key=lambda row: order.index(row[0]))
    print_table("Beside the peers", headers, contests)
    columns = [f"{size}, +{trip * 1000:.0f} ms" for size in options.sizes for trip in _ROUND_TRIPS]
    rows = [(f"`{re.split(' --project| [|]', line)[0]}`", *times) for line, times in by_command.items()]
    print_table("Every other command, seconds of one run", ("Command", *columns), rows)
    print_table("Run once, seconds", ("Command", *options.sizes), [(key, *row) for key, row in once.items()])
    local = ("tpuctl sandbox run -- true", "tpuctl demo")
    shell = lab.shell().env
    print_table(
        "Without a cluster, seconds", ("Command", "Time"), [(f"`{x}`", seconds(x, shell)) for x in local]
    )
    # On a small cluster kubectl is done before Python has started, so the floors are for the full size.
    return all(ratio >= floor for _, size, *_, ratio, floor in contests if size == "full")


@contextmanager
def _placing(sandbox, env, round_trip):
    """Yields a function that pairs a line with the environment to run it in."""
    direct = env | {"KUBECONFIG": str(sandbox.apiserver.kubeconfig)}
    with delayed(direct, round_trip) as near, delayed(env, round_trip) as proxied:

        def place(line, leader=None):
            through = (leader or line).removeprefix("tpuctl ").startswith(_THROUGH_SANDBOX)
            return line, proxied if through else near

        yield place


def _time_each(lines, sandbox, env, by_command):
    for round_trip in _ROUND_TRIPS:
        with _placing(sandbox, env, round_trip) as place:
            for line in lines:
                by_command.setdefault(line, []).append(seconds(*place(f"tpuctl {line}")))


def _hold_each(contests, sandbox, env, size, runs):
    for round_trip in _ROUND_TRIPS:
        with _placing(sandbox, env, round_trip) as place:
            for contest in contests:
                lines = [place(line, contest.ours) for line in (contest.ours, contest.peer, contest.tidy)]
                ours, peer, _ = medians(lines, runs)
                ratio = round(peer / ours, 1)
                yield contest.name, size, round(round_trip * 1000), ours, peer, ratio, contest.floor


def _start_jobs(sandbox, cubes, jobs):
    """A pod on every node: one cube a job, and the first takes what is left."""

    def start(index):
        shape = largest_shape(1 if index else cubes - jobs + 1)
        forever = "--env=TPUCTL_SANDBOX_SECONDS=inf"
        sandbox.run("submit", f"job-{index}", f"--topology={shape}", forever, "--skip-checks", check=True)

    map_concurrently(start, range(jobs), limit=2)
    for index in range(jobs):
        sandbox.run("jobs", "wait", f"job-{index}", "--for=running", check=True, timeout=1200)


def _start_gpu_pod(sandbox):
    sandbox.run("gpu", "setup", "--yes", check=True)
    share = ("--image=cuda", "--core=25", "--memory=4Gi", "--env=TPUCTL_SANDBOX_SECONDS=inf")
    sandbox.run("gpu", "submit", "served", *share, check=True)
    query = ("get", "pods", "--field-selector=status.phase=Running", "-o=jsonpath={.items[*].metadata.name}")
    return background.eventually(lambda: sandbox.kubectl(*query).out)
