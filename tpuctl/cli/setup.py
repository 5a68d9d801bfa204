"""`tpuctl setup`: Google's whole guide, as plan then apply."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tpuctl.cli.command import Invocation, Text, Uses, command, group, option
from tpuctl.cli.layout import diff_lines, finding_lines
from tpuctl.cli.pool_options import NewPools
from tpuctl.cli.views.provisioning import Folds, confirm_plan, show_plan, show_result
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.reports import counted, has_errors

if TYPE_CHECKING:
    from tpuctl.provision.setup import SetupPlan

app = group()

_EXAMPLE = """\
tpuctl setup --dry-run
tpuctl setup --yes --quota healthy --spare-cubes 2 --priority-classes
tpuctl setup --yes -n vision --researcher group:vision@example.com"""
_PICK_UP = "Google's operations go on. Run the same command again to pick up where this stopped."


@command(app, "setup", example=_EXAMPLE, uses=Uses.CLUSTER | Uses.GOOGLE | Uses.CONSENT | Uses.NAMESPACE)
def setup(
    run: Invocation,
    dry_run: Annotated[bool, option("--dry-run", None, "Show the plan and a diff; change nothing.")] = False,
    export: Annotated[
        Path | None, option("--export", "DIR", "Write manifests and a script; change nothing.")
    ] = None,
    adopt: Annotated[
        bool, option("--adopt", None, "Also edit controllers and queues that others installed.")
    ] = False,
    skip_checks: Annotated[
        bool, option("--skip-checks", None, "Go on although a check finds an error.")
    ] = False,
    queue: Annotated[Text, option("--queue", "NAME", "Name of the LocalQueue. Default: lq.")] = None,
    cluster_queue: Annotated[
        Text, option("--cluster-queue", "NAME", "Name of the ClusterQueue. Default: cq.")
    ] = None,
    quota: Annotated[
        Text, option("--quota", "CHIPS", "A number of chips, unlimited (at first) or healthy.")
    ] = None,
    spare_cubes: Annotated[
        int | None, option("--spare-cubes", "N", "Healthy cubes to keep out of the quota.", min=0)
    ] = None,
    priority_classes: Annotated[
        bool, option("--priority-classes", None, "Add low, normal and high, with preemption.")
    ] = False,
    migrate_queue: Annotated[
        bool, option("--migrate-queue", None, "Move an idle queue to a Topology with sub-slices.")
    ] = False,
    researchers: Annotated[
        list[str] | None,
        option("--researcher", "WHO", "Let user:EMAIL or group:EMAIL run jobs in the namespace."),
    ] = None,
    slice_reuse: Annotated[
        bool | None,
        option(
            "--slice-reuse/--no-slice-reuse", None, "Keep a finished job's Slices for the next. On at first."
        ),
    ] = None,
    kueue_version: Annotated[Text, option("--kueue-version", "TAG", "Install or move to this Kueue.")] = None,
    jobset_version: Annotated[Text, option("--jobset-version", "TAG", "The same for JobSet.")] = None,
    lws_version: Annotated[Text, option("--lws-version", "TAG", "The same for LWS.")] = None,
    kueue_cpu: Annotated[
        Text, option("--kueue-cpu", "N", "Kueue's CPUs. Default: by the size of the fleet.")
    ] = None,
    kueue_memory: Annotated[Text, option("--kueue-memory", "SIZE", "Kueue's memory, such as 16Gi.")] = None,
    slice_controller_cpu: Annotated[
        Text, option("--slice-controller-cpu", "N", "The Kueue slice controller's CPUs.")
    ] = None,
    slice_controller_memory: Annotated[
        Text, option("--slice-controller-memory", "SIZE", "Its memory.")
    ] = None,
    slice_controller_image: Annotated[Text, option("--slice-controller-image", "IMAGE", "Its image.")] = None,
    mirror: Annotated[
        Text, option("--mirror", "URL", "Download add-ons from here in place of GitHub.")
    ] = None,
    manifests_dir: Annotated[
        Text, option("--manifests-dir", "DIR", "Read add-ons from files such as kueue-v0.18.6.yaml.")
    ] = None,
    no_pools: Annotated[bool, option("--no-pools", None, "Leave reservations and node pools alone.")] = False,
    reset_pool_options: Annotated[
        bool, option("--reset-pool-options", None, "Forget the pool options of earlier runs.")
    ] = False,
    *,
    pools: NewPools,
) -> int:
    """Make a cluster ready for dynamic slicing: node pools, controllers and queues.

    It shows a plan and asks first. A second run changes nothing, and keeps what earlier options chose.
    """
    from tpuctl.provision.choices import Choices
    from tpuctl.provision.export import check_folder
    from tpuctl.provision.setup import plan_setup

    versions = _given(kueue=kueue_version, jobset=jobset_version, lws=lws_version)
    choices = Choices(
        namespace=run.session.namespace,
        queue=run.session.settings.queue,
        cluster_queue=cluster_queue,
        quota=quota,
        spare_cubes=spare_cubes,
        priority_classes=priority_classes,
        migrate_queue=migrate_queue,
        researchers=tuple(researchers or ()),
        versions={key: "v" + version.removeprefix("v") for key, version in versions.items()},
        sizes={
            "kueue": _given(cpu=kueue_cpu, memory=kueue_memory),
            "slice-controller": _given(cpu=slice_controller_cpu, memory=slice_controller_memory),
        },
        slice_controller_image=slice_controller_image,
        reuse=slice_reuse,
        adopt=adopt,
        reset_pool_options=reset_pool_options,
    )
    if no_pools and (reset_pool_options or pools != PoolRequest()):
        raise UsageError(
            "--no-pools leaves nothing for the pool options to do.", fix="Drop one or the other."
        )
    if export:
        check_folder(export)
    run.out.info(f"Cluster {run.session.cluster_ref}")
    plan = plan_setup(run.session, choices, None if no_pools else pools)
    if plan.pools:
        reserved, cubes = plan.pools.layout.reservation, len(plan.pools.layout.cubes)
        run.out.info(f"Reservation {reserved.name} ({reserved.zone}, {counted(cubes, 'sub-block')})")
    _report_checks(run, plan, skip_checks)
    return _review(run, plan, export) if dry_run or export else _apply(run, plan)


def _given(**values: str | None) -> dict[str, str]:
    return {key: value for key, value in values.items() if value is not None}


def _report_checks(run: Invocation, plan: SetupPlan, skip: bool) -> None:
    run.out.note(finding_lines((item for item in plan.findings if item.severity != "ok"), run.out.width))
    if has_errors(plan.findings) and not skip:
        raise TpuctlError("A check failed, so nothing was changed.", fix="Mend it, or pass --skip-checks.")


def _folds(plan: SetupPlan) -> Folds:
    from tpuctl.provision.installation.components import COMPONENTS, version_of

    versions = {step.part: version_of(step.manifest) for step in plan.steps if step.kind == "Deployment"}
    titles = {item.key: f"{item.title} {versions.get(item.key) or ''}".strip() for item in COMPONENTS}
    return {
        (step.kind, step.key[1] or None, step.key[2]): titles[step.part]
        for step in plan.steps
        if step.part in titles
        and step.writes
        and not step.edit
        and not (step.live and step.kind == "Deployment")
    }


def _review(run: Invocation, plan: SetupPlan, folder: Path | None) -> int:
    from tpuctl.provision.export import SCRIPT, export_plan
    from tpuctl.provision.setup import plan_diff

    if folder:
        files = export_plan(run.session, plan, folder)
        run.out.info(f"Wrote {counted(len(files), 'file')}. {folder / SCRIPT} carries out this plan.")
    elif not run.out.structured:
        run.out.print(diff_lines(plan_diff(plan)))
    return show_result(run, plan.changes, _folds(plan), dry_run=True)


def _apply(run: Invocation, plan: SetupPlan) -> int:
    from tpuctl.provision.setup import apply_setup, require_rights

    folds = _folds(plan)
    for step in plan.steps:
        if step.kind in ("Deployment", "ClusterQueue") and step.action == "unchanged" and step.detail:
            run.out.info(f"Using {step.kind} {step.key[2]}, {step.detail}.")
    changes_something = any(change.action in ("created", "configured") for change in plan.changes)
    if changes_something:
        require_rights(run.session, plan)
        show_plan(run, plan.changes, folds)
        confirm_plan(run, plan.changes)
    run.on_interrupt = _PICK_UP
    outcome = apply_setup(run.session, plan)
    code = show_result(run, outcome.changes, folds, outcome.errors, followed=changes_something)
    if not code and plan.pools and plan.pools.new_pools:
        run.out.info(f"Try it: tpuctl submit --topology 4x4x4 --wait -n {run.session.namespace}")
    return code
