"""`tpuctl metrics`: how slicing has been going."""

from enum import StrEnum
from typing import Annotated

import typer

from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.views.metrics import metric_lines
from tpuctl.clock import parse_duration
from tpuctl.errors import UsageError

app = group()

_SHORTEST_WINDOW, _LONGEST_WINDOW = 60, 42 * 86400


class Export(StrEnum):
    manifests = "manifests"
    rules = "rules"


@command(
    app,
    "metrics",
    uses=Uses.CLUSTER | Uses.GOOGLE,
    example="tpuctl metrics --since 24h\ntpuctl metrics --export manifests | kubectl apply -f -",
)
def metrics(
    run: Invocation,
    since: Annotated[str, typer.Option(help="How far back Cloud Monitoring's durations go.")] = "1h",
    export: Annotated[
        Export | None,
        typer.Option(help="Print a PodMonitoring with alert rules, or only a Prometheus rule file."),
    ] = None,
) -> int:
    """Show slice metrics from Cloud Monitoring and the slice controller, or export alert rules."""
    if export:
        from tpuctl.slices.metrics.alerts import monitoring_manifests, rule_file

        cluster = run.session.cluster_ref if run.session.is_gke else None
        run.out.manifests([rule_file(cluster)] if export == Export.rules else monitoring_manifests(cluster))
        return 0
    window = int(parse_duration(since))
    if not _SHORTEST_WINDOW <= window <= _LONGEST_WINDOW:
        raise UsageError(f"--since {since} is out of range.", fix="Give between 1m and 42d.")

    from tpuctl.slices.metrics.report import read_metrics

    report = read_metrics(run.session, window)
    run.out.show(report, lambda: metric_lines(report, run.out.width))
    if report.exit_code:
        run.out.warn("Neither source of metrics could be read.")
    return report.exit_code
