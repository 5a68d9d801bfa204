"""A Koordinator component's flags, feature gates and version, read from its container."""

import re
from collections.abc import Iterable, Sequence

from tpuctl.gpu import names
from tpuctl.gpu.records import Container

_GATES = "feature-gates"
_TRUE = ("1", "t", "true")


def flag_values(container: Container, name: str) -> list[str]:
    """Go takes one dash or two, and the value after `=` or as the next word."""
    words = " ".join((*container.command, *container.args))
    return re.findall(rf"(?:^|\s)--?{name}(?:=|\s+(?!-))(\S*)", words)


def gates_of(container: Container) -> dict[str, bool]:
    pairs = re.findall(r"(\w+)=(\w+)", ",".join(flag_values(container, _GATES)))
    return {gate: value.lower() in _TRUE for gate, value in pairs}


def has_hidden_gates(container: Container) -> bool:
    """Whether the kubelet or a shell fills some in, which a rewritten list would lose."""
    return any("$" in value for value in flag_values(container, _GATES))


def version_of(container: Container) -> tuple[int, int] | None:
    tag = re.search(r":v?(\d{1,4})\.(\d{1,4})[^:/]*$", container.image.partition("@")[0])
    return (int(tag[1]), int(tag[2])) if tag else None


def is_on(container: Container, gate: str) -> bool:
    gates, version = gates_of(container), version_of(container)
    # Before 1.6 this gate is neither known nor needed, and in 1.6 it is on by default.
    default = gate == names.SYNC_GATE and version is not None and version < (1, 7)
    return gates.get(gate, gates.get("AllAlpha", default))


def nri_is_off(koordlet: Container) -> bool:
    return any(value.lower() in ("false", "0") for value in flag_values(koordlet, "enable-nri-runtime-hook"))


def gate_list(container: Container, wanted: Iterable[str]) -> str:
    """Its gates as they are, with the wanted ones on."""
    gates = gates_of(container) | dict.fromkeys(wanted, True)
    return ",".join(f"{gate}={str(on).lower()}" for gate, on in gates.items())


def with_gate_list(args: Sequence[str], gates: str) -> list[str]:
    """Rewrites the last gate flag, which has the last word."""
    edited = list(args)
    for index in reversed(range(len(args))):
        flag, equals, _ = args[index].partition("=")
        if flag.lstrip("-") == _GATES:
            edited[index : index + (1 if equals else 2)] = [f"{flag}={gates}"]
            return edited
    return [*edited, f"--{_GATES}={gates}"]
