"""`tpuctl jobs`: JobSets, Jobs, LeaderWorkerSets, RayJobs and RayClusters."""

import math
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer

from tpuctl.cli import completion
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import change_table
from tpuctl.cli.views import jobs as view
from tpuctl.cli.views.waiting import await_job
from tpuctl.clock import parse_duration
from tpuctl.errors import UsageError
from tpuctl.reports import counted
from tpuctl.text import comma_separated
from tpuctl.tpu.topology import parse_topology

if TYPE_CHECKING:
    from tpuctl.cluster.jobs import Job

app = group()

_NAMESPACED = Uses.CLUSTER | Uses.NAMESPACE
Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="The job; KIND/NAME if several kinds share the name.",
        autocompletion=completion.job_names,
    ),
]


def _namespace(run: Invocation) -> str:
    if run.all_namespaces:
        raise UsageError("A job is named within one namespace.", fix="Pass -n NAMESPACE instead of -A.")
    return run.session.namespace


def _find(run: Invocation, name: str) -> "Job":
    from tpuctl.cluster.jobs import find_job

    namespace = _namespace(run)
    return find_job(run.session.kube, name, namespace)


@command(
    app,
    "list",
    uses=_NAMESPACED | Uses.ALL_NAMESPACES,
    example="tpuctl jobs list\ntpuctl jobs list -A --state queued,forming --watch",
)
def list_(
    run: Invocation,
    state: Annotated[
        list[str] | None,
        typer.Option(help="Only queued, forming, starting, running, suspended, succeeded or failed."),
    ] = None,
    in_queue: Annotated[str | None, typer.Option("--queue", help="Only this LocalQueue's jobs.")] = None,
    topology: Annotated[
        str | None, typer.Option(help="Only this shape.", autocompletion=completion.topologies)
    ] = None,
    kind: Annotated[str | None, typer.Option(help="Only this kind, such as jobset or lws.")] = None,
    selector: Annotated[str, typer.Option("--selector", "-l", help="Only jobs with these labels.")] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the list current.")] = False,
) -> None:
    """List the jobs that are queued or use TPUs."""
    from tpuctl.cluster.jobs import State, resource_named
    from tpuctl.jobs.listing import JobFilter, list_jobs, watch_jobs

    states = tuple(text.lower() for text in comma_separated(state))
    if wrong := set(states) - set(get_args(State)):
        raise UsageError(f"{min(wrong)!r} is not a state.", fix=f"Use: {', '.join(get_args(State))}.")
    shape = None if topology is None else parse_topology(topology)
    wanted = JobFilter(run.scope, states, in_queue, shape, resource_named(kind) if kind else None, selector)
    empty = "No job matches" if wanted != JobFilter(run.scope) else "No jobs"
    empty += f" in namespace {run.scope}." if run.scope else "."
    if watch:
        with run.out.live() as show:
            for rows in watch_jobs(run.session, wanted):
                show(rows, lambda: view.job_table(rows, run.out.width, namespaces=not run.scope) or [empty])  # noqa: B023
        return
    rows = list_jobs(run.session, wanted)
    run.out.show(rows, lambda: view.job_table(rows, run.out.width, namespaces=not run.scope))
    if not rows and not run.out.structured:
        run.out.info(empty)


@command(app, "describe", uses=_NAMESPACED, example="tpuctl jobs describe train")
def describe(run: Invocation, name: Name) -> None:
    """Show one job: its state, its Slices and pods, and a timeline."""
    from tpuctl.jobs.describe import describe_job

    job = _find(run, name)
    detail = describe_job(run.session.kube, job)
    run.out.show(detail, lambda: view.job_detail(detail, run.out.width))


@command(app, "why", uses=_NAMESPACED, example="tpuctl jobs why train")
def why(run: Invocation, name: Name) -> None:
    """Say why a job is not running, and what to do about it."""
    from tpuctl.jobs.diagnosis.facts import Facts
    from tpuctl.jobs.diagnosis.why import diagnose

    job = _find(run, name)
    found = diagnose(Facts(run.session.kube, job))
    run.out.show(found, lambda: view.diagnosis_lines(found, run.out.width))


@command(app, "wait", uses=_NAMESPACED, example="tpuctl jobs wait train --for running --timeout 30m")
def wait(
    run: Invocation,
    name: Name,
    until: Annotated[
        Literal["running", "finished"] | None,
        typer.Option("--for", help="By default finished; running for a job that serves."),
    ] = None,
) -> int:
    """Wait for a job. Exits 0 on success, 1 if it fails, is rejected or is deleted, and 124 on timeout."""
    result = await_job(run, _find(run, name), until)
    run.out.show(result, lambda: [result.summary])
    if result.fix:
        run.out.info(result.fix)
    return result.exit_code


@command(
    app,
    "logs",
    uses=_NAMESPACED,
    example="tpuctl jobs logs train -f\ntpuctl jobs logs train --all --tail 5",
)
def logs(
    run: Invocation,
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
    worker: Annotated[
        list[str] | None, typer.Option(metavar="N", help="These workers, such as 3 or 0,16-31. By default 0.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every pod, each line behind its name.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="The pod that failed first.")] = False,
    pod: Annotated[str | None, typer.Option(help="This pod.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", help="This container.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, max=2**31, help="Only each pod's last lines.")] = None,
    since: Annotated[str | None, typer.Option(help="Only lines newer than this, such as 10m.")] = None,
    previous: Annotated[
        bool, typer.Option("--previous", help="The container's run before its restart.")
    ] = False,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Show the time of each line.")] = False,
) -> None:
    """Print the output of one worker, of several or of all."""
    from tpuctl.jobs.logs.following import follow_logs
    from tpuctl.jobs.logs.reader import LogLine, LogRequest
    from tpuctl.jobs.logs.reading import read_logs
    from tpuctl.jobs.workers import Choice, parse_workers

    if sum(map(bool, (worker, everyone, failed, pod))) > 1:
        raise UsageError("--worker, --all, --failed and --pod exclude each other.", fix="Pass one of them.")
    if follow and previous:
        raise UsageError("A previous run cannot be followed.", fix="Leave out --follow or --previous.")
    choice = Choice(parse_workers(comma_separated(worker)), pod, everyone, failed, container)
    request = LogRequest(
        choice, tail, None if since is None else max(1, math.ceil(parse_duration(since))), previous
    )
    job = _find(run, name)
    choice.check(job)
    prefix = everyone or len(choice.workers) > 1
    containers = not container and any(len(each.spec.get("containers") or ()) > 1 for each in job.groups)

    def emit(lines: list[LogLine]) -> None:
        if not run.out.structured:
            run.out.write(view.log_text(lines, prefix=prefix, containers=containers, timestamps=timestamps))
        for line in lines if run.out.structured else ():
            run.out.data(line, streamed=True)

    run.on_interrupt = "The job goes on."
    over = job.state in ("succeeded", "failed")
    (follow_logs if follow and not over else read_logs)(run.session, job, request, emit)


def _set_active(run: Invocation, name: str, active: bool) -> None:
    from tpuctl.jobs.control import set_active

    job, kube = _find(run, name), run.session.kube
    run.out.info(f"Cluster {kube.target}, namespace {job.namespace}")
    change = set_active(kube, job, active)
    run.out.show(change, lambda: [f"{change.kind} {change.name}: {change.detail}"])


@command(app, "suspend", uses=_NAMESPACED, example="tpuctl jobs suspend train")
def suspend(run: Invocation, name: Name) -> None:
    """Stop a job's pods and free its Slices, but keep the job."""
    _set_active(run, name, False)


@command(app, "resume", uses=_NAMESPACED, example="tpuctl jobs resume train")
def resume(run: Invocation, name: Name) -> None:
    """Put a suspended job back in its queue. Its pods start afresh."""
    _set_active(run, name, True)


@command(app, "delete", uses=_NAMESPACED | Uses.CONSENT, example="tpuctl jobs delete train --wait --yes")
def delete(
    run: Invocation,
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="The jobs.", autocompletion=completion.job_names)
    ],
    wait: Annotated[
        bool, typer.Option("--wait", help="Until its pods are gone and its Slices released.")
    ] = False,
    ignore_not_found: Annotated[
        bool, typer.Option("--ignore-not-found", help="A missing job is no error.")
    ] = False,
) -> None:
    """Delete jobs, ending them if they run."""
    from tpuctl.jobs.control import delete_jobs, deletion_of, find_all, wait_until_gone

    namespace, kube = _namespace(run), run.session.kube
    jobs = find_all(kube, names, namespace, missing_ok=ignore_not_found)
    if not jobs:
        run.out.info("Nothing to delete.")
        run.out.show([], list)
        return
    plan = [f"  {item.kind} {item.name} ({item.detail})" for item in map(deletion_of, jobs)]
    run.out.note([f"To delete on cluster {kube.target}, namespace {namespace}:", *plan])
    run.out.confirm(f"Delete {counted(len(jobs), 'job')}?")
    changes = delete_jobs(kube, jobs)
    run.out.show(changes, lambda: change_table(changes, run.out.width))
    if wait:
        run.on_interrupt = "The deletion goes on; see `tpuctl slices list`."
        wait_until_gone(run.session, jobs)
