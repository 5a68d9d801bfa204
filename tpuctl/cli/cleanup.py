"""`tpuctl cleanup`: jobs, then Slices, then node pools."""

from typing import Annotated

import typer

from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.pool_options import DryRun
from tpuctl.cli.views.provisioning import confirm_plan, show_plan, show_result
from tpuctl.errors import UsageError

app = group()

_KEPT = "Pools under other people's work were kept. Wait for it to end, or pass --end-foreign-work."
_PICK_UP = "Deletions that have begun go on, and their nodes may be cordoned. Run the same command to finish."


@command(
    app,
    "cleanup",
    example="tpuctl cleanup --dry-run\ntpuctl cleanup --all --yes",
    uses=Uses.CLUSTER | Uses.GOOGLE | Uses.CONSENT,
)
def cleanup(
    run: Invocation,
    dry_run: DryRun = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also remove the queues, controllers and policy that setup made.")
    ] = False,
    end_foreign_work: Annotated[
        bool,
        typer.Option(
            "--end-foreign-work", help="Also delete jobs and Slices on our pools that tpuctl did not make."
        ),
    ] = False,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)] = None,
) -> int:
    """Delete tpuctl's jobs in every namespace, then their Slices, then tpuctl's node pools.

    The plan names every running job that would end. A pool under someone else's job or Slice is kept.
    """
    from tpuctl.provision.installation.install import title_of
    from tpuctl.provision.teardown.cleanup import CleanupRequest, apply_cleanup, plan_cleanup

    if namespace:
        fix = f"To delete one namespace's jobs, see `tpuctl jobs delete -n {namespace} --help`."
        raise UsageError("cleanup works on the whole cluster, not on a namespace.", fix=fix)
    run.out.info(f"Cluster {run.session.cluster_ref}")
    plan = plan_cleanup(run.session, CleanupRequest(everything, end_foreign_work))
    folds = {
        (item.resource.kind, item.object.namespace or None, item.object.name): title_of(item.part)
        for item in plan.removal.going
    }
    changes, errors = plan.changes, []
    deletes = not dry_run and any(change.action == "deleted" for change in changes)
    if deletes:
        show_plan(run, changes, folds)
        if plan.ended:
            run.out.warn(f"This ends {', '.join(map(str, plan.ended))}.")
        confirm_plan(run, changes)
        run.on_interrupt = _PICK_UP
        outcome = apply_cleanup(run.session, plan)
        changes, errors = outcome.changes, outcome.errors
    code = show_result(run, changes, folds, errors, dry_run=dry_run, followed=deletes)
    if not end_foreign_work and any(step.change.action == "failed" for step in plan.pools):
        run.out.info(_KEPT)
    return code
