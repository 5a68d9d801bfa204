"""Choosing, listing and deleting pools, and looking at the reservation under them."""

import pytest

from tests.cloud.tap import CLUSTER_PATH, ask, strangers_pool, tapped, tpu_pools
from tests.harness.background import eventually
from tpuctl.cluster.nodes import read_fleet
from tpuctl.kube import resources
from tpuctl.sandbox.layout import physical_id
from tpuctl.sandbox.options import RESERVATION, ZONE
from tpuctl.tpu import labels

SANDBOX_OPTIONS = {"blocks": 2, "sub_blocks": 3}
JSON = ("-o", "json")
BLOCK = f"{RESERVATION}-block-0001"


def create(box, *options, **settings):
    return box.run("pools", "create", "--yes", *JSON, *options, **settings)


def by_action(result):
    found = {}
    for change in result.json:
        found.setdefault(change["action"], []).append(change["name"].split("-", 2)[-1])
    return found


def test_a_mixed_reservation_is_filled_around_what_others_use(box):
    strangers_pool(box, "guide-pool", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    box.fault("occupy-sub-block", sub_block=2)
    box.fault("degrade-sub-block", sub_block=3, hosts=15)

    with tapped(box) as tap:
        planned = create(box, "--block", "1", "--dry-run", env=tap.env)
        assert box.run("pools", "create", env=tap.env).code == 2
    assert tap.writes == []
    made = create(box, "--block", "1", check=True)
    assert made.json == planned.json
    assert by_action(made) == {"unchanged": ["theirs"], "skipped": ["pool", "01-002"], "created": ["01-003"]}

    pools = box.run("pools", "list", *JSON).json
    assert [(pool["status"], pool["nodes"], pool["sub_block"][-1], pool["managed"]) for pool in pools] == [
        ("RUNNING", 16, "1", False),
        ("FILLING", 15, "3", True),
    ]
    rows = box.run("reservations", "sub-blocks", "--block", "block-0001", *JSON).json
    assert [(row["pool"], row["hosts_in_use"], row["health"]) for row in rows] == [
        ("guide-pool", 16, "HEALTHY"),
        (None, 16, "HEALTHY"),
        (pools[1]["name"], 15, "DEGRADED"),
    ]
    blocks = box.run("reservations", "blocks", RESERVATION, *JSON).json
    assert [(row["hosts_in_use"], len(row["pools"]), row["sub_blocks_degraded"]) for row in blocks] == [
        (47, 2, 1),
        (0, 0, 0),
    ]
    [reservation] = box.run("reservations", "list", *JSON).json
    assert (reservation["mode"], reservation["hosts"], reservation["chips"]) == ("ALL_CAPACITY", 96, 384)

    assert box.run("pools", "delete", "guide-pool", "--yes").code == 1
    deleted = box.run("pools", "delete", "--all", "--yes", *JSON, check=True)
    assert by_action(deleted) == {"skipped": ["pool"], "deleted": ["01-003"]}
    box.run("pools", "delete", "--block", "1", "--sub-block", "1", "--include-foreign", "--yes", check=True)
    assert box.run("pools", "list", *JSON).json == []


def test_count_is_a_total_and_block_pools_count_towards_it(box):
    strangers_pool(box, "guide-pool", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    options = ("--by", "block", "--block", "1", "--count", "2")
    assert by_action(create(box, *options, check=True))["created"] == ["01-any001"]
    assert "created" not in by_action(create(box, *options, check=True))
    assert by_action(create(box, "--block", "1", "--dry-run"))["created"] == ["01-003"]
    too_many = create(box, "--count", "7")
    assert (too_many.code, "Only 6 of the 7" in too_many.err, len(tpu_pools(box))) == (1, True, 2)


def test_a_strangers_pool_in_error_never_counts_as_done(box):
    box.fault("stock-out")
    target = f"{RESERVATION}/reservationBlocks/{BLOCK}/reservationSubBlocks/{BLOCK}-subblock-0001"
    strangers_pool(box, "guide-pool", target)
    only = ("--block", "1", "--sub-block", "1", "--recreate")
    refused = create(box, *only)
    assert (refused.code, by_action(refused)["failed"]) == (1, ["pool"])
    assert "fix: Run `tpuctl pools create --recreate --include-foreign`." in box.run("doctor").out
    create(box, *only, "--include-foreign", check=True)
    assert tpu_pools(box)["guide-pool"]["status"] == "RUNNING"


def test_a_shared_reservation_is_found_in_its_owners_project(box):
    strangers_pool(box, "guide-pool", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    box.fault("reservation", owner="owner-project")
    lost = create(box)
    assert (lost.code, "--reservation-project" in lost.err) == (3, True)
    made = create(box, "--reservation", f"projects/owner-project/reservations/{RESERVATION}", "--count", "2")
    affinity = tpu_pools(box)[made.json[-1]["name"]]["config"]["reservationAffinity"]
    assert affinity["values"][0].startswith("projects/owner-project/reservations/")


def test_a_slice_protects_its_pool_and_shows_up_in_maintenance(box):
    strangers_pool(box, "guide-pool", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    ask(
        box,
        "PUT",
        CLUSTER_PATH,
        {"update": {"desiredAddonsConfig": {"sliceControllerConfig": {"enabled": True}}}},
    )
    eventually(lambda: box.kube.find(resources.CRD, resources.SLICE.qualified, into=dict))
    spec = {"type": "tpu7x", "topology": "4x4x4", "partitionIds": [physical_id(f"{BLOCK}-subblock-0001")]}
    delete = ("pools", "delete", "guide-pool", "--include-foreign", "--yes", *JSON)

    # A failed read is not an idle pool.
    box.fault("kube-errors", status=403, path="slices")
    assert box.run(*delete).code == 4
    box.fault("kube-recover")

    box.kube.create(resources.SLICE.manifest("mine", spec=spec))
    refused = box.run(*delete)
    assert (refused.code, refused.json[0]["detail"]) == (1, "not deleted: in use by Slice mine")

    box.fault("pending-maintenance", sub_block=2, ends="2026-09-20T12:00:00Z")
    box.fault("pending-maintenance", sub_block=1)
    events = box.run("reservations", "maintenance", *JSON).json
    assert [(event["level"], event["hosts"], event["slices"]) for event in events] == [
        ("block", 32, ["mine"]),
        ("sub-block", 16, ["mine"]),
        ("sub-block", 16, []),
    ]
    assert events[2]["window_end"] == "2026-09-20T12:00:00Z"
    start = ("reservations", "maintenance", "--start", "--block", "1", "--sub-block")
    with tapped(box) as tap:
        unasked = box.run(*start, "1", env=tap.env)
        assert box.run(*start, "3", "--yes", env=tap.env).code == 3
    assert (unasked.code, "Slices hit:  mine" in unasked.err, tap.writes) == (2, True, [])
    assert box.run(*start, "2", "--yes", *JSON).json["action"] == "configured"
    assert box.run(*start, "2", *JSON).json["action"] == "unchanged"
    box.kube.delete(resources.SLICE, "mine")


def test_a_pod_with_no_slice_or_workload_protects_its_pool_too(box):
    strangers_pool(box, "guide-pool", f"{RESERVATION}/reservationBlocks/{BLOCK}")
    container = {
        "name": "main",
        "image": "jax",
        "env": [{"name": "TPUCTL_SANDBOX_SECONDS", "value": "inf"}],
        "resources": {"limits": {labels.TPU_RESOURCE: "4"}},
    }
    spec = {"nodeName": next(iter(read_fleet(box.kube).hosts)), "containers": [container]}
    box.kube.create(resources.POD.manifest("old-0", "default", labels={labels.JOBSET_NAME: "old"}, spec=spec))
    refused = box.run("pools", "delete", "guide-pool", "--include-foreign", "--yes", *JSON)
    assert (refused.code, refused.json[0]["detail"]) == (1, "not deleted: in use by job default/old")
    box.fault("pending-maintenance", sub_block=1)
    assert box.run("reservations", "maintenance", *JSON).json[-1]["jobs"] == ["default/old"]
    box.kube.delete(resources.POD, "old-0", "default", grace_seconds=0)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("create", "--sub-block", "1"), 2, "pass --block too"),
        (("create", "--block", "9"), 3, "There is no block '9'"),
        (("create", "--reservation", "../x"), 2, "is not a reservation"),
        (("create", "--label", "Team=a"), 2, "not a valid label"),
        (("create", "--by", "block", "--healthy-only"), 2, "GKE picks"),
        (("delete",), 2, "--all"),
        (("delete", "default-pool", "--include-foreign"), 2, "not a TPU7x pool"),
        (("list", "--cluster", "nowhere"), 3, "There is no cluster nowhere"),
    ],
)
def test_bad_input_is_explained(small_sandbox, arguments, code, words):
    result = small_sandbox.run("pools", *arguments, "--yes")
    assert (result.code, result.out) == (code, "")
    assert words in result.err


def test_odd_replies_are_read_or_named(small_sandbox):
    def run(path, reply, *arguments):
        with tapped(small_sandbox, lambda call: call.path.endswith(path) and (200, reply)) as tap:
            return small_sandbox.run(*arguments, env=tap.env)

    bare = {"items": [{"name": "odd", "status": "NEW_STATE", "healthInfo": {}}]}
    rows = run("/reservationSubBlocks", bare, "reservations", "sub-blocks", *JSON).json
    assert (rows[0]["status"], rows[0]["health"]) == ("NEW_STATE", "UNKNOWN")
    partial = run("/aggregated/reservations", {"unreachables": [f"zones/{ZONE}"]}, "pools", "create")
    assert (partial.code, ZONE in partial.err) == (5, True)
    portal = run("/clusters/sandbox", "<html>Sign in</html>", "pools", "list")
    assert (portal.code, "did not come from the GKE API" in portal.err) == (5, True)
