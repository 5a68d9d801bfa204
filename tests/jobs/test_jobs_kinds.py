"""Every kind of job through its life, under the sandbox's controllers."""

import pytest

from tests.sandbox.bench import QUEUED, bare_bench, job_spec, jobset, template
from tpuctl.kube import resources


@pytest.fixture(scope="module")
def bench(lab):
    with bare_bench(lab, "small") as made:
        made.add_cubes(1)
        made.install()
        made.add_queues()
        yield made


def ray_cluster():
    head = template("2x2x1", seconds="inf")["spec"]["containers"][0] | {"resources": {}}
    workers = {
        "groupName": "tpu",
        "replicas": 1,
        "numOfHosts": 2,
        "template": template("2x2x2", seconds="inf"),
    }
    return {"headGroupSpec": {"template": {"spec": {"containers": [head]}}}, "workerGroupSpecs": [workers]}


def test_all_five_kinds(bench):
    run = bench.server.run
    group = {"size": 2, "workerTemplate": template("2x2x2", seconds="inf")}
    specs = {
        resources.JOB: job_spec("2x2x2", seconds="inf"),
        resources.JOBSET: jobset("", "2x2x2", seconds="inf")["spec"],
        resources.LWS: {"replicas": 2, "leaderWorkerTemplate": group},
        resources.RAY_CLUSTER: ray_cluster(),
        resources.RAY_JOB: {"rayClusterSpec": ray_cluster(), "shutdownAfterJobFinishes": True},
    }
    names = [kind.kind.lower() for kind in specs]
    bench.apply(
        *(k.manifest(k.kind.lower(), "default", labels=QUEUED, spec=spec) for k, spec in specs.items())
    )
    for name in names:
        run("jobs", "wait", name, "--for", "running", "--timeout", "120s", check=True)
        assert "[sandbox]" in run("jobs", "logs", name, "--worker", "1", check=True).out
    rows = run("jobs", "list", "-o", "json").json
    assert [(row["name"], row["state"], row["chips"]) for row in rows] == [
        (name, "running", 16 if name == "leaderworkerset" else 8) for name in names
    ]
    assert run("jobs", "wait", "leaderworkerset").code == 0
    assert run("jobs", "wait", "raycluster", "--for", "finished").code == 2

    run("jobs", "suspend", "leaderworkerset", check=True)
    assert [each["spec"]["active"] for each in bench.workloads("leaderworkerset")] == [False, False]
    run("jobs", "resume", "leaderworkerset", check=True)
    run("jobs", "wait", "leaderworkerset", "--timeout", "120s", check=True)

    run("jobs", "delete", *names, "--yes", "--wait", "--timeout", "120s", check=True)
    assert bench.pods() == bench.list(resources.WORKLOAD) == bench.list(resources.SLICE) == []


def test_a_failed_wait_shows_the_last_lines_of_the_pod_that_failed(bench):
    bench.apply(jobset("crash", "2x2x4", exit=7, worker=2))
    result = bench.server.run("jobs", "wait", "crash", "--timeout", "120s")
    assert result.code == 1
    assert "crash-worker-0-2" in result.out and "exited with code 7" in result.out
    assert "[sandbox] exited with code 7" in result.err


@pytest.mark.parametrize("code", [0, 1])
def test_submit_wait_with_a_ttl_of_zero(bench, code):
    options = ("--ttl", "0s", "--env", f"TPUCTL_SANDBOX_EXIT={code}", "--env", "TPUCTL_SANDBOX_SECONDS=0")
    result = bench.server.run("submit", "--topology", "2x2x1", "--wait", "--timeout", "120s", *options)
    assert (result.code, "deleted" in result.err) == (code, False), result.err
