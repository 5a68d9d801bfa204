"""Label and field selectors."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.status import StatusError

Filter = Callable[[Object], bool]

_TERM_SEPARATOR = re.compile(r",(?![^(]*\))")
_TERM = re.compile(
    r"\s*(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<operator>[=!]?=)\s*(?P<value>[\w.:-]*)"
    r"|\s+(?P<set_operator>in|notin)\s*\((?P<values>[^()]*)\))?\s*"
)


@dataclass(frozen=True)
class _Requirement:
    key: str
    values: frozenset[str] | None
    negated: bool

    def holds(self, value: str | None) -> bool:
        found = value is not None if self.values is None else value in self.values
        return found != self.negated


def matching(namespace: str, label_selector: str, field_selector: str) -> Filter:
    on_labels, on_fields = _parse(label_selector), _parse(field_selector)

    def accepts(obj: Object) -> bool:
        metadata = obj["metadata"]
        return (
            (not namespace or metadata["namespace"] == namespace)
            and _all_hold(on_labels, metadata)
            and all(term.holds(_field(obj, term.key)) for term in on_fields)
        )

    return accepts


def _all_hold(terms: list[_Requirement], metadata: Object) -> bool:
    labels = metadata.get("labels", {})
    return all(term.holds(labels.get(term.key)) for term in terms)


def _parse(selector: str) -> list[_Requirement]:
    return [_requirement(term) for term in _TERM_SEPARATOR.split(selector) if term]


def _requirement(text: str) -> _Requirement:
    term = _TERM.fullmatch(text)
    if not term:
        raise StatusError(400, f"unable to parse requirement: {text!r}")
    listed = term["value"] if term["operator"] else term["values"]
    return _Requirement(
        term["key"],
        None if listed is None else frozenset(value.strip() for value in listed.split(",")),
        negated=bool(term["absent"]) or term["operator"] == "!=" or term["set_operator"] == "notin",
    )


def _field(obj: Object, path: str) -> str:
    value: Any = obj
    for name in path.split("."):
        value = value.get(name, "") if isinstance(value, dict) else ""
    return str(value).lower() if isinstance(value, bool) else str(value)
