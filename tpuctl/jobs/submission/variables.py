"""A job's environment variables. An error here never quotes the input, which may be a secret."""

import io
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tpuctl.errors import UsageError
from tpuctl.files import read_text
from tpuctl.jobs import names

MAX_ENV_FILE_BYTES = 64 * 1024

_NAME = re.compile(r"[A-Za-z_][-.A-Za-z0-9_]*")
_FORM = "Write NAME=VALUE, or NAME alone to pass on your own value of it."


class SecretRef(NamedTuple):
    secret: str
    key: str


def read_variables(files: list[str], entries: list[str]) -> dict[str, str]:
    """Later values win: the files in order, then each `--env`."""
    variables = dict(pair for path in files for pair in _read_env_file(path))
    for number, entry in enumerate(entries, 1):
        name, equals, value = entry.partition("=")
        variables.update([_resolve(name, value if equals else None, f"--env number {number}")])
    return variables


def parse_secrets(entries: list[str]) -> tuple[dict[str, SecretRef], tuple[str, ...]]:
    """The variables given as `NAME=SECRET:KEY`, and the Secrets whose every key becomes a variable."""
    single, whole = {}, []
    for number, entry in enumerate(entries, 1):
        match = re.fullmatch(rf"({_NAME.pattern})=([^:/]+)[:/]([-._A-Za-z0-9]{{1,253}})", entry)
        if match and names.is_object_name(match[2]):
            single[match[1]] = SecretRef(match[2], match[3])
        elif names.is_object_name(entry):
            whole.append(entry)
        else:
            fix = "Write NAME=SECRET:KEY, or SECRET for all of its keys. Never give the value itself."
            raise UsageError(f"--secret number {number} does not name a Kubernetes Secret.", fix=fix)
    return single, tuple(whole)


def _read_env_file(path: str) -> Iterator[tuple[str, str]]:
    # The library's own loaders skip a bad line with a warning, and expand ${VAR}.
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(read_text(path, limit=MAX_ENV_FILE_BYTES))):
        text = binding.original.string
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        place = f"{path}, line {binding.original.line + blank_lines}"
        if binding.error:
            raise UsageError(f"{place} cannot be read.", fix="Write NAME=VALUE, and close any quote.")
        if binding.key is not None:
            yield _resolve(binding.key, binding.value, place)


def _resolve(name: str, value: str | None, place: str) -> tuple[str, str]:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{place} does not start with the name of a variable.", fix=_FORM)
    if value is None and name not in os.environ:
        raise UsageError(f"{place} has no value, and names no variable that is set here.", fix=_FORM)
    return name, os.environ[name] if value is None else value
