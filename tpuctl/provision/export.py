"""A plan as files: the manifests, and a script that applies them with gcloud and kubectl."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tpuctl.cloud.clusters import slice_controller_argv
from tpuctl.diffs import portable
from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.kube.client import FIELD_MANAGER
from tpuctl.manifests import Manifest
from tpuctl.provision.installation.components import is_ours
from tpuctl.provision.installation.install import stages
from tpuctl.provision.installation.steps import WEBHOOKS, Step
from tpuctl.provision.setup import SetupPlan
from tpuctl.provision.waits import WAIT_SECONDS
from tpuctl.reports import listed
from tpuctl.session import Session
from tpuctl.yaml_writing import to_yaml

SCRIPT = "setup.sh"
_MARK = "# Exported by tpuctl setup"
_PATIENCE = f"--timeout={WAIT_SECONDS}s"
_HOOKS = [resource.kind for resource in WEBHOOKS]
# Each gcloud process takes some 100 MB, so fewer run at once than GKE would allow.
_GCLOUD_PROCESSES = 16


def check_folder(folder: Path) -> None:
    """An earlier export is replaced, and nothing else ever is."""
    script = folder / SCRIPT
    is_export = script.is_file() and _MARK.encode() in script.read_bytes()
    in_the_way = [path.name for path in (script, *_exported_files(folder)) if path.exists()]
    if folder.is_file() or (in_the_way and not is_export):
        what = f"holds {listed(in_the_way)}, which tpuctl did not write" if in_the_way else "is a file"
        raise UsageError(f"{folder} {what}.", fix="Name another folder.")


def _exported_files(folder: Path) -> list[Path]:
    return [path for name in ("manifests", "patches") for path in (folder / name).glob("[0-9][0-9]-*.yaml")]


def export_plan(session: Session, plan: SetupPlan, folder: Path) -> list[str]:
    """Returns the names of the files written."""
    files: dict[str, str] = {}
    lines = [*_preamble(session), *_google_lines(session, plan)]
    for stage in stages(plan.steps):
        lines += _stage_lines(f"{stage.place[0]}{stage.place[1]}-{stage.group}", stage.steps, files)
    files[SCRIPT] = "\n".join([*lines, ""])
    try:
        for stale in _exported_files(folder):
            stale.unlink()
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        (folder / SCRIPT).chmod(0o755)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}.", fix="Choose another folder."
        ) from error
    return list(files)


def _preamble(session: Session) -> Iterator[str]:
    yield "#!/usr/bin/env bash"
    yield f"{_MARK} for cluster {session.cluster_ref} as it was then. Run it once."
    yield "set -euo pipefail"
    yield "\n# Set CONTEXT if your kubeconfig has another name for the cluster."
    yield f"exported_context={shlex.quote(session.kube.target)}"
    yield 'folder=$(dirname -- "${BASH_SOURCE[0]}")'
    yield 'kube() { kubectl --context="${CONTEXT:-$exported_context}" "$@"; }'
    yield "kube get --raw=/version >/dev/null"


def _google_lines(session: Session, plan: SetupPlan) -> Iterator[str]:
    yield ""
    if plan.enables:
        yield shlex.join([*slice_controller_argv(session.cluster_ref), "--quiet"])
    commands = plan.pools.commands(session) if plan.pools else []
    if by_hand := [step.name for step in (plan.pools.steps if plan.pools else ()) if step.work == "recreate"]:
        session.reporter.warn(f"The script does not replace {listed(by_hand)}; `tpuctl pools create` does.")
    pools = [shlex.join(argv) for argv in commands if "node-pools" in argv]
    yield from (shlex.join(argv) for argv in commands if "node-pools" not in argv)
    for first in range(0, len(pools), _GCLOUD_PROCESSES):
        yield "\npools=()"
        yield from (f"{command} & pools+=($!)" for command in pools[first : first + _GCLOUD_PROCESSES])
        yield 'for pool in "${pools[@]}"; do wait "$pool"; done'
    for condition in ("create", "condition=Established"):
        yield _kubectl("wait", f"--for={condition}", _PATIENCE, f"crd/{resources.SLICE.qualified}")


def _stage_lines(stage: str, steps: Sequence[Step], files: dict[str, str]) -> Iterator[str]:
    """Every object of tpuctl's is written down, changed or not. Others' objects get only a patch."""
    own = [step for step in steps if step.action != "skipped" and is_ours(step.manifest)]
    whole = own + [step for step in steps if step.writes and not step.edit and step not in own]
    if whole:
        name = f"manifests/{stage}.yaml"
        files[name] = to_yaml(*(_declared(step.manifest) for step in whole))
    if not any(step.writes for step in steps):
        return
    yield ""
    if any(step.writes for step in whole):
        force = ["--force-conflicts"] if any(step.live for step in whole) else []
        yield _kubectl("apply", "--server-side", f"--field-manager={FIELD_MANAGER}", *force, "-f") + _path(
            name
        )
    for step in steps:
        if step.edit and step.live and step not in own:
            name = f"patches/{stage}-{step.kind.lower()}-{step.key[2]}.yaml"
            files[name] = to_yaml(_merge_patch(portable(step.live), step.manifest))
            yield _kubectl("patch", *_address(step), "--type=merge", "--patch-file") + _path(name)
    yield from _wait_lines([step for step in steps if step.writes])


def _declared(manifest: Manifest) -> Manifest:
    declared = portable(manifest)
    declared["metadata"].pop("finalizers", None)  # Kueue's to add and to remove
    return declared


def _wait_lines(steps: Sequence[Step]) -> Iterator[str]:
    if names := [f"crd/{step.key[2]}" for step in steps if step.kind == resources.CRD.kind]:
        yield _kubectl("wait", "--for=condition=Established", _PATIENCE, *names)
    for step in steps:
        if step.kind == resources.DEPLOYMENT.kind:
            yield _kubectl("rollout", "status", _PATIENCE, *_address(step))
        elif step.kind in _HOOKS:
            yield _kubectl(
                "wait", "--for=jsonpath={.webhooks[0].clientConfig.caBundle}", _PATIENCE, *_address(step)
            )
        elif step.kind == resources.CLUSTER_QUEUE.kind:
            yield _kubectl("wait", "--for=condition=Active", _PATIENCE, *_address(step))


def _kubectl(*words: str) -> str:
    return shlex.join(["kube", *words])


def _path(name: str) -> str:
    return f' "$folder"/{shlex.quote(name)}'


def _address(step: Step) -> list[str]:
    kind, namespace, name = step.key
    group = step.manifest["apiVersion"].rpartition("/")[0]
    return [
        f"{f'{kind.lower()}.{group}'.rstrip('.')}/{name}",
        *([f"--namespace={namespace}"] if namespace else []),
    ]


def _merge_patch(before: Any, after: Any) -> Any:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    changed: Manifest = {
        key: _merge_patch(before.get(key), value) for key, value in after.items() if value != before.get(key)
    }
    return changed | dict.fromkeys(key for key in before if key not in after)
