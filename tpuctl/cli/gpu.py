"""`tpuctl gpu`."""

import shlex
from collections import Counter
from enum import StrEnum
from typing import Annotated

import typer
from msgspec.structs import replace

from tpuctl.cli import gpu_submit
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import change_table
from tpuctl.cli.views import gpu as views
from tpuctl.errors import TimedOut, TpuctlError, UsageError
from tpuctl.gpu import names
from tpuctl.reports import Change, counted, listed
from tpuctl.yaml_writing import to_yaml

app = group("Share GPUs through Koordinator, and verify the shares.")

_IN_NAMESPACE = Uses.CLUSTER | Uses.NAMESPACE

PodName = Annotated[str, typer.Argument(metavar="POD", help="A pod, or its Job or Deployment.")]
ContainerName = Annotated[
    str | None,
    typer.Option("--container", "-c", metavar="NAME", help="By default, the one that asks for the GPU."),
]


class Symptom(StrEnum):
    sees_all = "sees-all"
    no_device = "no-device"
    out_of_memory = "out-of-memory"


class Form(StrEnum):
    hook = "hook"
    cuda = "cuda"


class RuleForm(StrEnum):
    rules = "rules"
    prometheus_rule = "prometheus-rule"
    cluster_rules = "cluster-rules"


@command(app, "list", example="tpuctl gpu list\ntpuctl gpu list --node gpu-node-0 -o json")
def list_cards(
    run: Invocation, node: Annotated[str | None, typer.Option(metavar="NAME", help="Only this node.")] = None
) -> None:
    """List every card, who holds it, and what is free."""
    from tpuctl.gpu.cards import read_books

    cards, unreadable = read_books(run.session.kube, node)
    run.out.show(cards, lambda: views.card_lines(cards, run.out.width))
    if unreadable:
        run.out.warn(f"Left out of the sums, as their allocation is unreadable: {listed(unreadable)}.")
    run.out.info(views.card_summary(cards) if cards else "No cards are known; see `tpuctl gpu doctor`.")


gpu_submit.register(app)


@command(app, "env", uses=_IN_NAMESPACE, example="tpuctl gpu env infer-0\ntpuctl gpu env infer-0 --form cuda")
def env(
    run: Invocation,
    name: PodName,
    form: Annotated[
        Form, typer.Option(help="What koordlet injects, or CUDA_VISIBLE_DEVICES and CUDA_MEM_LIMIT.")
    ] = Form.hook,
    mps: Annotated[bool, typer.Option("--mps", help="Add the MPS directories to the cuda form.")] = False,
) -> None:
    """Print the environment that a pod's allocation calls for."""
    from tpuctl.gpu.allocation import cuda_environment
    from tpuctl.gpu.lookup import find_pod

    if mps and form != Form.cuda:
        raise UsageError("koordlet sets nothing for MPS.", fix="Pass --form cuda too.")
    pod = find_pod(run.session, name)
    if not pod.shares:
        fix = f"Run `tpuctl gpu why {name} -n {pod.namespace}`."
        raise TpuctlError(f"Pod {pod.key} has no GPU allocation.", fix=fix)
    mps = mps or pod.metadata.annotations.get(names.MPS_SWITCH) == "true"
    variables = cuda_environment(pod.shares, mps=mps) if form == Form.cuda else pod.environment
    run.out.show(variables, lambda: (f"{key}={shlex.quote(value)}" for key, value in variables.items()))


@command(
    app,
    "verify",
    uses=_IN_NAMESPACE | Uses.ALL_NAMESPACES | Uses.CONSENT,
    example="tpuctl gpu verify infer-0\ntpuctl gpu verify -A",
)
def verify(
    run: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[POD]", help="By default, every GPU pod.")] = None,
    container: ContainerName = None,
    over_allocate: Annotated[
        bool, typer.Option("--over-allocate", help="Also try to take more memory than the limit.")
    ] = False,
) -> int:
    """Check from inside that pods have their share and no more. Exits 0 only if every step passed."""
    from tpuctl.gpu import verify as checks
    from tpuctl.gpu.lookup import find_pods

    if name is not None and run.all_namespaces:
        raise UsageError("A pod's name needs its namespace.", fix="Pass -n in place of -A.")
    if name is None and (container or over_allocate):
        raise UsageError("--container and --over-allocate take named pods.", fix="Name the pod.")
    pods = find_pods(run.session.kube, run.scope, name)
    if over_allocate:
        run.out.warn("If the limit does not hold, the test briefly takes memory that other pods count on.")
        run.out.confirm(f"Try it in {listed(pod.key for pod in pods)} on cluster {run.session.kube.target}?")
    verdicts = checks.verify(run.session, pods, container, overshoot=over_allocate)
    run.out.show(verdicts, lambda: views.verdict_lines(verdicts, run.out.width))
    counts = Counter(verdict.result for verdict in verdicts)
    tally = ", ".join(f"{count:,} {result}" for result, count in counts.items())
    advice = " `tpuctl gpu why POD` finds the cause." if counts["failed"] else ""
    run.out.info(
        f"{counted(len(verdicts), 'pod')}: {tally}.{advice}" if verdicts else "No pod has a GPU share."
    )
    if counts["not-checked"] and run.session.deadline.expired:
        raise TimedOut("Timed out before every step was checked.", fix="Allow more with --timeout.")
    return int(counts["passed"] < len(verdicts))


@command(app, "why", uses=_IN_NAMESPACE, example="tpuctl gpu why infer-0")
def why(
    run: Invocation,
    name: PodName,
    container: ContainerName = None,
    symptom: Annotated[Symptom | None, typer.Option(help="What you saw, if it no longer shows.")] = None,
) -> None:
    """Explain why a pod waits, sees the wrong GPUs, or lacks memory."""
    from tpuctl.gpu.why import explain

    found = explain(run.session, name, container, symptom and symptom.value)
    run.out.show(found, lambda: views.diagnosis_lines(found, run.out.width))
    if found.cause == "unknown" and run.session.deadline.expired:
        raise TimedOut("Timed out before a cause was found.", fix="Allow more with --timeout.")


@command(app, "doctor", example="tpuctl gpu doctor")
def doctor(run: Invocation) -> int:
    """Check Koordinator's components, gates, NRI, HAMi and the nodes. Exits 1 on an error."""
    from tpuctl.cli.doctor import show_findings
    from tpuctl.gpu.doctor import diagnose

    return show_findings(run, diagnose(run.session.kube))


@command(
    app,
    "setup",
    uses=Uses.CLUSTER | Uses.CONSENT,
    example="tpuctl gpu setup --dry-run\ntpuctl gpu setup --helm-values > values.yaml",
)
def setup(
    run: Invocation,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")] = False,
    hami: Annotated[bool, typer.Option(help="Label the GPU nodes for HAMi-core.")] = True,
    helm_values: Annotated[
        bool, typer.Option("--helm-values", help="Only print the values that a Helm install needs.")
    ] = False,
) -> int:
    """Turn on what a stock Koordinator leaves off: plan, then apply."""
    from tpuctl.cli.views.provisioning import show_result
    from tpuctl.gpu.install import GKE_WARNING
    from tpuctl.gpu.setup import apply_setup, plan_setup

    out, plan = run.out, plan_setup(run.session, hami=hami)
    out.info(f"Cluster {run.session.kube.target}")
    if helm_values:
        out.manifests([plan.helm_values])
        return 0
    if plan.gke_nodes:
        out.warn(GKE_WARNING)
    if plan.helm_command:
        out.warn("Helm manages Koordinator, so its gates stay as they are until you give Helm these values:")
        out.note(f"  {line}" for line in to_yaml(plan.helm_values).splitlines())
        out.info(f"Take CURRENT from `helm list -A`, and run:\n  {plan.helm_command}")
    work = [step.change for step in plan.steps if step.work]
    if dry_run or not work:
        return show_result(run, _fitted(run, plan.changes), {}, dry_run=dry_run)
    out.note(change_table(_fitted(run, work), out.width, planned=True))
    out.confirm(f"Make {counted(len(work), 'change')}?")
    run.on_interrupt = "Restarts that have begun go on. Run `tpuctl gpu setup` again to finish."
    changes, errors = apply_setup(run.session, plan)
    followed = not any(change.action == "skipped" for change in changes)
    code = show_result(run, _fitted(run, changes), {}, errors, followed=followed)
    out.info("Running containers are not changed: recreate GPU pods, then run `tpuctl gpu verify -A`.")
    return code


def _fitted(run: Invocation, changes: list[Change]) -> list[Change]:
    """A namespace, a name and a gate do not fit on 80 columns together."""
    if run.out.structured or not run.out.width:
        return changes
    return [replace(change, namespace=None) for change in changes]


@command(
    app,
    "alerts",
    uses=Uses.NAMESPACE,
    example="tpuctl gpu alerts > gpu-rules.yaml\n"
    "tpuctl gpu alerts --form prometheus-rule -n monitoring | kubectl apply -f -",
)
def alerts(
    run: Invocation,
    form: Annotated[
        RuleForm, typer.Option(help="A rule file, or an object for the Prometheus Operator or for GKE.")
    ] = RuleForm.rules,
) -> None:
    """Print Prometheus alert rules for shared GPUs. Needs no cluster."""
    from tpuctl.gpu.alerts import alert_document

    run.out.manifests([alert_document(form.value, run.session.settings.namespace)])
