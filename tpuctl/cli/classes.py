"""`tpuctl classes`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from tpuctl.classes.plans import Outcome, Plan
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import change_table, finding_lines
from tpuctl.cli.views import classes as views
from tpuctl.errors import Forbidden, TpuctlError, UsageError
from tpuctl.reports import has_errors

app = group()

_CHANGES = Uses.CLUSTER | Uses.CONSENT
_RULE_HELP = (
    "One fallback, best first; repeat it. Comma-separated: family=, type=, min-cores=, min-memory-gb=, spot, "
    "on-demand, flex-start, max-run=, recycle=, wait=, gpu=, gpu-count=, driver=, mps=, time-sharing=, mig=, "
    "tpu=, topology=, tpu-count=, policy=, reservation=, reservation-project=, block=, sub-block=, "
    "any-reservation, pools=A+B, zones=A+B, disk-gb=, disk-type=, local-ssds=, pod-family=, score=."
)

Files = Annotated[
    list[str] | None, Option("--filename", "-f", metavar="FILE", help="Manifests; - is stdin. Repeat it.")
]


class WhenUnsatisfiable(StrEnum):
    wait = "DoNotScaleUp"
    anyway = "ScaleUpAnyway"


@command(app, "list", example="tpuctl classes list")
def list_(run: Invocation) -> None:
    """List classes: their rules, health, nodes and users."""
    from tpuctl.classes.inventory import list_classes

    found = list_classes(run.session.kube)
    run.out.show(found, lambda: views.class_table(found, run.out.width))


@command(app, "describe", example="tpuctl classes describe batch")
def describe(run: Invocation, name: Annotated[str, Argument(metavar="NAME", help="The class.")]) -> None:
    """Show one class: its rules and their nodes, problems and users."""
    from tpuctl.classes.inventory import describe_class

    view = describe_class(run.session.kube, name)
    run.out.show(view, lambda: views.class_details(view, run.out.width))


@command(
    app,
    "create",
    example="tpuctl classes create batch --rule family=n4,spot --rule family=n4\n"
    "tpuctl classes create shared-l4 --rule gpu=nvidia-l4,mps=4\n"
    "tpuctl classes create pod64 --rule tpu=tpu7x,topology=4x4x4,flex-start\n"
    "tpuctl classes create -f classes.yaml",
    uses=_CHANGES | Uses.GOOGLE,
)
def create(
    run: Invocation,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The class.")] = None,
    rule: Annotated[list[str] | None, Option(metavar="KEY=VALUE,...", help=_RULE_HELP)] = None,
    files: Files = None,
    auto_create: Annotated[
        bool | None, Option(help="Let GKE create pools. On unless every rule names pools.")
    ] = None,
    when_unsatisfiable: Annotated[
        WhenUnsatisfiable | None, Option(help="If all rules fail. DoNotScaleUp, except in `default`.")
    ] = None,
    active_migration: Annotated[
        bool, Option("--active-migration", help="Replace fallback nodes once a better rule has capacity.")
    ] = False,
    autopilot: Annotated[bool, Option("--autopilot", help="Run its pods in Autopilot mode.")] = False,
    consolidation_delay: Annotated[
        str | None, Option(metavar="TIME", help="Keep an underused node this long: 10m.")
    ] = None,
    consolidation_threshold: Annotated[
        int | None, Option(metavar="PERCENT", help="A node is underused below this.")
    ] = None,
    gpu_consolidation_threshold: Annotated[
        int | None, Option(metavar="PERCENT", help="The same for GPU nodes.")
    ] = None,
    description: Annotated[str | None, Option(metavar="TEXT", help="What the class is for.")] = None,
    force: Annotated[bool, Option("--force", help="Change a class that tpuctl did not make.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the manifest. Needs no cluster.")] = False,
) -> None:
    """Create a class, or change one after showing the difference."""
    from tpuctl.classes.authoring import Options
    from tpuctl.classes.drafts import draft_from_options, drafts_from_files

    options = Options(
        tuple(rule or ()),
        auto_create,
        when_unsatisfiable.value if when_unsatisfiable else None,
        active_migration,
        autopilot,
        consolidation_delay,
        consolidation_threshold,
        gpu_consolidation_threshold,
        description,
    )
    if files and options != Options():
        raise UsageError("-f takes the whole class from the file.", fix="Drop --rule and the like, or -f.")
    manifests, findings = drafts_from_files(files, name) if files else draft_from_options(name, options)
    run.out.note(finding_lines(findings, run.out.width))
    if has_errors(findings):
        raise UsageError("GKE would refuse this class. Nothing was changed.", fix="Correct the errors above.")
    if dry_run:
        run.out.manifests(manifests)
        return
    from tpuctl.classes.apply import needs_consent, plan_classes

    plan = plan_classes(run.session, manifests, force=force)
    _preview(run, plan)
    _refuse_harm(plan)
    _apply(run, plan, ask=needs_consent(plan))
    run.out.show(plan.changes, lambda: change_table(plan.changes, run.out.width))


@command(app, "delete", example="tpuctl classes delete batch", uses=_CHANGES)
def delete(
    run: Invocation,
    names: Annotated[list[str], Argument(metavar="NAME...", help="The classes.")],
    force: Annotated[
        bool, Option("--force", help="Even if tpuctl did not make it, or idle nodes remain.")
    ] = False,
) -> None:
    """Delete classes that no namespace or workload uses."""
    from tpuctl.classes.deletion import plan_deletion

    plan = plan_deletion(run.session, names, force=force)
    _preview(run, plan)
    _apply(run, plan)
    run.out.show(plan.changes, lambda: change_table(plan.changes, run.out.width))


@command(
    app,
    "default",
    example="tpuctl classes default\n"
    "tpuctl classes default batch -n team-a --skip-daemonsets\n"
    "tpuctl classes default batch --cluster-wide\n"
    "tpuctl classes default --unset -n team-a",
    uses=_CHANGES | Uses.NAMESPACE | Uses.GOOGLE,
)
def default(
    run: Invocation,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The class to make the default.")] = None,
    namespace: Annotated[str | None, Option("--namespace", "-n", help="Namespace to work in.")] = None,
    cluster_wide: Annotated[bool, Option("--cluster-wide", help="The cluster's, not a namespace's.")] = False,
    skip_daemonsets: Annotated[bool, Option("--skip-daemonsets", help="Leave DaemonSet pods alone.")] = False,
    unset: Annotated[bool, Option("--unset", help="Remove the default.")] = False,
    force: Annotated[
        bool, Option("--force", help="Touch a `default` class that tpuctl did not make.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would happen.")] = False,
) -> None:
    """Show, set or unset a namespace's or the cluster's default class."""
    from tpuctl.classes.defaults import show_defaults
    from tpuctl.classes.namespace_default import plan_namespace_default

    session = run.session
    if name == "" or (name and unset):
        raise UsageError("Give either a class or --unset.", fix="Or neither, to see the defaults.")
    if cluster_wide and (namespace or skip_daemonsets):
        raise UsageError("-n and --skip-daemonsets are for a namespace.", fix="Drop them, or --cluster-wide.")
    if not name and not unset:
        defaults = show_defaults(session, namespace)
        run.out.show(defaults, lambda: views.default_lines(defaults, run.out.width))
        return
    if run.all_namespaces:
        raise UsageError("A default is set for one namespace at a time.", fix="Use -n, or --cluster-wide.")
    if cluster_wide:
        from tpuctl.classes.cluster_default import plan_cluster_default, plan_no_cluster_default

        plan = (
            plan_cluster_default(session, name, force=force)
            if name
            else plan_no_cluster_default(session, force=force)
        )
    else:
        plan = plan_namespace_default(session.kube, session.namespace, name, skip_daemon_sets=skip_daemonsets)
    _preview(run, plan, new_objects=True)
    _conclude(run, plan, dry_run=dry_run)


@command(
    app,
    "guard",
    example="tpuctl classes guard --admin group:platform@example.com\ntpuctl classes guard --remove",
    uses=_CHANGES,
)
def guard(
    run: Invocation,
    admin: Annotated[
        list[str] | None,
        Option(metavar="SUBJECT", help="user:NAME, group:NAME or serviceaccount:NAMESPACE/NAME; repeat it."),
    ] = None,
    remove: Annotated[bool, Option("--remove", help="Take the guard away.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the manifests. Needs no cluster.")] = False,
) -> None:
    """Let only the given admins write or delete the class `default`."""
    from tpuctl.classes.guard import guard_manifests, plan_guard, plan_guard_removal
    from tpuctl.cluster.subjects import parse_subject

    if bool(admin) == remove:
        raise UsageError("Give either --admin or --remove.", fix="For example: --admin user:you@example.com")
    admins = [parse_subject(text) for text in dict.fromkeys(admin or ())]
    if dry_run and admins:
        run.out.manifests(guard_manifests(admins))
        return
    plan = plan_guard(run.session.kube, admins) if admins else plan_guard_removal(run.session.kube)
    _preview(run, plan)
    _conclude(run, plan, dry_run=dry_run)


@command(
    app,
    "explain",
    example="tpuctl classes explain web-7d4b9-x2x8k\n"
    "tpuctl classes explain -f web.yaml -f classes.yaml\n"
    "tpuctl classes explain -f web.yaml --select batch > web-on-batch.yaml",
    uses=Uses.CLUSTER | Uses.NAMESPACE,
)
def explain(
    run: Invocation,
    pod: Annotated[str | None, Argument(metavar="[POD]", help="A pod in the cluster.")] = None,
    files: Files = None,
    select: Annotated[
        str | None,
        Option(metavar="CLASS", help="Print the file with this class's selector. Needs no cluster."),
    ] = None,
) -> None:
    """Say which class a pod gets, what GKE tries, and why it waits."""
    from tpuctl.classes.explain import explain_documents, explain_pod
    from tpuctl.classes.selection import with_class
    from tpuctl.documents import read_documents

    if pod and not files and select is None:
        result = explain_pod(run.session, pod)
        run.out.show(result, lambda: views.explanation_lines([result], run.out.width))
        return
    if pod or not files:
        raise UsageError("Give either a pod or -f FILE.", fix="--select goes with -f.")
    documents = [document for path in files for document in read_documents(path)]
    if select is not None:
        run.out.manifests(with_class(documents, select))
    else:
        results = explain_documents(run.session, documents)
        run.out.show(results, lambda: views.explanation_lines(results, run.out.width))


def _preview(run: Invocation, plan: Plan, *, new_objects: bool = False) -> None:
    run.out.info(f"Cluster {run.session.kube.target}")
    run.out.note(views.preview(plan, run.out.width, new_objects=new_objects))


def _refuse_harm(plan: Plan) -> None:
    if has_errors(plan.blockers):
        raise TpuctlError("Refused, because of the errors above. Nothing was changed.")
    if plan.blockers:
        raise Forbidden("Refused, because the effect could not be checked. Nothing was changed.")


def _apply(run: Invocation, plan: Plan, *, ask: bool = True) -> None:
    if plan.has_work and ask:
        run.out.confirm(views.question(plan))
    run.on_interrupt = "Run the same command again to finish."
    plan.apply(run.out)


def _conclude(run: Invocation, plan: Plan, *, dry_run: bool) -> None:
    """A refusal is a result too: a script gets the findings behind it."""
    applied = not (dry_run or plan.blockers)
    if applied:
        _apply(run, plan)
    outcome = Outcome(applied, plan.changes, plan.findings)
    has_table = plan.changes and not plan.blockers
    run.out.show(
        outcome, lambda: change_table(plan.changes, run.out.width, planned=dry_run) if has_table else []
    )
    _refuse_harm(plan)
    if dry_run:
        run.out.info("This was a dry run. Nothing was changed.")
