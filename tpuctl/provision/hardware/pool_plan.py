"""Deciding which pools a reservation still needs. Nothing here calls a server."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from tpuctl.cloud.pools import NodeOptions, NodePool, PoolSpec, Target
from tpuctl.cloud.reservations import Reservation
from tpuctl.errors import TpuctlError
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.provision.hardware.pool_state import PoolState
from tpuctl.provision.hardware.reservations import Cube, Layout, number_of
from tpuctl.reports import Action, Change, counted, listed
from tpuctl.tpu import labels
from tpuctl.tpu.topology import HOSTS_PER_CUBE

POOL = "NodePool"

Work = Literal["create", "recreate", "await", "delete"]


@dataclass(frozen=True)
class PoolStep:
    """A line of the plan, and what there is to do for it."""

    change: Change
    work: Work | None = None
    spec: PoolSpec | None = None

    @property
    def name(self) -> str:
        return self.change.name


def idle_step(name: str, action: Action, detail: str) -> PoolStep:
    return PoolStep(Change(POOL, name, action, detail))


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _name_prefix(reservation: Reservation, block: str) -> str:
    usual = block == f"{reservation.name}-block-{number_of(block) or 0:04}"
    part = f"{number_of(block):02}" if usual else f"x{_digest(block, 6)}"
    return f"{labels.TPU7X}-{_digest(f'{reservation.zone}/{reservation.name}', 4)}-{part}"


def pool_name(reservation: Reservation, block: str, sub_block: str) -> str:
    """`tpu7x-3fa9-01-007`. It depends on nothing but the sub-block, so two runs can never make two pools."""
    usual = sub_block == f"{block}-subblock-{number_of(sub_block) or 0:04}"
    part = f"{number_of(sub_block):03}" if usual else f"x{_digest(sub_block, 8)}"
    return f"{_name_prefix(reservation, block)}-{part}"


class Planner:
    def __init__(
        self,
        layout: Layout,
        pools: Sequence[PoolState],
        request: PoolRequest,
        policy: str,
        static: Sequence[PoolState] = (),
    ) -> None:
        """A `static` pool keeps its sub-blocks, but is neither counted nor mended."""
        self._layout = layout
        self._reservation = layout.reservation
        self._names = {state.pool.name for state in pools}
        self._pools = [state for state in pools if state.draws_on(layout.reservation)]
        self._static = [state for state in static if state.draws_on(layout.reservation)]
        self._request = request
        self._policy = policy
        self._nodes = NodeOptions(
            request.service_account,
            request.disk_type,
            request.disk_size_gb,
            request.max_pods_per_node,
            request.node_labels,
            request.labels,
        )

    def steps(self) -> list[PoolStep]:
        request = self._request
        cubes = self._layout.select(request.blocks, request.sub_blocks)
        on = {cube: [state for state in self._pools if state.sits_on(cube)] for cube in self._layout.cubes}
        placed = {state.pool.name for states in on.values() for state in states}
        blocks = {cube.block.name for cube in cubes}
        unplaced = [s for s in self._pools if s.pool.name not in placed and s.place.block in blocks]
        kept = [state for cube in cubes for state in on[cube]] + ([] if request.sub_blocks else unplaced)
        steps = [self._keep(state) for state in dict.fromkeys(kept)]
        free, skipped = self._sort_out([cube for cube in cubes if not on[cube]], unplaced)
        if request.count is None:
            return sorted(steps + self._create(free) + skipped, key=lambda step: step.name)
        missing = max(0, request.count - len(kept))
        if missing > len(free):
            message = f"Only {len(kept) + len(free)} of the {request.count} pools asked for can be had."
            detail = "\n".join(step.change.detail for step in skipped[:5])
            raise TpuctlError(message, fix="See `tpuctl reservations sub-blocks`.", detail=detail)
        free.sort(key=lambda cube: cube.sub_block.health_info.health_status != labels.HEALTHY)
        return sorted(steps + self._create(free[:missing]), key=lambda step: step.name)

    def _sort_out(self, cubes: list[Cube], unplaced: list[PoolState]) -> tuple[list[Cube], list[PoolStep]]:
        """The free cubes, and a line for each of the others."""
        # Each of these has been promised one sub-block of its block, and nobody knows yet which.
        pending = [state for state in unplaced if state.status != "RUNNING" and not state.nodes]
        free, skipped = [], []
        for cube in cubes:
            obstacle = self._obstacle(cube)
            rival = next((state for state in pending if state.place.block == cube.block.name), None)
            if rival and not obstacle:
                if self._request.by == "block":
                    pending.remove(rival)
                    continue
                obstacle = f"GKE may yet place pool {rival.pool.name} there"
            if obstacle:
                name = pool_name(self._reservation, cube.block.name, cube.sub_block.name)
                skipped.append(idle_step(name, "skipped", f"{self._short(cube.sub_block.name)}: {obstacle}"))
            else:
                free.append(cube)
        return free, skipped

    def _obstacle(self, cube: Cube) -> str | None:
        sub_block, health = cube.sub_block, cube.sub_block.health_info
        if static := [state.pool.name for state in self._static if state.sits_on(cube)]:
            return f"in use by static pool {listed(static, 3)}"
        if sub_block.hosts_in_use:
            return f"{counted(sub_block.hosts_in_use, 'host')} in use elsewhere"
        if sub_block.status not in ("READY", ""):
            return f"it is {sub_block.status}"
        if health.degraded_host_count and not health.healthy_host_count:
            return "no host is healthy"
        if self._request.healthy_only and health.health_status != labels.HEALTHY:
            return f"its health is {health.health_status}"
        return None

    def _create(self, cubes: list[Cube]) -> list[PoolStep]:
        spare = {block.name: self._spare_names(block.name) for block in self._layout.blocks}
        steps = []
        for block, sub_block in cubes:
            target = Target(self._reservation.project, self._reservation.name, block.name)
            if self._request.by == "block":
                name, detail = next(spare[block.name]), f"anywhere in {self._short(block.name)}"
            else:
                name = pool_name(self._reservation, block.name, sub_block.name)
                detail = self._short(sub_block.name)
                target = target._replace(sub_block=sub_block.name)
                if sub_block.health_info.health_status == labels.DEGRADED:
                    detail += ", degraded: it fills as hosts are repaired"
            spec = PoolSpec(name, self._reservation.zone, self._policy, target, self._nodes)
            steps.append(_step(spec, "create", detail))
        return steps

    def _spare_names(self, block: str) -> Iterator[str]:
        names = (f"{_name_prefix(self._reservation, block)}-any{number:03}" for number in count(1))
        return (name for name in names if name not in self._names)

    def _keep(self, state: PoolState) -> PoolStep:
        pool, where = state.pool, state.where
        target, own = pool.target._replace(project=self._reservation.project), NodeOptions.of(pool)
        spec = PoolSpec(pool.name, self._reservation.zone, self._policy, target, self._nodes.over(own))
        if pool.in_error:
            return self._mend(pool, spec)
        if not pool.managed:
            return idle_step(pool.name, "skipped", f"{where}: in use by this pool, which tpuctl did not make")
        if pool.status == "STOPPING":
            return _step(spec, "recreate", f"{where}, once it is deleted")
        if pool.status == "PROVISIONING":
            return _step(spec, "await", f"{where}, already under way")
        notes = [where]
        if state.status == "FILLING":
            notes.append(f"filling: {len(state.nodes or ())} of {pool.initial_node_count} nodes")
        if spec.nodes != own:
            notes.append("keeps the node options that it was made with")
        return PoolStep(Change(POOL, pool.name, "unchanged", ", ".join(notes)), None, spec)

    def _mend(self, pool: NodePool, spec: PoolSpec) -> PoolStep:
        request = self._request
        problem = f"{pool.status}: {pool.problem}" if pool.problem else pool.status
        if pool.initial_node_count != HOSTS_PER_CUBE:
            return idle_step(pool.name, "failed", f"it is in {problem}")
        if not (pool.managed or (request.recreate and request.include_foreign)):
            hint = "tpuctl did not make it, so only `pools create --recreate --include-foreign` replaces it"
            return idle_step(pool.name, "failed", f"{hint}; it is in {problem}")
        if pool.status != "ERROR" and not request.recreate:
            return idle_step(pool.name, "failed", f"--recreate would replace it; it is in {problem}")
        return _step(spec, "recreate", f"deleted first, as it was in {pool.status}")

    def _short(self, name: str) -> str:
        return name.removeprefix(f"{self._reservation.name}-")


def _step(spec: PoolSpec, work: Work, detail: str) -> PoolStep:
    return PoolStep(Change(POOL, spec.name, "created", detail), work, spec)
