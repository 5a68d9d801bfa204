"""Kubernetes objects as plain dictionaries, and paths into them."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

Manifest = dict[str, Any]
FieldPath = Sequence[str | int]
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_]\w*+(?::?[-=?][^{}]*+)?\}|\$[A-Z_]{2}\w*+|<[A-Z_]{2}[-A-Z_ ]*+>")


def format_path(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    """The value at `path`, or `default` where any step is missing or null."""
    for step in path:
        try:
            value = None if isinstance(value, str) else value[step]
        except (LookupError, TypeError):
            return default
    return default if value is None else value


def find_placeholders(
    value: Any, skip: Container[str], path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each `${NAME}`, `$NAME` or `<NAME>` that was never filled in, outside the fields named in `skip`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in skip:
                yield from find_placeholders(item, skip, (*path, key))
    elif isinstance(value, str) and (match := _PLACEHOLDER.search(value)):
        yield path, match[0]
