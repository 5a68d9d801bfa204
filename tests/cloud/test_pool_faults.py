"""Whatever goes wrong on the way, each sub-block ends with exactly one pool."""

import itertools
import threading
from collections import Counter

import pytest

from tests.cloud.tap import CLUSTER_PATH, NAMED, ask, tapped, tpu_pools
from tests.harness.background import eventually
from tpuctl.clock import Deadline
from tpuctl.cloud.client import Google
from tpuctl.cloud.operations import ClusterOperations, GkeOperation
from tpuctl.concurrency import map_concurrently
from tpuctl.sandbox.options import CLUSTER, LOCATION, PROJECT
from tpuctl.settings import ClusterRef, Settings

SANDBOX_OPTIONS = {"sub_blocks": 3, "pool_seconds": 0.3}
CREATE = ("pools", "create", "--yes", "-o", "json")


def actions(result):
    return Counter(change["action"] for change in result.json if change["kind"] == "NodePool")


def assert_one_running_pool_per_sub_block(sandbox):
    pools = tpu_pools(sandbox).values()
    targets = sorted(pool["config"]["reservationAffinity"]["values"][0][-4:] for pool in pools)
    assert targets == ["0001", "0002", "0003"]
    assert {pool["status"] for pool in pools} == {"RUNNING"}


def is_creation(call):
    return call.method == "POST" and call.path.endswith("/nodePools")


def kill_at(sandbox, fatal):
    """SIGKILL `pools create` at the first request that is `fatal`. That request still arrives."""
    running = []

    def answer(call):
        if fatal(call):
            eventually(lambda: running)[0].kill()
            ask(sandbox, call.method, call.path, call.body)
            return 503, {}
        return None

    with tapped(sandbox, answer) as tap, sandbox.popen(*CREATE, env=tap.env) as process:
        running.append(process)
        process.communicate()
    assert process.returncode == -9


def test_a_run_killed_at_each_stage_is_finished_by_the_next(box):
    kill_at(box, lambda call: call.path.endswith("/resourcePolicies"))
    kill_at(box, is_creation)
    assert tpu_pools(box)
    box.run(*CREATE, check=True)
    assert_one_running_pool_per_sub_block(box)


def test_a_stock_out_fails_one_pool_and_a_rerun_mends_it_with_its_options(box):
    box.fault("stock-out", sub_block=2)
    account = "nodes@sandbox-project.iam.gserviceaccount.com"
    first = box.run(*CREATE, "--service-account", account, "--node-label", "team=a")
    [failed] = [change for change in first.json if change["action"] == "failed"]
    assert (first.code, actions(first)["created"]) == (1, 2)
    assert "GCE_STOCKOUT" in failed["detail"]
    assert f"Failed: {failed['name']}" in first.err
    listed = {pool["name"]: pool for pool in box.run("pools", "list", "-o", "json").json}
    assert (listed[failed["name"]]["status"], listed[failed["name"]]["nodes"]) == ("ERROR", 0)

    assert actions(box.run(*CREATE, check=True)) == {"created": 1, "unchanged": 2}
    assert_one_running_pool_per_sub_block(box)
    config = tpu_pools(box)[failed["name"]]["config"]
    assert (config["serviceAccount"], config["labels"]) == (account, {"team": "a"})


def test_a_run_killed_while_it_replaces_a_pool_is_finished_by_the_next(box):
    box.fault("stock-out")
    assert box.run(*CREATE).code == 1
    kill_at(box, lambda call: call.method == "DELETE")
    box.run(*CREATE, check=True)
    assert_one_running_pool_per_sub_block(box)


def test_two_runs_at_once_both_wait_for_the_same_pools(box):
    # Neither may create before both have planned.
    both = threading.Barrier(2, timeout=120)

    def answer(call):
        if is_creation(call) and call.body["nodePool"]["name"].endswith("001") and not both.broken:
            both.wait()
            both.abort()

    with tapped(box, answer) as tap:
        runs = [box.popen(*CREATE, "--parallel", "1", env=tap.env) for _ in range(2)]
        complaints = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], complaints
    assert sum(map(is_creation, tap.calls)) >= 6
    assert_one_running_pool_per_sub_block(box)


def test_slow_operations_do_not_hide_the_end_of_the_others(small_sandbox, monkeypatch):
    rounds, noticed = itertools.count(1), []
    names = [f"{speed}-{number}" for number in range(50) for speed in ("slow", "quick")]

    def answer(call):
        """The slow ones end once the quick ones' ends were noticed, or else long after."""
        now = next(rounds)
        ended = names if len(noticed) >= 50 or now > 20 else names[1::2] if now > 3 else ()
        listed = [
            {"name": name, "status": "DONE" if name in ended else "RUNNING", "targetLink": CLUSTER_PATH}
            for name in names
        ]
        return 200, {"operations": listed}

    with tapped(small_sandbox, answer) as tap:
        for name, value in (tap.env | {"CLOUDSDK_AUTH_ACCESS_TOKEN": "any"}).items():
            monkeypatch.setenv(name, value)
        operations = ClusterOperations(Google(Settings()), ClusterRef(PROJECT, LOCATION, CLUSTER))

        def wait_for(name):
            noticed.append(operations.finished(GkeOperation(name), Deadline(60)).name)

        map_concurrently(wait_for, names, limit=100)
    assert (set(noticed[:50]), len(tap.calls) <= 20) == (set(names[1::2]), True)


def test_lost_replies_throttling_and_a_flaky_network_are_ridden_out(box):
    box.fault("lose-create-reply", count=2)
    box.fault("rate-limit", count=1)
    box.fault("operation-quota", limit=2)
    box.fault("google-flaky", percent=20)
    result = box.run(*CREATE, "-v", check=True)
    box.fault("google-recover")
    assert actions(result) == {"created": 3}
    assert all(f"-> {status}" in result.err for status in (403, 409, 429))
    assert_one_running_pool_per_sub_block(box)


def test_a_busy_cluster_is_waited_for_and_a_timeout_says_so(box):
    box.fault("busy-cluster", duration="1h")
    late = box.run(*CREATE, "--timeout", "3s")
    assert late.code == 124
    assert "again" in late.err

    with box.popen(*CREATE) as process:
        assert any("busy with another operation" in line for line in process.stderr)
        box.fault("google-recover")
        process.communicate()
    assert process.returncode == 0
    assert_one_running_pool_per_sub_block(box)


@pytest.mark.parametrize(
    ("status", "error", "code", "words"),
    [
        (403, {"message": "Required 'container.clusters.update' permission"}, 4, "container.clusters.update"),
        (403, {"message": "Insufficient regional quota to satisfy request"}, 1, "Failed: tpu7x-"),
    ],
)
def test_a_missing_role_stops_the_run_but_a_used_up_quota_fails_one_pool(box, status, error, code, words):
    turns = itertools.count()
    with tapped(
        box, lambda call: is_creation(call) and not next(turns) and (status, {"error": error})
    ) as tap:
        result = box.run(*CREATE, "--parallel", "1", env=tap.env)
    assert (result.code, len(tpu_pools(box))) == (code, 2 if code == 1 else 0)
    assert words in result.err


def test_naming_cluster_a_sends_nothing_to_the_current_cluster_b(box, small_server):
    other = small_server()
    on_b = {"KUBECONFIG": other.kubeconfig}
    box.run(*CREATE, *NAMED, "--count", "1", env=on_b, check=True)
    [pool] = box.run("pools", "list", "-o", "json", *NAMED, env=on_b).json
    assert pool["nodes"] == 16

    # Not even when B's context carries A's name.
    impostor = other.kubeconfig.with_name("impostor")
    impostor.write_text(other.kubeconfig.read_text().replace('"small"', f'"{box.context}"'))
    box.run("pools", "delete", pool["name"], "--yes", env={"KUBECONFIG": impostor}, check=True)
    assert tpu_pools(box) == {}
    assert other.requests == []
