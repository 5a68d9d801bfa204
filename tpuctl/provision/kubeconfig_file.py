"""Editing a user's kubeconfig in place, comments and all."""

import io
import json
import os
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpuctl.errors import Conflict, UsageError
from tpuctl.files import read_text
from tpuctl.manifests import Manifest
from tpuctl.reports import Action

_LOCK_SECONDS = 10


def merge_entry(
    path: Path, name: str, sections: Mapping[str, Manifest], *, switch: bool
) -> tuple[Action, bool]:
    """Put `name` in each of `sections`. Returns what that took, and whether it is the current context."""
    import filelock

    real = path.resolve()  # a link stays a link
    if real.exists() and not real.is_file():
        raise UsageError(f"{path} is not a regular file.", fix="Choose another with --kubeconfig.")
    try:
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.SoftFileLock(f"{path}.lock", timeout=_LOCK_SECONDS):  # kubectl's own lock
            return _merge(real, name, sections, switch)
    except filelock.Timeout as error:
        raise Conflict(f"{path} is locked.", fix=f"If nothing is writing it, delete {path}.lock.") from error
    except OSError as error:
        fix = "Choose another file with --kubeconfig."
        raise UsageError(f"Cannot write {path}: {error.strerror}.", fix=fix) from error


def _merge(path: Path, name: str, sections: Mapping[str, Manifest], switch: bool) -> tuple[Action, bool]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1_000_000
    text = read_text(str(path)) if path.exists() else ""
    is_json = text.lstrip().startswith("{")
    try:
        documents = [document for document in yaml.load_all(text) if document]
        [config] = documents or [yaml.load(f"{_comments(text)}apiVersion: v1\nkind: Config\n")]
    except (YAMLError, ValueError):
        # The parser's own words would quote the file, which holds secrets.
        raise UsageError(f"{path} is not one YAML document with unique keys.", fix="Repair it.") from None
    actions = {_put(config, section, name, values) for section, values in sections.items()}
    if switch and config.get("current-context") != name:
        config["current-context"] = name
        actions.add("created" if actions == {"created"} else "configured")
    if actions != {"unchanged"}:
        written = io.StringIO()
        yaml.dump(config, written)
        _replace(path, json.dumps(config, indent=2, default=str) + "\n" if is_json else written.getvalue())
    return actions.pop() if len(actions) == 1 else "configured", config.get("current-context") == name


def _comments(text: str) -> str:
    return "".join(f"{line}\n" for line in text.splitlines() if line.lstrip().startswith("#"))


def _put(config: Any, section: str, name: str, values: Manifest) -> Action:
    wanted = {key: value for key, value in values.items() if value}
    config[f"{section}s"] = entries = config.get(f"{section}s") or []
    entry = next((entry for entry in entries if entry and entry.get("name") == name), None)
    if not entry:
        entries.append({"name": name, section: wanted})
        return "created"
    if entry.get(section) == wanted:
        return "unchanged"
    entry[section] = wanted
    return "configured"


def _replace(path: Path, text: str) -> None:
    """A reader, or a crash, sees the old file or the new one and never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tpuctl-") as folder:
        draft = Path(folder, path.name)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600)
        draft.replace(path)
