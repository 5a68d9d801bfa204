"""Cells that the tables of reservations and of pools share."""

from tpuctl.cli.terminal import Span

_STYLES = {
    **dict.fromkeys(("RUNNING", "HEALTHY"), "green"),
    **dict.fromkeys(("FILLING", "PROVISIONING", "RECONCILING", "STOPPING", "DEGRADED", "PENDING"), "yellow"),
    **dict.fromkeys(("ERROR", "RUNNING_WITH_ERROR", "ONGOING"), "red"),
}


def styled(state: str | None) -> Span | None:
    return (state, _STYLES.get(state, "")) if state else None


def short_name(name: str | None, parent: str | None) -> str | None:
    """A block's name repeats its reservation's, and a sub-block's its block's. Options take either form."""
    return name and name.removeprefix(f"{parent}-")
