"""`tpuctl doctor`: every prerequisite, in one run."""

from collections import Counter
from collections.abc import Iterable

from tpuctl.cli import pool_options as options
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import finding_lines
from tpuctl.reports import Finding, counted, has_errors

app = group()

_ORDER = ("ok", "info", "unknown", "warning", "error")


@command(
    app,
    "doctor",
    example="tpuctl doctor\ntpuctl doctor -n vision -o json",
    uses=Uses.CLUSTER | Uses.GOOGLE | Uses.NAMESPACE,
)
def doctor(
    run: Invocation,
    reservation: options.Reservation = None,
    reservation_project: options.ReservationProject = None,
    zone: options.Zone = None,
) -> int:
    """Check the cluster, reservation, pools, controllers and queues. Exits 1 if any check finds an error."""
    from tpuctl.provision.checks.doctor import diagnose

    diagnosis = diagnose(run.session)
    code = show_findings(run, diagnosis.findings)
    if diagnosis.outage:
        raise diagnosis.outage
    return code


def show_findings(run: Invocation, found: Iterable[Finding]) -> int:
    # The worst come last, where the eye lands when the output stops.
    findings = sorted(found, key=lambda finding: _ORDER.index(finding.severity))
    run.out.show(findings, lambda: finding_lines(findings, run.out.width))
    counts = Counter(finding.severity for finding in findings)
    tally = (
        counted(n, name) if name in ("warning", "error") else f"{n} {name}" for name, n in counts.items()
    )
    run.out.info(f"Cluster {run.session.kube.target}: {', '.join(tally)}.")
    return 1 if has_errors(findings) else 0
