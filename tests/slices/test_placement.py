"""Placement against brute force, on seeded random fleets."""

import itertools
import random

import msgspec
import pytest

from tests.slices.builders import cube, name_of, relabel, workload_on
from tpuctl.cluster.nodes import Node, fleet_of
from tpuctl.cluster.occupancy import Occupancy, holder_of
from tpuctl.cluster.room import find_room
from tpuctl.cluster.workloads import Workload
from tpuctl.slices.overview import overview_of
from tpuctl.tpu import labels
from tpuctl.tpu.fit import Request, place
from tpuctl.tpu.topology import CUBE, PARTITION_SHAPES, parse_topology

SHAPES = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x4x12")
HEALTHY_SPEC = cube(1)[0]["spec"]
DAMAGE = (
    lambda nodes: nodes.pop(),
    lambda nodes: nodes[3]["spec"].update(unschedulable=True),
    lambda nodes: nodes[9]["status"]["conditions"][0].update(status="False"),
    lambda nodes: nodes[12]["spec"]["taints"].append({"key": "quarantine", "effect": "NoSchedule"}),
    lambda nodes: relabel(nodes, labels.partition_state(CUBE), "DEGRADED"),
    lambda nodes: relabel(nodes[:8], labels.partition_state("2x4x4"), "UNHEALTHY"),
)


def random_fleet(chance):
    nodes, workloads = [], []
    for block, number in itertools.product((1, 2, 3), range(1, 5)):
        hosts = cube(number, block)
        if chance.random() < 0.35:
            size = chance.choice(PARTITION_SHAPES).hosts
            start = chance.randrange(0, 16, size)
            workloads.append(workload_on(f"job-{block}-{number}", hosts[start : start + size]))
        if chance.random() < 0.3:
            chance.choice(DAMAGE)(hosts)
        nodes += hosts * (chance.random() < 0.8)
    chance.shuffle(nodes)
    return nodes, msgspec.convert(workloads, list[Workload])


def usable_partitions(nodes, request, busy):
    """Block by partition id, worked out from the raw objects alone."""
    shape, members = request.topology.partition, {}
    states = {"HEALTHY"} if request.healthy_only else {"HEALTHY", "DEGRADED"}
    for node in nodes:
        marks, spec = node["metadata"]["labels"], node["spec"]
        sound = node["status"]["conditions"][0]["status"] == "True" and spec == HEALTHY_SPEC
        if sound and name_of(node) not in busy and marks[labels.partition_state(shape)] in states:
            members.setdefault(marks[labels.partition_id(shape)], []).append(marks[labels.BLOCK])
    return {id_: blocks[0] for id_, blocks in members.items() if len(blocks) == shape.hosts}


def brute_force(usable, request):
    """Try every assignment of replicas to blocks."""
    room = list(usable.values())
    return any(
        all(room.count(block) >= choice.count(block) * request.topology.partitions for block in choice)
        for choice in itertools.combinations_with_replacement(set(room), request.replicas)
        if request.across_blocks or len(set(choice)) == 1
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_placement_is_sound_and_is_found_whenever_one_exists(seed):
    chance = random.Random(seed)
    nodes, workloads = random_fleet(chance)
    fleet = fleet_of(msgspec.convert(nodes, list[Node]))
    occupancy = Occupancy(fleet, workloads, [])
    for _ in range(15):
        shape = parse_topology(chance.choice(SHAPES))
        replicas = chance.randint(1, 3) * chance.choice((1, max(1, 24 // shape.hosts)))
        request = Request(shape, replicas, chance.random() < 0.5, chance.random() < 0.5)
        room, usable = find_room(occupancy, request), usable_partitions(nodes, request, occupancy.holders)
        assert room.fits == brute_force(usable, request)
        assert (room.verdict != "never-fits") == brute_force(usable_partitions(nodes, request, ()), request)
        taken = [id_ for replica in room.placement for id_ in replica.partition_ids]
        assert len(taken) == len(set(taken)) == room.fits * replicas * shape.partitions
        assert all(len({usable[id_] for id_ in replica.partition_ids}) == 1 for replica in room.placement)
        assert request.across_blocks or len({usable[id_] for id_ in taken}) <= 1
        if room.verdict == "fits-once-others-end":
            rest = [workload for workload in workloads if holder_of(workload) not in room.in_the_way]
            assert find_room(Occupancy(fleet, rest, []), request).fits
    overview = overview_of(occupancy, Request(CUBE), fleet.blocks)
    assert overview.chips.total == sum(msgspec.structs.astuple(overview.chips)[1:])
    for block in overview.blocks:
        assert find_room(occupancy, Request(parse_topology(block.largest_fit))).fits


def test_a_sub_slice_goes_into_the_gap_of_a_cube_that_is_broken_into():
    nodes = cube(1) + cube(2)
    fleet = fleet_of(msgspec.convert(nodes, list[Node]))
    busy = set(map(name_of, nodes[24:26]))
    ((partition,),) = place(fleet, Request(parse_topology("2x2x2")), busy)
    assert [host.name for host in partition.hosts] == list(map(name_of, nodes[26:28]))
