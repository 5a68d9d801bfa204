"""Listing, tracing, making and deleting Slices."""

import json
import os
import pty

import pytest

from tests.harness import recordings
from tests.harness.background import eventually
from tests.slices.builders import ago, condition, cube, name_of, relabel, running, slice_on, workload_on
from tpuctl.kube import resources
from tpuctl.tpu import labels

LIFE = {
    "life-1-slices-created": ["CREATED", "CREATED"],
    "life-2-activating": ["ACTIVATING", "ACTIVATING"],
    "life-3-admitted": ["ACTIVE", "ACTIVE"],
    "life-4-evicted-after-slice-failure": ["CREATED", "CREATED"],
    "life-5-readmitted": ["ACTIVE", "ACTIVE"],
    "life-6-succeeded": [],
    "life-7-failed": [],
    "life-8-subslices-admitted": ["ACTIVE", "ACTIVE"],
}


def names(server):
    return sorted(map(name_of, server.kube.list(resources.SLICE, into=dict)))


def outcome(result):
    return {change["name"]: change["action"] for change in result.json}


def set_state(server, name, state, message=""):
    status = {"status": {"conditions": [condition("Ready", state == "ACTIVE", state, message)]}}
    server.kube.patch(resources.SLICE, name, None, status, subresource="status")


def tpu_pod(name, node):
    container = {"name": "main", "image": "jax", "resources": {"limits": {labels.TPU_RESOURCE: "4"}}}
    return resources.POD.manifest(
        name, "default", spec={"nodeName": name_of(node), "containers": [container]}
    )


def mixed_fleet():
    """Cubes 1 and 2 run `train`; 3 to 6 carry the Slices named below; 7 is degraded; 8 and 9 are free."""
    cubes = {number: cube(number) for number in range(1, 10)}
    relabel(cubes[7], labels.partition_state("4x4x4"), "DEGRADED")
    return [
        *recordings.slicing_crds(),
        *(node for nodes in cubes.values() for node in nodes),
        *running("train", "4x4x8", cubes[1] + cubes[2]),
        slice_on("old", "4x4x4", cubes[3], idle_minutes=120),
        slice_on("fresh", "4x4x4", cubes[4], idle_minutes=5),
        slice_on("busy-by-hand", "4x4x4", cubes[5]),
        slice_on("small", "2x2x2", cubes[6][:2], state="REWIRING", message="since \x1b[31mnoon", minutes=30),
        tpu_pod("own-scheduler", cubes[5][0]),
    ]


@pytest.fixture(scope="module")
def fleet(small_server):
    """Shared, so for tests that change nothing."""
    return small_server(mixed_fleet())


@pytest.mark.parametrize("name", LIFE)
def test_recorded_lives(recording, name):
    rows = recording(name).run("slices", "list", "-o", "json", check=True).json
    assert [row["state"] for row in rows] == LIFE[name]
    assert all((row["job"], row["namespace"], row["use"]) == ("train", "default", "in-use") for row in rows)


def test_list_shows_use_and_unknown_states_as_they_are(fleet):
    result = fleet.run("slices", "list", check=True)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in result.out.splitlines()}
    assert rows["small"].startswith("2x2x2 REWIRING (stuck) 30m")
    assert rows["small"].endswith("hand-made - - 1/8")
    assert "idle" in rows["old"]
    assert "small: since \\x1b[31mnoon" in result.err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--job", "train", "-n", "default"), ["train"]),
        (("--state", "idle,rewiring", "--topology", "4X4X4"), ["fresh", "old"]),
        (("-n", "other"), []),
    ],
)
def test_filters(fleet, flags, expected):
    rows = fleet.run("slices", "list", *flags, "-o", "json", check=True).json
    assert [row["job"] or row["name"] for row in rows] == expected


def test_list_can_be_watched(small_server):
    server = small_server([*recordings.slicing_crds(), slice_on("mine", "4x4x4", cube(1))])
    with server.popen("slices", "list", "--watch", "-o", "json") as process:
        try:
            assert json.loads(process.stdout.readline())[0]["state"] == "ACTIVE"
            set_state(server, "mine", "FAILED")
            assert json.loads(process.stdout.readline())[0]["state"] == "FAILED"
        finally:
            process.kill()


def test_describe(fleet):
    detail = fleet.run("slices", "describe", "small", "-o", "json", check=True).json
    assert detail["partitions"][0]["nodes"] == list(map(name_of, cube(6)[:2]))
    assert "idle for 2h" in fleet.run("slices", "describe", "old", check=True).out
    missing = fleet.run("slices", "describe", "train")
    assert (missing.code, "Did you mean s-4x4x8-" in missing.err) == (3, True)


def test_trace_shows_the_error_that_the_admission_check_hides(recording):
    server = recording("stuck-slice-creation-failed")
    result = server.run("slices", "trace", "train", "--timeout", "100ms")
    line = next(line for line in result.out.splitlines() if "! SliceCreationFailed" in line)
    assert "has not enough nodes (expected 16, found 15)" in line
    assert "the admission check counts this as ACTIVATING" in line
    assert (result.code, "is SliceCreationFailed" in result.err) == (124, True)
    assert server.run("slices", "trace", "nothing").code == 3


def test_trace_flags_a_stuck_slice_and_recalls_an_eviction(fleet, recording):
    stuck = fleet.run("slices", "trace", "small", "--no-follow", "-o", "json", check=True).json
    assert (stuck[-1]["event"], stuck[-1]["problem"]) == ("Stuck", True)
    past = recording("life-5-readmitted").run("slices", "trace", "train", "--no-follow", "-o", "json").json
    events = [entry["event"] for entry in past]
    assert (events.count("Admitted"), events.count("EvictedDueToAdmissionCheck")) == (2, 1)


def test_trace_puts_the_end_last_within_a_second(small_server):
    workload, second = workload_on("brief", cube(1)), ago(1)
    workload["metadata"]["creationTimestamp"] = second
    workload["status"]["conditions"] = [
        condition("Finished", True, "Succeeded") | {"lastTransitionTime": second}
    ]
    about = {"kind": "Workload", "name": name_of(workload)}
    event = resources.EVENT.manifest(
        "e", "default", involvedObject=about, reason="Admitted", lastTimestamp=second
    )
    server = small_server([*recordings.slicing_crds(), workload, event])
    entries = server.run("slices", "trace", "brief", "--no-follow", "-o", "json", check=True).json
    assert [entry["event"] for entry in entries] == ["Queued", "Admitted", "Finished"]


def test_trace_leaves_out_what_nodes_did_before_the_job_and_tells_of_reuse(small_server):
    nodes = cube(1)
    workload = workload_on("train", nodes)
    made = slice_on("default-train-0", "4x4x4", nodes, workload=workload)
    about = {"kind": "Node", "name": name_of(nodes[0])}
    events = [
        resources.EVENT.manifest(
            reason.lower(), "default", involvedObject=about, reason=reason, lastTimestamp=at
        )
        for reason, at in (("RegisteredNode", "2001-01-01T00:00:00Z"), ("Rebooted", "2999-01-01T00:00:00Z"))
    ]
    made["metadata"]["creationTimestamp"], workload["metadata"]["creationTimestamp"] = ago(60), ago(1)
    server = small_server([*recordings.slicing_crds(), *nodes, workload, made, *events])
    entries = server.run("slices", "trace", "train", "--no-follow", "-o", "json", check=True).json
    assert [entry["event"] for entry in entries if entry["kind"] == "Node"] == ["Rebooted"]
    assert [entry["event"] for entry in entries if entry["kind"] == "Slice"] == [
        "Created",
        "ACTIVE",
        "Reused",
    ]


def test_trace_ends_with_a_job_that_has_no_workload(recording):
    server = recording("stuck-no-priority-class")
    with server.popen("slices", "trace", "train", "--timeout", "1m") as process:
        assert "see `tpuctl jobs why train -n default`" in process.stdout.readline()
        server.kube.delete(resources.JOBSET, "train", "default")
        assert process.wait() == 0


def test_trace_follows_a_slice_remade_under_the_same_name(small_server):
    nodes = cube(1)
    workload = workload_on("train", nodes)
    made = slice_on("default-train-0", "4x4x4", nodes, workload=workload)
    server = small_server([*recordings.slicing_crds(), *nodes, workload, made])
    kube, entries = server.kube, []

    def read_until(event):
        while not entries or entries[-1]["event"] != event:
            entries.append(json.loads(process.stdout.readline()))

    with server.popen("slices", "trace", "train", "-o", "json", "--timeout", "2m") as process:
        read_until("ACTIVE")
        down = {"status": {"conditions": [condition("Ready", False, "KubeletNotReady")]}}
        kube.patch(resources.NODE, name_of(nodes[4]), None, down, subresource="status")
        read_until("Unusable")
        set_state(server, name_of(made), "FAILED")
        kube.delete(resources.SLICE, name_of(made))
        kube.create({key: value for key, value in made.items() if key != "status"})
        set_state(server, name_of(made), "ACTIVATING")
        kube.delete(resources.SLICE, name_of(made))
        read_until("ACTIVATING")
        kube.delete(resources.WORKLOAD, name_of(workload), "default")
        entries += map(json.loads, process.stdout)
    assert process.returncode == 0
    story = [entry for entry in entries if entry["kind"] == "Slice"]
    expected = ["Created", "ACTIVE", "FAILED", "Deleted", "Remade", "ACTIVATING", "Deleted"]
    assert [entry["event"] for entry in story] == expected
    assert story[0]["uid"] != story[-1]["uid"]
    assert [entry["name"] for entry in entries if entry["kind"] == "Node"] == [name_of(nodes[4])]


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (("x", "--topology", "4x4x4", "--partition", "subblock-0006"), 1, "overlaps Slice small"),
        (("x", "--topology", "4x4x4", "--partition", "pool-b1-s007"), 1, "is DEGRADED"),
        (("x", "--topology", "4x4x8", "--partition", "subblock-0008,pool-b1-s008"), 2, "twice"),
        (("x", "--topology", "4x4x12"), 1, "under idle Slices"),
        (("old", "--topology", "4x4x4"), 1, "Another Slice old exists"),
        (("9lives", "--topology", "4x4x4"), 2, "cannot name a Slice"),
    ],
)
def test_create_refuses(fleet, arguments, code, text):
    before = names(fleet)
    result = fleet.run("slices", "create", *arguments)
    assert (result.code, names(fleet)) == (code, before)
    assert text in result.err


def test_create_waits_until_active_and_a_rerun_changes_nothing(small_server):
    server = small_server(mixed_fleet())
    arguments = ("slices", "create", "mine", "--topology", "2x2x2", "-o", "json", "--timeout", "2m")
    with server.popen(*arguments) as process:
        eventually(lambda: "mine" in names(server))
        set_state(server, "mine", "ACTIVE")
        made = json.loads(process.stdout.read())
    beside_small = cube(6)[2]["metadata"]["labels"][labels.partition_id("2x2x2")]
    assert (process.returncode, made["state"], made["partition_ids"]) == (0, "ACTIVE", [beside_small])
    assert server.run(*arguments, check=True).json["uid"] == made["uid"]
    set_state(server, "mine", "FAILED", "a link is down")
    failed = server.run(*arguments)
    assert (failed.code, "a link is down" in failed.err) == (1, True)


def test_create_withdraws_when_a_rival_takes_the_nodes_first(small_server):
    server = small_server([*recordings.slicing_crds(), *cube(1)])

    def rival(request):
        if request.method == "POST":
            server.kube.create(slice_on("rival", "2x2x1", cube(1)[:1]))

    with server.proxy(before=rival) as proxy:
        result = proxy.run("slices", "create", "mine", "--topology", "4x4x4")
    assert (result.code, names(server)) == (1, ["rival"])


def test_delete_needs_a_flag_for_what_is_in_use(small_server):
    server = small_server(mixed_fleet())
    before = names(server)
    (used,) = (name for name in before if name.startswith("s-"))
    for name, user in ((used, "job default/train"), ("busy-by-hand", "pod default/own-scheduler")):
        refused = server.run("slices", "delete", "small", name, "--yes")
        assert (refused.code, user in refused.err) == (2, True)
    assert (server.run("slices", "delete", "small").code, names(server)) == (2, before)
    server.run("slices", "delete", "small", "--yes", check=True)

    def meanwhile(request):
        if request.method == "DELETE" and request.path.endswith("/old"):
            claim = {labels.USED_BY_WORKLOAD: "jobset-next-00000", labels.USED_BY_NAMESPACE: "default"}
            server.kube.patch(resources.SLICE, "old", None, {"metadata": {"labels": claim}})
        elif request.method == "DELETE":
            server.kube.patch(resources.SLICE, used, None, {"metadata": {"labels": {"same": "job"}}})

    with server.proxy(before=meanwhile) as proxy:
        evicted = proxy.run("slices", "delete", used, "old", "--evict", "--yes", "-o", "json")
    assert (evicted.code, outcome(evicted)) == (1, {used: "deleted", "old": "skipped"})
    assert names(server) == ["busy-by-hand", "fresh", "old"]


def test_delete_spares_a_slice_on_which_a_pod_started_during_the_prompt(small_server):
    server = small_server([*recordings.slicing_crds(), *cube(1), slice_on("mine", "4x4x4", cube(1))])
    keyboard, terminal = pty.openpty()
    with server.popen("slices", "delete", "mine", stdin=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(keyboard, 4096)
        server.kube.create(tpu_pod("late", cube(1)[0]))
        os.write(keyboard, b"y\n")
    os.close(keyboard)
    assert (process.returncode, names(server)) == (2, ["mine"])


def test_a_stuck_teardown_keeps_its_finalizer_and_its_cube(small_server):
    stuck = slice_on("stuck", "4x4x4", cube(1), idle_minutes=60)
    stuck["metadata"] |= {"finalizers": ["accelerator.gke.io/slice-finalizer"], "deletionTimestamp": ago(30)}
    server = small_server([*recordings.slicing_crds(), *cube(1), stuck])
    result = server.run("slices", "delete", "stuck", "--yes", "--timeout", "100ms")
    assert (result.code, "stuck is DEACTIVATING" in result.err, names(server)) == (124, True, ["stuck"])
    assert "Slice stuck holds" in server.run("capacity", "--topology", "4x4x4").out


def test_prune_takes_only_what_is_known_to_be_idle(small_server):
    reserved = [slice_on("reserved", "4x4x4", cube(8), idle_minutes=120), workload_on("next", cube(8))]
    server = small_server([*mixed_fleet(), *reserved])
    before = names(server)
    with server.proxy() as proxy:
        proxy.fault("kube-errors", status=403, path="workloads", count=99)
        assert (proxy.run("slices", "prune", "--yes").code, names(server)) == (4, before)
    result = server.run("slices", "prune", "--idle-for", "1h", "--yes", "-o", "json", check=True)
    assert outcome(result) == {"old": "deleted", "fresh": "skipped", "reserved": "skipped"}
    assert set(before) - set(names(server)) == {"old"}


def test_prune_races_on_a_real_server(apiserver):
    idle = [
        slice_on(name, "4x4x4", cube(n), idle_minutes=90) for n, name in enumerate(("idle", "claimed"), 1)
    ]
    apiserver.load([*recordings.slicing_crds(), *idle])
    workload, newborn = running("late", "4x4x4", cube(3))

    def race(request):
        if request.method == "DELETE" and request.path.endswith("/claimed"):
            claim = {labels.USED_BY_WORKLOAD: "jobset-next-00000", labels.USED_BY_NAMESPACE: "default"}
            apiserver.kube.patch(resources.SLICE, "claimed", None, {"metadata": {"labels": claim}})
        elif request.path.endswith("/slices") and name_of(newborn) not in names(apiserver):
            apiserver.load([workload, newborn])  # a job is admitted just as the Slices are listed

    with apiserver.proxy(before=race) as proxy:
        result = proxy.run("slices", "prune", "--yes", "-o", "json", check=True)
    assert outcome(result) == {"idle": "deleted", "claimed": "skipped"}
    assert names(apiserver) == ["claimed", name_of(newborn)]

    rule = {"apiGroups": [resources.SLICE.group], "resources": ["slices"], "verbs": ["list"]}
    rows = apiserver.user("researcher", [rule]).run("slices", "list", "-o", "json", check=True).json
    assert rows[1]["use"] == "unknown"
