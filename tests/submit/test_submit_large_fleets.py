"""On a large fleet `submit` reads only some nodes, and must still say what all of them would."""

import copy
import random
import re

import pytest

from tests.harness import recordings
from tests.slices.builders import ago, condition, cube, name_of, relabel, running, slice_on
from tests.submit.samples import QUEUES
from tpuctl.tpu import labels


def occupy(job, nodes):
    workload, wired = running(job, "4x4x4", nodes)
    relabel(nodes, labels.ACTIVE_SLICE, name_of(wired))
    return [workload, wired]


def listed_cubes(count, blocks=1):
    """In the order in which the server lists their nodes."""
    cubes = [cube(number + 1, block + 1) for block in range(blocks) for number in range(count)]
    for node in (node for each in cubes for node in each):
        node["metadata"]["creationTimestamp"] = ago(600)
    return sorted(cubes, key=lambda nodes: name_of(nodes[0]))


@pytest.fixture
def cluster(small_server):
    def start(cubes, *objects, queues=QUEUES):
        nodes = (node for each in cubes for node in each)
        return small_server([*recordings.slicing_crds(), *queues, *nodes, *objects])

    return start


def submit(server, options):
    """The result, and which nodes were asked for."""
    server.requests.clear()
    result = server.run("submit", "--topology", *options.split(), "-o", "json")
    queries = [item.query for item in server.requests if item.path == "/api/v1/nodes"]
    return result, [
        "spare" if "notin" in query["labelSelector"] else "sample" if int(query["limit"]) < 2304 else "whole"
        for query in queries
    ]


def test_room_among_the_first_nodes_ends_the_reading(cluster):
    result, reads = submit(cluster(listed_cubes(30)), "4x4x8")
    assert (result.json["warnings"], reads) == ([], ["sample"])


def test_on_a_busy_fleet_the_nodes_of_running_jobs_are_left_unread(cluster):
    *busy, last = cubes = listed_cubes(30)
    relabel(last, labels.ACTIVE_SLICE, "s-4x4x4-0123abcd")
    jobs = [item for index, nodes in enumerate(busy) for item in occupy(f"job-{index}", nodes)]
    server = cluster(cubes, *jobs, slice_on("s-4x4x4-0123abcd", "4x4x4", last, idle_minutes=5))
    result, reads = submit(server, "4x4x4")
    assert (result.json["warnings"], reads) == ([], ["sample", "spare"])
    result, reads = submit(server, "4x4x8")
    assert "res-block-0001 has 1 free, and job-" in result.json["warnings"][0]
    assert reads == ["sample", "spare"]


def test_a_refusal_rests_on_every_node(cluster):
    result, reads = submit(cluster(listed_cubes(3, blocks=8)), "4x8x8")
    assert (result.code, reads) == (1, ["sample", "whole"])
    assert "the largest, res-block-0001, has 3" in result.err


def test_a_taint_on_the_first_nodes_is_not_taken_for_the_fleets(cluster):
    cubes = listed_cubes(11)
    for node in (node for each in cubes[:-1] for node in each):
        node["spec"]["taints"].append({"key": "quarantine", "effect": "NoSchedule"})
    assert submit(cluster(cubes), "4x4x4")[0].json["warnings"] == []


def test_static_nodes_at_the_start_of_the_list_hide_no_refusal(cluster):
    cubes = listed_cubes(14)
    for node in (node for each in cubes[:-1] for node in each):
        node["metadata"]["labels"] = {labels.ACCELERATOR: labels.TPU7X}
    relabel(cubes[-1], labels.SUB_BLOCK_NAME, "res-block-0001-subblock-0001")
    # With no flavor to place by, only the size of the blocks is judged.
    server = cluster(cubes, queues=[item for item in QUEUES if item["kind"] != "ResourceFlavor"])
    assert "res-block-0001, has 1" in submit(server, "4x4x8")[0].err


def test_the_warning_counts_on_busy_cubes_beyond_the_first_nodes(cluster):
    cubes = listed_cubes(20)
    for nodes in cubes[-4:]:
        relabel(nodes, labels.BLOCK, "second")
        relabel(nodes, labels.BLOCK_NAME, "res-block-0002")
    jobs = [item for index, nodes in enumerate(cubes[:-3]) for item in occupy(f"job-{index}", nodes)]
    result, _ = submit(cluster(cubes, *jobs), "4x4x8 --replicas 2 --across-blocks")
    assert "room for 1 replica, and job-16 holds the missing cube" in result.json["warnings"][0]


def test_a_full_quota_is_named_before_busy_cubes_and_needs_no_more_nodes(cluster):
    cubes, queues = listed_cubes(11), copy.deepcopy(QUEUES)
    [spec] = (item["spec"] for item in queues if item["kind"] == "ClusterQueue")
    spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = 11 * 64
    jobs = [item for index, nodes in enumerate(cubes) for item in occupy(f"job-{index}", nodes)]
    result, reads = submit(cluster(cubes, *jobs, queues=queues), "4x4x4")
    assert ("has 0 of its 704 left" in result.json["warnings"][0], reads) == (True, ["sample"])


def test_a_hand_made_slice_beyond_the_first_nodes_is_still_avoided(cluster):
    cubes = listed_cubes(30)
    server = cluster(cubes, slice_on("coming", "4x4x4", cubes[-1], state="ACTIVATING"))
    assert submit(server, "4x4x4")[0].code == 0
    assert (
        cubes[-1][0]["metadata"]["labels"][labels.partition_id("4x4x4")] in server.requests[-1].body.decode()
    )


def _without_culprits(sentence):
    """Which of several equally placed jobs is named depends on the nodes that were read."""
    return re.sub(r"job-\d+", "JOB", sentence)


@pytest.mark.parametrize("seed", range(4))
def test_the_warning_is_the_one_that_the_whole_fleet_gives(cluster, seed):
    draw, objects = random.Random(seed), []
    cubes = listed_cubes(36 // (seed + 1), blocks=seed + 1)
    for index, nodes in enumerate(cubes):
        fate = draw.choices(("busy", "shared", "free"), (12, 1, 1))[0]
        if fate == "busy":
            objects += occupy(f"job-{index}", nodes)
        elif fate == "shared":
            objects += running(f"job-{index}", "2x2x2", nodes[:2])
        if draw.random() < 0.15:
            nodes[5]["status"]["conditions"] = [condition("Ready", False, "KubeletNotReady")]
    server = cluster(cubes, *objects)
    for options in ("4x4x4", "4x8x8", "2x4x4 --replicas 9", "4x4x8 --replicas 3 --across-blocks"):
        room = server.run("capacity", "--topology", *options.split(), "-o", "json").json
        said = submit(server, options)[0].json["warnings"]
        assert list(map(_without_culprits, said)) == [_without_culprits(room["summary"])] * (not room["fits"])
