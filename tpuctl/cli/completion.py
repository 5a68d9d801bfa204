"""Names for shell completion. A cluster that is slow or out of reach simply offers none."""

import re
from collections.abc import Callable, Iterable

import typer

from tpuctl.cli.terminal import Terminal
from tpuctl.concurrency import map_concurrently, start
from tpuctl.session import Session
from tpuctl.settings import KEYS, load_settings
from tpuctl.tpu.topology import DOCUMENTED_MAX_CUBES, SUB_SLICES, super_slices

_PATIENCE_SECONDS = 1.5


def topologies() -> list[str]:
    shapes = (*SUB_SLICES, *sorted(super_slices(DOCUMENTED_MAX_CUBES), key=lambda shape: shape.chips))
    return [str(shape) for shape in shapes]


def job_names(ctx: typer.Context) -> list[str]:
    return _live(ctx, _jobs)


def slice_names(ctx: typer.Context) -> list[str]:
    return _live(ctx, _slices)


def job_and_slice_names(ctx: typer.Context) -> list[str]:
    return _live(ctx, _jobs, _slices)


def _jobs(session: Session) -> Iterable[str]:
    from tpuctl.cluster.jobs import read_jobs

    return (job.name for job in read_jobs(session.kube, session.namespace)[0])


def _slices(session: Session) -> Iterable[str]:
    from tpuctl.kube import resources
    from tpuctl.kube.records import Object

    return (item.name for item in session.kube.list(resources.SLICE, into=Object, metadata_only=True))


def _live(ctx: typer.Context, *readers: Callable[[Session], Iterable[str]]) -> list[str]:
    names: list[str] = []

    def read() -> None:
        settings = load_settings({key: str(ctx.params[key]) for key in KEYS if ctx.params.get(key)})
        session = Session(settings, Terminal())
        map_concurrently(lambda reader: names.extend(reader(session)), readers)

    # A thread bounds everything at once: name lookup, the credential plugin and the request.
    # Its error is never asked for: it would land in the middle of the user's line.
    start(read).ends_within(_PATIENCE_SECONDS)
    # zsh evaluates what it is offered.
    return sorted({name for name in list(names) if re.fullmatch("[-.a-z0-9]+", name)})
