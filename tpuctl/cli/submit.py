"""`tpuctl submit`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from tpuctl.cli import completion, pod_options
from tpuctl.cli.command import Invocation, Text, Texts, Uses, command, group, option
from tpuctl.cli.layout import finding_lines
from tpuctl.cli.trailing import WithCommand, Words
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.jobs import names
from tpuctl.jobs.submission import request, script
from tpuctl.jobs.submission.build import build_manifests
from tpuctl.manifests import Manifest
from tpuctl.reports import counted
from tpuctl.tpu.topology import parse_topology

if TYPE_CHECKING:
    from tpuctl.jobs.submission.submit import Submitted

app = group()

_OLD_POD_SET_LIMIT = 8
# Every other option describes a job that a file would describe itself.
_WITH_FILES = {"run", "files", "topology", "queue", "priority", "namespace", "wait", "dry_run", "skip_checks"}


@command(
    app,
    "submit",
    uses=Uses.CLUSTER | Uses.NAMESPACE,
    cls=WithCommand,
    example="tpuctl submit --topology 4x8x8 --wait\n"
    "tpuctl submit train --topology 4x4x8 --replicas 2 --image IMAGE -- python train.py\n"
    "tpuctl submit -f static-job.yaml --topology 4x4x8",
)
def submit(
    run: Invocation,
    name: Annotated[
        Text, typer.Argument(metavar="NAME", help="The job's name; generated if left out.")
    ] = None,
    words: Words = None,
    topology: Annotated[
        Text,
        option(
            "--topology", "SHAPE", "Shape of each slice, such as 4x8x8.", autocompletion=completion.topologies
        ),
    ] = None,
    replicas: Annotated[
        int | None, option("--replicas", "N", "Slices; 1 by default.", min=1, max=2304)
    ] = None,
    files: Annotated[Texts, option("--filename -f", "FILE", "Submit a manifest; - is stdin.")] = None,
    image: Annotated[
        Text, option("--image", "IMAGE", f"Container image; {request.DEFAULT_IMAGE} by default.")
    ] = None,
    script_file: Annotated[
        Text, option("--script", "FILE", "Ship and run this file; -- gives its arguments.")
    ] = None,
    env: pod_options.Variables = None,
    env_files: pod_options.VariableFiles = None,
    secrets: pod_options.Secrets = None,
    cpu: Annotated[Text, option("--cpu", "CORES", "CPU request of each container.")] = None,
    memory: Annotated[Text, option("--memory", "SIZE", "Memory of each container, such as 400Gi.")] = None,
    mounts: pod_options.Mounts = None,
    service_account: pod_options.ServiceAccount = None,
    pull_secrets: pod_options.PullSecrets = None,
    queue: Annotated[Text, option("--queue", "NAME", "LocalQueue; the namespace's own by default.")] = None,
    priority: Annotated[Text, option("--priority", "NAME", "WorkloadPriorityClass.")] = None,
    labels: Annotated[Texts, option("--label -l", "KEY=VALUE", "Label the job and its pods.")] = None,
    max_restarts: Annotated[
        int | None,
        option("--max-restarts", "N", "Restarts after disruptions; 3 by default.", min=0, max=10**9),
    ] = None,
    restart_codes: Annotated[
        Texts, option("--restart-on-exit-codes", "CODES", "Also restart on these, such as 42,1-3.")
    ] = None,
    grace_period: Annotated[
        Text, option("--grace-period", "TIME", "From SIGTERM to SIGKILL; 60s by default.")
    ] = None,
    deadline: Annotated[Text, option("--deadline", "TIME", "Fail an attempt that runs longer.")] = None,
    ttl: Annotated[
        Text, option("--ttl", "TIME", "Keep the finished job for 7d, or this long, or `forever`.")
    ] = None,
    containers: Annotated[
        int | None, option("--containers", "1|2", "Containers in a pod.", min=1, max=2)
    ] = None,
    host_network: Annotated[bool, option("--host-network", None, "Use the node's network.")] = False,
    healthy_only: Annotated[bool, option("--healthy-only", None, "Refuse degraded cubes.")] = False,
    delete_slices: Annotated[
        bool, option("--delete-slices", None, "Do not keep the Slices for reuse.")
    ] = False,
    across_blocks: Annotated[
        bool, option("--across-blocks", None, "Let the slices lie in different blocks.")
    ] = False,
    wait: Annotated[bool, option("--wait", None, "Follow the job, and exit as it does.")] = False,
    dry_run: Annotated[bool, option("--dry-run", None, "Print the manifest; needs no cluster.")] = False,
    skip_checks: Annotated[
        bool, option("--skip-checks", None, "Submit even what seems unable to start.")
    ] = False,
    namespace: Annotated[Text, option("--namespace -n", "NAME", "Namespace to work in.")] = None,
) -> int:
    """Run a job on one or more slices.

    With no command, script or image, the job is a smoke test that counts JAX devices.
    """
    given = {key: value for key, value in locals().items() if value is not None and value is not False}
    settings, token = run.session.settings, os.urandom(8).hex()
    if settings.queue:
        names.require_label_name(settings.queue, "queue")
    if priority is not None:
        names.require_label_name(priority, "priority class")
    if files:
        if given.keys() - _WITH_FILES:
            fix = "Put the rest in the file; -f takes --topology, --queue and --priority."
            raise UsageError("A name, a command or a job option was given together with -f.", fix=fix)
        manifests, queueless = _from_files(run, given)
    else:
        job = _from_options(run, given, token)
        suffix = "" if dry_run else f"-{token[:5]}"
        manifests = build_manifests(job, settings.namespace, script_suffix=suffix)
        queueless = [] if settings.queue else manifests[-1:]
    if dry_run:
        run.out.manifests(manifests)
        return 0
    return _submit(run, manifests, token, queueless, given)


def _from_options(run: Invocation, given: dict[str, Any], token: str) -> request.JobRequest:
    if given.get("name", "").endswith((".yaml", ".yml", ".json")):
        raise UsageError(f"{given['name']!r} is not a job name.", fix="To submit a file, put -f before it.")
    if "topology" not in given:
        raise UsageError(
            "No topology is given.", fix="Pass --topology, such as --topology 4x8x8, or -f FILE."
        )
    job = request.from_options(given, run.session.settings)
    smoke = not given.keys() & {"words", "script_file", "image"}
    if "name" not in given:
        job = replace(job, name=f"{'smoke' if smoke else 'job'}-{job.topology}-{token[:5]}")
    if smoke:
        chips = job.topology.chips * job.replicas
        job = replace(job, image=request.DEFAULT_IMAGE, command=script.smoke_test(chips))
        run.out.info("No command is given, so the job is a smoke test that counts JAX devices.")
    if job.topology.warning:
        run.out.warn(job.topology.warning)
    if job.across_blocks and job.replicas > _OLD_POD_SET_LIMIT:
        run.out.warn(f"Kueue v0.16 admits at most {_OLD_POD_SET_LIMIT} replicas across blocks.")
    if not job.script and (problem := script.missing_shell(job.command)):
        if not given.keys() & {"dry_run", "skip_checks"}:
            raise problem
        run.out.warn(f"{problem.message} {problem.fix}")
    if not job.script and script.shell_keeps_sigterm(job.command):
        run.out.warn("The shell will not pass SIGTERM on. Put `exec` before the last step, or use --script.")
    return job


def _from_files(run: Invocation, given: dict[str, Any]) -> tuple[list[Manifest], list[Manifest]]:
    from tpuctl.jobs.submission.files import FileRequest, prepare_files

    prepared = prepare_files(
        FileRequest(
            paths=given["files"],
            topology=parse_topology(given["topology"]) if "topology" in given else None,
            queue=given.get("queue"),
            default_queue=run.session.settings.queue,
            priority=given.get("priority"),
            namespace=given.get("namespace"),
        )
    )
    run.out.note(prepared.changes)
    run.out.note(finding_lines(prepared.findings, None))
    errors = sum(finding.severity == "error" for finding in prepared.findings)
    if errors and not (prepared.well_formed and "skip_checks" in given):
        message = f"Nothing was submitted: lint found {counted(errors, 'error')}."
        raise TpuctlError(message, fix="Correct the file as shown above.")
    return prepared.manifests, prepared.queueless


def _submit(
    run: Invocation, manifests: list[Manifest], token: str, queueless: list[Manifest], given: dict[str, Any]
) -> int:
    from tpuctl.jobs.submission.submit import Submission, submit

    run.on_interrupt = "The job may have been created: look with `tpuctl jobs list`."
    submission = Submission(manifests, token, queueless, "files" in given, "skip_checks" in given)
    outcomes = submit(run.session, submission)
    reports, code = [outcome.report for outcome in outcomes], 0
    if not run.out.structured:
        run.out.print(map(_announcement, reports))
    try:
        if "wait" in given:
            from tpuctl.cli.views.waiting import follow_job

            for index, outcome in enumerate(outcomes):
                result = follow_job(run, outcome.stored)
                reports[index] = msgspec.structs.replace(outcome.report, state=result.state)
                code = code or result.exit_code
        else:
            run.out.info(f"Follow it with `tpuctl jobs wait {reports[0].name} -n {reports[0].namespace}`.")
    finally:
        # A pipeline needs the generated name most when the wait has timed out.
        if run.out.structured:
            run.out.data(reports[0] if len(reports) == 1 else reports)
    return code


def _announcement(job: "Submitted") -> str:
    parts = (
        f"{job.replicas} x {job.topology}" if job.topology else None,
        f"namespace {job.namespace}",
        f"queue {job.queue}" if job.queue else "no queue",
        f"priority {job.priority or 'default'}" if job.queue else None,
    )
    return f"Submitted {job.kind} {job.name}: {', '.join(filter(None, parts))}."
