"""The planner on its own, and paging at the size of a whole block."""

import re

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuctl.cloud.clusters import GkeCluster
from tpuctl.cloud.pools import NodePool
from tpuctl.cloud.reservations import Block, Health, Reservation, SubBlock
from tpuctl.cluster.occupancy import read_occupancy
from tpuctl.provision.hardware.pool_plan import Planner, pool_name
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.provision.hardware.pool_state import PoolState, pool_users
from tpuctl.provision.hardware.reservations import Cube, Layout

RESERVATION = Reservation(
    "res", "https://www.googleapis.com/compute/v1/projects/p/zones/us-east5-a/reservations/res"
)
BLOCK = Block("res-block-0001")
HEALTHY, DEGRADED, DEAD = Health("HEALTHY", 16), Health("DEGRADED", 15, 1), Health("DEGRADED", 0, 16)


def plan(healths, pools=(), **request):
    cubes = [
        Cube(BLOCK, SubBlock(f"{BLOCK.name}-subblock-{number:04}", "READY", 16, health_info=health))
        for number, health in enumerate(healths, 1)
    ]
    steps = Planner(Layout(RESERVATION, [BLOCK], cubes), pools, PoolRequest(**request), "wp").steps()
    return {step.name.rpartition("-")[2]: step.work or step.change.action for step in steps}


def ours(suffix, status, sub_block=""):
    target = f"res/reservationBlocks/{BLOCK.name}" + (
        f"/reservationSubBlocks/{BLOCK.name}-subblock-0001" * bool(sub_block)
    )
    pool = {
        "name": pool_name(RESERVATION, BLOCK.name, f"{BLOCK.name}-subblock-0001")[:-3] + suffix,
        "status": status,
        "initialNodeCount": 16,
        "locations": ["us-east5-a"],
        "config": {"resourceLabels": {"tpuctl-managed": "true"}, "reservationAffinity": {"values": [target]}},
    }
    return PoolState(msgspec.convert(pool, NodePool), [])


def test_health_decides_which_sub_blocks_are_taken():
    assert plan([DEGRADED, HEALTHY, DEAD]) == {"001": "create", "002": "create", "003": "skipped"}
    assert plan([DEGRADED, HEALTHY], healthy_only=True) == {"001": "skipped", "002": "create"}
    assert plan([DEGRADED, HEALTHY], count=1) == {"002": "create"}


def test_each_state_of_an_existing_pool_gets_its_own_step():
    def step(status, **request):
        return plan([HEALTHY], [ours("001", status, "1")], **request)["001"]

    states = ("RUNNING", "RECONCILING", "PROVISIONING", "STOPPING", "ERROR", "RUNNING_WITH_ERROR")
    assert list(map(step, states)) == ["unchanged", "unchanged", "await", "recreate", "recreate", "failed"]
    assert step("RUNNING_WITH_ERROR", recreate=True) == "recreate"


def test_a_pool_that_gke_has_not_placed_yet_keeps_its_sub_block():
    pools = [ours("any001", "PROVISIONING")]
    assert plan([HEALTHY] * 2, pools, by="block") == {"any001": "await", "any002": "create"}
    assert plan([HEALTHY] * 2, pools) == {"any001": "await", "001": "skipped", "002": "skipped"}


def test_the_pools_under_a_recorded_job_name_that_job(recording):
    occupancy = read_occupancy(recording("life-3-admitted").kube)
    cubes = sum(len(item.slice.spec.partition_ids) for item in occupancy.slices)
    assert cubes > 0
    assert list(pool_users(occupancy).values()) == [["job default/train"]] * cubes


def test_names_never_change():
    assert pool_name(RESERVATION, BLOCK.name, f"{BLOCK.name}-subblock-0007") == "tpu7x-9d3f-01-007"


numbered = st.integers(0, 10**9 - 1).flatmap(lambda n: st.sampled_from([f"{n:04}", str(n)]))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.tuples(numbered | st.text(), numbered | st.text()), min_size=2, max_size=6))
def test_names_are_valid_and_distinct(places):
    names = {pool_name(RESERVATION, f"res-block-{a}", f"res-block-{a}-subblock-{b}") for a, b in places}
    assert len(names) == len(places)
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,37}[a-z0-9]", name) for name in names)


def test_a_private_address_proves_a_cluster_only_with_its_authority():
    cluster = msgspec.convert(
        {"endpoint": "10.0.0.2", "masterAuth": {"clusterCaCertificate": "QQ=="}}, GkeCluster
    )
    assert cluster.is_served_at("https://10.0.0.2:443/", b"A")
    assert not cluster.is_served_at("https://10.0.0.2", b"B")
    assert not any(
        map(cluster.is_served_at, ("https://10.0.0.20", "https://10.0.0.2/other", "", "https://["))
    )


def test_a_whole_block_is_read_across_pages(sandbox_factory):
    planned = sandbox_factory(sub_blocks=144).run("pools", "create", "--dry-run", "-o", "json", "-v")
    assert "pageToken=" in planned.err
    assert len({change["name"] for change in planned.json if change["kind"] == "NodePool"}) == 144
