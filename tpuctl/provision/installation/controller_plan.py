"""Planning Kueue, JobSet, LWS and the Kueue slice controller, around whatever is there already."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

from tpuctl.cluster.ownership import managing_tool
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.choices import Choices
from tpuctl.provision.installation import components as known
from tpuctl.provision.installation.components import KUEUE, SLICE_CONTROLLER, Component, is_ours, manager_of
from tpuctl.provision.installation.inventory import Controllers
from tpuctl.provision.installation.kueue_config import CONFIG_KEY, KueueTuning, gates_in_arguments
from tpuctl.provision.installation.releases import load_release
from tpuctl.provision.installation.restarts import is_unconfirmed, restart_for
from tpuctl.provision.installation.sizing import resize, set_request, size_for
from tpuctl.provision.installation.steps import (
    Step,
    found,
    key_of,
    labelled,
    plan_edit,
    plan_object,
    read_live,
)
from tpuctl.provision.templates import load_template
from tpuctl.session import Session

_REUSE_FLAGS = ("--reuse-slices", "--add-preferred-node-affinity")
_PLACEMENT = ("affinity", "imagePullSecrets", "nodeSelector", "priorityClassName", "tolerations")


def plan_controllers(session: Session, installed: Controllers, choices: Choices, nodes: int) -> list[Step]:
    planners = [_Planner(session, installed, choices, nodes, component) for component in known.COMPONENTS]
    return [step for steps in map_concurrently(_Planner.steps, planners) for step in steps]


def reuses_slices(installed: Controllers) -> bool:
    controller = installed.deployments.get(SLICE_CONTROLLER)
    return not controller or _flag_is_on(controller, _REUSE_FLAGS[0])


def _flag_is_on(deployment: Manifest, flag: str) -> bool:
    return not {flag, f"{flag}=true"}.isdisjoint(manager_of(deployment).get("args") or ())


@dataclass
class _Planner:
    session: Session
    installed: Controllers
    choices: Choices
    nodes: int
    component: Component

    def steps(self) -> list[Step]:
        definition = self.installed.definitions.get(self.component.crd)
        if not self.live and definition and not is_ours(definition) and not self.choices.adopt:
            detail = f"someone else's, and no {self.component.title} was found; --adopt installs one"
            return [Step(self.component.key, "skipped", definition, definition, detail)]
        live = read_live(self.session.kube, self.release)
        tuned = self._tuned_steps(live.get(key_of(self._shipped_config)) if self._shipped_config else None)
        taken = {step.key for step in tuned}
        rest = [item for item in self.release if key_of(item) not in taken]
        return [*(self._plain_step(item, live.get(key_of(item))) for item in rest), *tuned]

    @property
    def live(self) -> Manifest | None:
        return self.installed.deployments.get(self.component)

    @cached_property
    def version(self) -> str | None:
        """Only a flag changes the version that is running."""
        usual = self.installed.version(self.component) if self.live else self.component.version
        return self.choices.versions.get(self.component.key, usual)

    @property
    def changes_version(self) -> bool:
        return bool(self.live) and self.version != self.installed.version(self.component)

    @cached_property
    def release(self) -> list[Manifest]:
        """Nothing for an add-on that someone else installed: its objects are their business."""
        component, live = self.component, self.live
        if component == SLICE_CONTROLLER:
            if live and not known.is_in_usual_place(component, live):
                return []
            return [*load_template("slice-controller"), *load_template("metrics-reader")]
        if live and not is_ours(live):
            if not self.changes_version:
                return []
            self._refuse_foreign_upgrade(live)
        return load_release(self.session, component, self.version) if self.version else []

    def _refuse_foreign_upgrade(self, live: Manifest) -> None:
        title, running = self.component.title, self.installed.version(self.component) or "of unknown version"
        message = f"{title} {running} was installed by {known.installer_of(live)}."
        if managing_tool(live) or not known.is_in_usual_place(self.component, live):
            raise UsageError(message, fix="Change its version the way it was installed.")
        if not self.choices.adopt:
            raise UsageError(message, fix=f"Pass --adopt to move it to {self.version}.")

    @cached_property
    def _shipped(self) -> Manifest | None:
        deployments = (item for item in self.release if item["kind"] == resources.DEPLOYMENT.kind)
        return known.find_controller(self.component, deployments)

    @cached_property
    def _shipped_config(self) -> Manifest | None:
        return next((item for item in self.release if dig(item, "data", CONFIG_KEY)), None)

    def _plain_step(self, manifest: Manifest, live: Manifest | None) -> Step:
        part = self.component.key
        replaces = self.changes_version or (not self.live and self.choices.adopt)
        if live and replaces and manifest["kind"] not in ("ConfigMap", "Namespace", "Secret"):
            wanted = labelled(manifest, part) if is_ours(live) else manifest
            return Step(part, "configured", wanted, live, f"as in {self.version}")
        completes_foreign = (
            self.live and not is_ours(self.live) and not key_of(manifest)[2].startswith("tpuctl-")
        )
        if completes_foreign and not live:
            # Unlabelled, or `cleanup --all` would pull it from under someone else's controller.
            return Step(part, "created", manifest)
        return plan_object(self.session.kube, part, manifest, live, adopt=self.choices.adopt)

    def _tuned_steps(self, config_by_name: Manifest | None) -> list[Step]:
        """The configuration file and the Deployment, which keep whatever people have made of them."""
        part, adopt = self.component.key, self.choices.adopt
        config_live = (self.installed.kueue_config if self.component == KUEUE else None) or config_by_name
        controller = plan_edit(part, self._new_controller(), self.live, self._edit_controller, adopt=adopt)
        if not (self._shipped_config or dig(config_live, "data", CONFIG_KEY)):
            return [controller]
        edit = self._tuning.edit_config if self.component == KUEUE else lambda _: []
        config = plan_edit(part, self._shipped_config or {}, config_live, edit, adopt=adopt)
        if (
            self.live
            and config_live
            and (config.writes or any(map(is_unconfirmed, (config_live, self.live))))
        ):
            controller = _restarted(controller, config_live)
        return [config, controller]

    def _new_controller(self) -> Manifest:
        controller = copy.deepcopy(self._shipped or {})
        if self.component == SLICE_CONTROLLER and not self.live:
            for name, amount in size_for(self.component, self.nodes).items():
                set_request(controller, name, amount)
        return controller

    @property
    def _tuning(self) -> KueueTuning:
        reuse = reuses_slices(self.installed) if self.choices.reuse is None else self.choices.reuse
        return KueueTuning(self.version, reuse, bool(self.live and gates_in_arguments(self.live)))

    def _edit_controller(self, deployment: Manifest) -> list[str]:
        changes = []
        if self._shipped and self.changes_version and known.version_of(deployment) != self.version:
            changes.append(f"move from {known.version_of(deployment)} to {self.version}")
            _take_template(deployment, self._shipped)
        if dig(deployment, "spec", "replicas") == 0:
            deployment["spec"]["replicas"] = 1
            changes.append("scale it up from zero")
        chosen = self.choices.sizes.get(self.component.key, {})
        changes += resize(deployment, size_for(self.component, self.nodes), chosen)
        if self.component == KUEUE:
            changes += self._tuning.edit_arguments(deployment)
        if self.component == SLICE_CONTROLLER:
            changes += _edit_slice_controller(deployment, self.choices)
        return changes


def _restarted(controller: Step, config_map: Manifest) -> Step:
    assert controller.live
    base = controller if controller.writes else found(controller.part, controller.live)
    manifest = copy.deepcopy(base.manifest)
    said = [base.detail] if controller.writes else []
    said += restart_for(manifest, config_map) or ["finish restarting it"]
    return replace(base, action="configured", manifest=manifest, detail="; ".join(said))


def _take_template(deployment: Manifest, shipped: Manifest) -> None:
    """Another release's pod, with the size, placement and arguments of the one that runs."""
    old, template = manager_of(deployment), deployment["spec"]["template"]
    placement = {key: value for key, value in template["spec"].items() if key in _PLACEMENT}
    template["spec"] = copy.deepcopy(shipped["spec"]["template"]["spec"]) | placement
    manager_of(deployment).update({key: old[key] for key in ("args", "env", "resources") if key in old})


def _edit_slice_controller(deployment: Manifest, choices: Choices) -> list[str]:
    container, changes = manager_of(deployment), []
    if choices.reuse is not None and choices.reuse != _flag_is_on(deployment, _REUSE_FLAGS[0]):
        kept = [word for word in container.get("args") or () if word.partition("=")[0] not in _REUSE_FLAGS]
        container["args"] = [*kept, *(f"{flag}={str(choices.reuse).lower()}" for flag in _REUSE_FLAGS)]
        changes.append(f"turn slice reuse {'on' if choices.reuse else 'off'}")
    if choices.slice_controller_image not in (None, container.get("image")):
        container["image"] = choices.slice_controller_image
        changes.append(f"run {container['image']}")
    return changes
