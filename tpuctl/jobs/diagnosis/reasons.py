"""The answer to "why is this job not running?"."""

from typing import Literal, NamedTuple

Cause = Literal[
    "none",
    "forming",
    "pods",
    "slice-failed",
    "no-capacity",
    "never-fits",
    "quota",
    "queue-missing",
    "queue-inactive",
    "resource-not-in-queue",
    "topology-level-missing",
    "not-a-slice-job",
    "priority-class-missing",
    "taint",
    "suspended",
    "unknown",
]


class Reason(NamedTuple):
    cause: Cause
    summary: str
    fix: str
    permanent: bool = False
    """Waiting cannot help: the job or the cluster's set-up has to change."""
    routine: bool = False
    """A step that every job goes through."""

    @property
    def with_cause(self) -> str:
        return self.summary if self.cause == "none" else f"{self.summary} [{self.cause}]"


def sentence(text: str) -> str:
    """Others' text ends with a full stop or without one."""
    return " ".join(text.split()).rstrip(".") + "."
