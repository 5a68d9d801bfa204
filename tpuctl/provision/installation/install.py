"""Applying the Kubernetes side of a plan, in an order that never leaves a webhook without its server."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from tpuctl.concurrency import map_concurrently
from tpuctl.errors import TpuctlError
from tpuctl.kube import resources
from tpuctl.provision import waits
from tpuctl.provision.hardware import pool_memory
from tpuctl.provision.installation.components import ADD_ONS, COMPONENTS, SLICE_CONTROLLER
from tpuctl.provision.installation.kueue_config import CONFIG_KEY
from tpuctl.provision.installation.restarts import reconfigure
from tpuctl.provision.installation.steps import WEBHOOKS, Key, Step, write
from tpuctl.reports import Change, listed
from tpuctl.session import Session

Group = Literal["options", "add-ons", "slice-controller", "queues"]

_GROUPS: tuple[Group, ...] = get_args(Group)
_HOOKS = tuple(resource.kind for resource in WEBHOOKS)
# Kinds that share a rank are written at once. Any kind not named here has rank 1.
_RANKS = {
    "Namespace": 0,
    "CustomResourceDefinition": 0,
    # Without the right to escalate, a binding can be made only once its role exists.
    "RoleBinding": 2,
    "ClusterRoleBinding": 2,
    "Deployment": 3,
    "APIService": 4,
    **dict.fromkeys(_HOOKS, 4),
    "ResourceFlavor": 2,
    "ClusterQueue": 3,
    "LocalQueue": 4,
}


class Stage(NamedTuple):
    place: tuple[int, int]
    """The number of its group, and its rank there."""
    steps: list[Step]

    @property
    def group(self) -> Group:
        return _GROUPS[self.place[0]]


def stages(steps: Iterable[Step]) -> list[Stage]:
    """All webhooks fail closed, and Kueue's sees every new pod: so they follow all the add-ons' rollouts."""
    by_part = {pool_memory.PART: 0, SLICE_CONTROLLER.key: 2} | {component.key: 1 for component in ADD_ONS}
    ranked: dict[tuple[int, int], list[Step]] = {}
    for step in steps:
        ranked.setdefault((by_part.get(step.part, 3), _RANKS.get(step.kind, 1)), []).append(step)
    return [Stage(place, ranked[place]) for place in sorted(ranked)]


def title_of(part: str) -> str:
    return next((component.title for component in COMPONENTS if component.key == part), part)


class Installer:
    def __init__(self, session: Session, steps: Sequence[Step]) -> None:
        self._session = session
        self._steps = steps
        self._done: set[Key] = set()
        self._failures: dict[Key, TpuctlError] = {}

    def run(self, *groups: Group) -> None:
        """Stops at the first error. Running it again repeats only what is not done."""
        self._failures.clear()
        for steps in (stage.steps for stage in stages(self._steps) if stage.group in groups):
            pending = [step for step in steps if step.key not in self._done]
            if starting := [
                title_of(step.part) for step in pending if step.kind == "Deployment" and step.writes
            ]:
                self._session.reporter.status(f"Waiting for {listed(starting)} to start")
            # Each runs to its end, so that none is left halfway through a restart.
            map_concurrently(self._attempt, pending)
            for error in self._failures.values():
                raise error
            self._report(pending)

    def changes(self) -> list[Change]:
        return list(map(self._outcome, self._steps))

    def _outcome(self, step: Step) -> Change:
        kind, namespace, name = step.key
        if error := self._failures.get(step.key):
            return Change(kind, name, "failed", error.message, namespace or None)
        if step.writes and step.key not in self._done:
            return Change(kind, name, "skipped", "an earlier step failed", namespace or None)
        return step.change

    def _attempt(self, step: Step) -> None:
        if step.edit and self._is_config(step):
            return  # written with its Deployment, so that both can be put back
        try:
            self._apply(step)
        except TpuctlError as error:
            self._failures[step.key] = error
        else:
            self._done.add(step.key)

    def _apply(self, step: Step) -> None:
        session = self._session
        if step.kind == "Deployment" and step.action == "configured":
            config = next(
                (item for item in self._steps if item.part == step.part and self._is_config(item)), None
            )
            reconfigure(session, step, config)
            self._done.update([config.key] if config else [])
            return
        if step.writes:
            write(session.kube, step)
        if step.kind == "Deployment" and _needs_wait(step, waits.lacks_rollout):
            # A new controller may restart while its certificate is being made.
            waits.await_rollout(session, step.manifest, lambda _: step.writes)
        elif step.kind == resources.CRD.kind and step.writes:
            waits.await_definitions(session, [step.key[2]])
        elif step.kind in _HOOKS and _needs_wait(step, waits.lacks_certificate):
            waits.await_object(session, step.manifest, waits.lacks_certificate)
        elif step.kind == "ClusterQueue" and _needs_wait(step, waits.lacks_activation):
            waits.await_object(session, step.manifest, waits.lacks_activation)

    def _is_config(self, step: Step) -> bool:
        """Whether it is the configuration file of a controller that is running."""
        restarts = any(
            (item.part, item.kind, item.action) == (step.part, "Deployment", "configured")
            for item in self._steps
        )
        return step.kind == "ConfigMap" and CONFIG_KEY in step.manifest.get("data", ()) and restarts

    def _report(self, steps: list[Step]) -> None:
        for step in steps:
            if step.writes and (
                step.kind == "Deployment" or step.part not in {item.key for item in COMPONENTS}
            ):
                self._session.reporter.changed(step.change)


def _needs_wait(step: Step, lack: waits.Lack) -> bool:
    """An earlier run may have been killed while it waited."""
    return step.writes or bool(step.live and lack(step.live))
