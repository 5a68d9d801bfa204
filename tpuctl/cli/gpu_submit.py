"""`tpuctl gpu submit`."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from tpuctl.cli.command import BuiltBy, Invocation, Uses, command, option
from tpuctl.cli.gpu_pod import PodOptions
from tpuctl.cli.trailing import WithCommand
from tpuctl.clock import format_duration
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.gpu import names, workload
from tpuctl.jobs import names as job_names
from tpuctl.jobs.submission import request as parsing


class TierName(StrEnum):
    online = "online"
    tuning = "tuning"
    offline = "offline"


class Kind(StrEnum):
    job = "job"
    deployment = "deployment"


def register(app: typer.Typer) -> None:
    command(
        app,
        "submit",
        uses=Uses.CLUSTER | Uses.NAMESPACE,
        cls=WithCommand,
        example="tpuctl gpu submit infer --tier online --core 50 --memory 8Gi --image IMAGE\n"
        "tpuctl gpu submit --image IMAGE --secret hf --mount pvc:data:/data -- python embed.py",
    )(submit)


def submit(
    run: Invocation,
    pod: Annotated[PodOptions, BuiltBy(PodOptions)],
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Generated if left out.")] = None,
    tier: Annotated[TierName | None, typer.Option(help="QoS, priority and size; offline by default.")] = None,
    core: Annotated[int | None, option("--core", "PERCENT", "Of each card's cores.", min=1, max=100)] = None,
    memory: Annotated[str | None, option("--memory", "SIZE", "Of each card's memory, such as 8Gi.")] = None,
    ratio: Annotated[
        int | None, option("--memory-ratio", "PERCENT", "Of each card's memory.", min=1, max=100)
    ] = None,
    cards: Annotated[int | None, option("--cards", "N", "Cards a pod; 1 by default.", min=1, max=64)] = None,
    advisory: Annotated[
        bool, option("--advisory", None, "Only count the share, and set CUDA_MEM_LIMIT.")
    ] = False,
    mps: Annotated[bool, option("--mps", None, "Use GKE's own MPS in place of Koordinator.")] = False,
    mps_clients: Annotated[
        int | None, option("--mps-clients", "N", "Choose MPS nodes with N clients a card.", min=2, max=48)
    ] = None,
    kind: Annotated[Kind | None, typer.Option(help="By default, a Deployment only for tier online.")] = None,
    replicas: Annotated[int, option("--replicas", "N", "Pods.", min=1, max=100_000)] = 1,
    deadline: Annotated[
        str | None, option("--deadline", "TIME", "End the Job after this long; 1h for tier tuning.")
    ] = None,
    selectors: Annotated[
        list[str] | None, option("--node-selector", "KEY=VALUE", "Run only on such nodes.")
    ] = None,
    runtime_class: Annotated[
        str | None, option("--runtime-class", "NAME", "Where NVIDIA's runtime is not the default.")
    ] = None,
    dry_run: Annotated[bool, option("--dry-run", None, "Print the manifest; needs no cluster.")] = False,
) -> None:
    """Run a Job or Deployment on an enforced share of a GPU."""
    if mps and (advisory or (core, memory, ratio, cards) != (None,) * 4):
        fix = "Drop --core, --memory, --memory-ratio, --cards and --advisory; see --mps-clients."
        raise UsageError("Under --mps the node pool sets the share, and HAMi-core is not used.", fix=fix)
    if mps_clients and not mps:
        raise UsageError("--mps-clients applies only to MPS.", fix="Pass --mps too.")
    if name is not None and not job_names.is_dns_label(name):
        raise UsageError(
            f"{name!r} is not a name.", fix="Use up to 63 lower-case letters, digits and hyphens."
        )
    preset = workload.TIERS[tier] if tier else workload.DEFAULT_TIER
    chosen_kind = kind.capitalize() if kind else preset.kind
    usual_deadline = preset.deadline if chosen_kind == "Job" else None
    size = None if memory is None else parsing.parse_memory(memory)
    request = workload.GpuRequest(
        name=name or f"gpu-{os.urandom(3).hex()}",
        kind=chosen_kind,
        # An MPS client reaches its server through the node's /dev/shm.
        parts=pod.parts(own_shm=not mps),
        tier=preset if tier or not mps else None,
        demand=None if mps else workload.share_from(preset, core, size, ratio, cards or 1),
        advisory=advisory,
        mps_clients=mps_clients,
        replicas=replicas,
        deadline=usual_deadline
        if deadline is None
        else parsing.parse_seconds(deadline, "--deadline", least=1),
        selector=parsing.parse_labels(selectors or []),
        runtime_class=runtime_class and job_names.require_object_name(runtime_class, "RuntimeClass"),
    )
    for warning in workload.tier_warnings(request) if tier else ():
        run.out.warn(warning)
    if dry_run:
        _print(run, request)
    else:
        _create(run, request)


def _print(run: Invocation, request: workload.GpuRequest) -> None:
    if request.advisory and request.demand and not request.demand.memory:
        run.out.warn(
            f"{names.ADVISORY_LIMIT} is left out, as it depends on the card. Pass --memory to have it."
        )
    run.out.manifests([workload.build_workload(request, run.session.settings.namespace)])


def _create(run: Invocation, request: workload.GpuRequest) -> None:
    from tpuctl.gpu.submit import submit
    from tpuctl.jobs.submission.references import check_references

    manifest = workload.build_workload(request, run.session.namespace)
    findings = check_references(run.session.kube, manifest, [], "error")
    # A missing PriorityClass is left to `submit`, which knows what installs it.
    if missing := [finding for finding in findings if finding.rule == "reference-missing"]:
        raise TpuctlError(" ".join(finding.message for finding in missing), fix=missing[0].fix)
    run.on_interrupt = (
        f"It may have been created: look with `kubectl get {request.kind.lower()} {request.name}`."
    )
    made = submit(run.session, request)
    line = f"Submitted {made.kind} {made.name} in namespace {made.namespace}: {made.share} ({made.limit})."
    run.out.show(made, lambda: [line])
    if request.deadline:
        run.out.info(
            f"It is ended after {format_duration(request.deadline)}, finished or not; see --deadline."
        )
    if request.demand:
        run.out.info(f"Once it runs, check it with `tpuctl gpu verify {made.name} -n {made.namespace}`.")
