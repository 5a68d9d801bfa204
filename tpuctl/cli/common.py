"""The options that every command accepts, before or after its name."""

from enum import Flag, StrEnum, auto
from typing import Any

from typer._click.exceptions import NoSuchOption
from typer.core import TyperGroup


class Uses(Flag):
    """Which common options a command's help shows. Every command accepts them all."""

    NOTHING = 0
    CLUSTER = auto()
    NAMESPACE = auto()
    ALL_NAMESPACES = auto()
    CONSENT = auto()
    GOOGLE = auto()


class Output(StrEnum):
    table = "table"
    json = "json"
    yaml = "yaml"


OPTIONS: tuple[tuple[str, Any, tuple[str, ...], Uses, str], ...] = (
    ("output", Output | None, ("--output", "-o"), Uses.NOTHING, "Format of the result."),
    ("namespace", str | None, ("--namespace", "-n"), Uses.NAMESPACE, "Namespace to work in."),
    ("all_namespaces", bool, ("--all-namespaces", "-A"), Uses.ALL_NAMESPACES, "Look in every namespace."),
    ("yes", bool, ("--yes", "-y"), Uses.CONSENT, "Go ahead without asking."),
    ("timeout", str | None, ("--timeout",), Uses.CLUSTER, "Give up after this long, such as 40s or 2h."),
    ("context", str | None, ("--context",), Uses.CLUSTER, "Kubeconfig context."),
    ("kubeconfig", str | None, ("--kubeconfig",), Uses.CLUSTER, "Kubeconfig file."),
    ("project", str | None, ("--project",), Uses.CLUSTER, "Project of the GKE cluster."),
    ("location", str | None, ("--location",), Uses.CLUSTER, "Region or zone of the GKE cluster."),
    ("cluster", str | None, ("--cluster",), Uses.CLUSTER, "Name of the GKE cluster."),
    ("endpoint", str | None, ("--endpoint",), Uses.GOOGLE, "Control plane endpoint: ip, dns or internal."),
    (
        "impersonate_service_account",
        str | None,
        ("--impersonate-service-account",),
        Uses.GOOGLE,
        "Act as this service account.",
    ),
    ("verbose", bool, ("--verbose", "-v"), Uses.NOTHING, "Show each request, and tracebacks."),
)

_TAKES_VALUE = {flag: kind is not bool for _, kind, flags, _, _ in OPTIONS for flag in flags}


class Group(TyperGroup):
    """Hands common options on to the command that follows them, as kubectl does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = 0
        while end < len(args) and (length := _option_length(args[end])):
            end += length
        options, rest = args[:end], args[end:]
        if rest and not rest[0].startswith("-"):
            rest[1:1] = options
        try:
            return super().parse_args(ctx, rest)
        except NoSuchOption as error:
            error.message += ". A command's own option goes after the command."
            raise


def _option_length(word: str) -> int:
    """How many words the common option that starts here takes; 0 if it is none."""
    if word.startswith("--"):
        flag = word.partition("=")[0]
        return 0 if flag not in _TAKES_VALUE else 1 + (_TAKES_VALUE[flag] and flag == word)
    for position, letter in enumerate(word[1:] if word.startswith("-") else "", 2):
        if f"-{letter}" not in _TAKES_VALUE:
            return 0
        if _TAKES_VALUE[f"-{letter}"] or position == len(word):
            return 1 + (_TAKES_VALUE[f"-{letter}"] and position == len(word))
    return 0
