"""The wait behind `jobs wait` and `submit --wait`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tpuctl.cli.command import Invocation
from tpuctl.manifests import Manifest

if TYPE_CHECKING:
    from tpuctl.cluster.jobs import Job
    from tpuctl.jobs.wait import Goal, WaitResult


def follow_job(run: Invocation, created: Manifest) -> WaitResult:
    """Wait for a job from the moment of its creation. Writes to stderr only."""
    from tpuctl.jobs.wait import job_created

    result = await_job(run, job_created(run.session.kube, created))
    run.out.note(filter(None, (result.summary, result.fix)))
    return result


def await_job(run: Invocation, job: Job, goal: Goal | None = None) -> WaitResult:
    from tpuctl.jobs.wait import how_to_resume, wait_for

    run.on_interrupt = how_to_resume(job)
    result = wait_for(run.session, job, goal)
    run.out.status("")
    if result.last_lines:
        run.out.note([f"Last lines of {result.failed_pod}:", *(f"  {line}" for line in result.last_lines)])
    return result
