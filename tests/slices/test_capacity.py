"""The map and the fit question, on recorded and made-up fleets."""

import json

import pytest

from tests.harness import recordings
from tests.slices.builders import cube, name_of, relabel, running, slice_on
from tpuctl.cli.terminal import Terminal
from tpuctl.cluster.room import find_room
from tpuctl.kube import resources
from tpuctl.session import Session
from tpuctl.settings import Settings
from tpuctl.slices import capacity
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request
from tpuctl.tpu.topology import parse_topology

CUBE_STATE = labels.partition_state("4x4x4")


def read(server):
    return capacity.read(Session(Settings(kubeconfig=str(server.kubeconfig)), Terminal()))


def every_state(count=12):
    """A block whose cubes 1 to 12 are each in a state of their own; any further ones are free."""
    cubes = {number: cube(number) for number in range(1, count + 1)}
    relabel(cubes[6], CUBE_STATE, "DEGRADED")
    relabel(cubes[7], CUBE_STATE, "UNHEALTHY")
    cubes[7][5]["status"]["conditions"][0]["status"] = "Unknown"
    del cubes[8][-2:]
    cubes[9][0]["spec"]["taints"].append({"key": labels.TERMINATION_TAINT, "effect": "NoSchedule"})
    relabel(cubes[11], CUBE_STATE, "UNHEALTHY")
    relabel(cubes[11][3:4], labels.partition_state("2x2x1"), "UNHEALTHY")
    relabel(cubes[12][:1], labels.MAINTENANCE_TIME, "1733083200")
    return [
        *recordings.slicing_crds(),
        *(node for nodes in cubes.values() for node in nodes),
        *running("train", "4x4x8", cubes[1] + cubes[2]),
        *running("probe", "2x2x1", cubes[3][:1]),
        slice_on("s-4x4x4-0123abcd", "4x4x4", cubes[4], idle_minutes=5),
        slice_on("mine", "4x4x4", cubes[10]),
    ]


@pytest.fixture(scope="module")
def fleet(small_server):
    return small_server(every_state())


@pytest.mark.parametrize("name", recordings.names("fit-"))
def test_answers_agree_with_kueue(recording, name):
    server = recording(name)
    reading = read(server)
    questions = server.data["questions"]
    for question in questions:
        request = Request(
            parse_topology(question["topology"]), question["replicas"], question["healthy_only"]
        )
        room = reading.room(request)
        assert room.fits == question["fits"], (question, room.summary)
        if "allows to fit only" in question["message"]:
            assert f"only {max(block.free for block in room.blocks)} out of" in question["message"]
    for question in {each["fits"]: each for each in questions}.values():
        flags = [f"--topology={question['topology']}", f"--replicas={question['replicas']}"]
        result = server.run("capacity", *flags, *["--healthy-only"] * question["healthy_only"], "-o", "json")
        assert (result.code, result.json["fits"]) == (int(not question["fits"]), question["fits"])


def test_each_cube_has_its_state_and_names_the_node_at_fault(fleet):
    overview = fleet.run("capacity", "-o", "json", check=True).json
    (block,) = overview["blocks"]
    assert [each["state"] for each in block["cubes"]] == [
        *("in-use", "in-use", "partly-used", "idle-slice", "free", "degraded"),
        *("unhealthy", "incomplete", "maintenance", "in-use", "unhealthy", "free"),
    ]
    faults = {each["name"]: each["faults"] for each in block["cubes"] if each["faults"]}
    assert faults == {
        "subblock-0007": [{"node": name_of(cube(7)[5]), "reason": "is not Ready"}],
        "subblock-0009": [{"node": name_of(cube(9)[0]), "reason": "is in maintenance"}],
        "subblock-0011": [{"node": name_of(cube(11)[3]), "reason": "is UNHEALTHY"}],
    }
    assert block["largest_fit"] == "4x8x8"
    stranded = 4 * (15 + 15 + 14 + 15 + 15)
    assert overview["chips"] == {
        "total": 768,
        "in_use": 196,
        "free": 256,
        "stranded": stranded,
        "unusable": 20,
    }
    held = [(each["kind"], each["name"], each["chips"]) for each in overview["holders"]]
    assert held == [("JobSet", "train", 128), ("Slice", "mine", 64), ("JobSet", "probe", 4)]
    row = next(line for line in fleet.run("capacity", "--cubes").out.splitlines() if "subblock-0007" in line)
    assert f"node {name_of(cube(7)[5])} is not Ready" in row


def test_a_full_block_fits_80_columns_and_reads_without_colour(small_server):
    out = small_server(every_state(144)).run("capacity", check=True).out
    drawing = out[: out.index("Needs attention")].splitlines()
    assert max(map(len, drawing)) <= 80
    assert "\x1b" not in out
    glyphs = [glyph for line in drawing[1:7] for glyph in line.split()[1:]]
    assert "".join(glyphs) == "■■◧□·~x?m■x·" + "·" * 132
    assert "maintenance due 2024-12-01 20:00 UTC" in out


@pytest.mark.parametrize(
    ("topology", "replicas", "verdict", "ending"),
    [
        ("4x8x8", 1, "fits-now", "4 cubes in one block; res-block-0001 has 4 free."),
        ("4x4x20", 1, "fits-once-others-end", "has 4 free, and probe holds 1 node of the missing cube."),
        (
            "4x8x8",
            2,
            "fits-once-others-end",
            "train, Slice mine, probe hold 49 nodes of the 4 missing cubes.",
        ),
        ("4x12x12", 1, "never-fits", "has 8 usable even when idle, and 4 unusable (subblock-0007 has node"),
    ],
)
def test_says_what_is_in_the_way(fleet, topology, replicas, verdict, ending):
    room = read(fleet).room(Request(parse_topology(topology), replicas))
    assert room.verdict == verdict
    assert ending in room.summary


def test_replicas_span_blocks_only_when_asked_to(recording):
    server, request = recording("stuck-replicas-span-blocks"), ("--topology", "8x8x8", "--replicas", "2")
    together = server.run("capacity", *request)
    assert together.code == 1
    assert "With --across-blocks it fits now." in together.out
    apart = server.run("capacity", *request, "--across-blocks", "-o", "json", check=True).json
    assert len({replica["block"] for replica in apart["placement"]}) == 2


def test_kueue_overlooks_a_node_without_a_label_of_its_topology(small_server):
    nodes = cube(1)
    del nodes[2]["metadata"]["labels"][labels.partition_id("2x2x2")]
    queues = [
        obj for obj in recordings.read("fit-01")["objects"] if obj["kind"] in ("Topology", "ResourceFlavor")
    ]
    reading = read(small_server([*recordings.slicing_crds(), *queues, *nodes]))
    request = Request(parse_topology("4x4x4"))
    assert f"{name_of(nodes[2])}, which lacks the label" in reading.room(request).summary
    assert find_room(reading.occupancy, request).fits


def test_warns_when_no_queue_could_admit_what_fits(recording):
    result = recording("stuck-subslice-on-three-levels").run("capacity", "--topology", "2x2x2")
    assert "no queue can admit a 2x2x2" in result.err


def test_watch_follows_a_change_without_listing_again(small_server):
    server = small_server([*recordings.slicing_crds(), *cube(1)])
    with server.popen("capacity", "--watch", "-o", "json") as process:
        try:
            assert json.loads(process.stdout.readline())["cubes"]["free"] == 1
            server.kube.patch(resources.NODE, name_of(cube(1)[0]), None, {"spec": {"unschedulable": True}})
            assert json.loads(process.stdout.readline())["cubes"]["unhealthy"] == 1
        finally:
            process.kill()
    assert sum(each.path.endswith("/nodes") and "watch" not in each.query for each in server.requests) == 1


def test_a_forbidden_read_is_not_taken_for_an_idle_fleet(fleet):
    with fleet.proxy() as proxy:
        proxy.fault("kube-errors", status=403, path="workloads", count=99)
        by_slices = proxy.run("capacity", "-o", "json", check=True)
        assert by_slices.json["chips"]["in_use"] == 196
        assert "Not every Workload can be read" in by_slices.err
        assert "Not every Workload" in proxy.run("capacity", "--watch", "--timeout", "100ms", check=True).err
        proxy.fault("kube-errors", status=403, path="slices", count=99)
        for flags in ([], ["--watch"]):
            result = proxy.run("capacity", *flags)
            assert (result.code, result.out) == (4, "")


def test_a_bare_cluster_and_bad_input(small_server):
    server = small_server()
    assert "No TPU7x cubes" in server.run("capacity", check=True).out
    answer = server.run("capacity", "--topology", "4x4x4")
    assert (answer.code, "no TPU7x nodes" in answer.out) == (1, True)
    assert server.run("capacity", "--replicas", "2").code == 2
    assert server.run("capacity", "--block", "block-0009").code == 3
