"""Creating a submission's objects: each at most once, and never over one that exists."""

from base64 import b64encode
from contextlib import suppress
from typing import Any

from tpuctl.cluster.submissions import create_once, read_stored
from tpuctl.concurrency import map_concurrently
from tpuctl.errors import AlreadyExists, Forbidden, TpuctlError, Unreachable
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import JOB_KINDS


def create_all(
    kube: Kube, companions: list[Manifest], jobs: list[Manifest]
) -> tuple[list[Manifest], list[Manifest]]:
    """The companions that were new, and the jobs, as the server stored them. Jobs go last."""
    if len(companions) + len(jobs) > 1:
        companions = _rehearse(kube, companions, jobs)
    made: list[Manifest] = []
    try:
        for manifest in (*companions, *jobs):
            made.append(_create(kube, manifest))
            if manifest["kind"] in JOB_KINDS:
                _adopt_scripts(kube, made[-1], made)
    except Unreachable as error:
        error.fix = "The job may exist all the same: look with `tpuctl jobs list` before you submit it again."
        if "failed calling webhook" in error.detail:
            error.fix = f"A controller is down, and `tpuctl doctor` says which. {error.fix}"
        raise
    except TpuctlError:
        if len(made) <= len(companions):
            _delete_scripts(kube, made)
        raise
    return made[: len(companions)], made[len(companions) :]


def _rehearse(kube: Kube, companions: list[Manifest], jobs: list[Manifest]) -> list[Manifest]:
    """Let the server refuse any of several objects before one is made. Returns the companions to create."""
    coming = {item["metadata"].get("name") for item in companions if item["kind"] == "Namespace"}

    def is_new(manifest: Manifest) -> bool:
        metadata = manifest["metadata"]
        if metadata.get("namespace") in coming and not kube.find(
            resources.NAMESPACE, metadata["namespace"], into=Manifest
        ):
            return True
        try:
            kube.create(manifest, dry_run=True)
        except AlreadyExists:
            if manifest["kind"] in JOB_KINDS or not _contains(
                read_stored(kube, manifest), _essence(manifest)
            ):
                raise _name_taken(manifest) from None
            return False
        return True

    verdicts = map_concurrently(is_new, [*jobs, *companions])[len(jobs) :]
    return [item for item, new in zip(companions, verdicts, strict=True) if new]


def _create(kube: Kube, manifest: Manifest) -> Manifest:
    try:
        return create_once(kube, manifest)
    except AlreadyExists:
        raise _name_taken(manifest) from None


def _name_taken(manifest: Manifest) -> AlreadyExists:
    kind, name, namespace = manifest["kind"], *map(manifest["metadata"].get, ("name", "namespace"))
    subject = f"{kind} {name} already exists" + (f" in namespace {namespace}" if namespace else "")
    if kind in JOB_KINDS:
        fix = f"Choose another name, or end that job with `tpuctl jobs delete {name} -n {namespace}`."
        return AlreadyExists(f"{subject}, and was left as it is.", fix=fix)
    fix = "Other jobs may use it: rename yours, or update it yourself and submit again."
    return AlreadyExists(f"{subject} with other content, and was left as it is.", fix=fix)


def _essence(manifest: Manifest) -> Manifest:
    """What a companion is for, as the server would store it."""
    content = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    if manifest["kind"] == "Secret" and "stringData" in content:
        texts = content.pop("stringData").items()
        content["data"] = content.get("data", {}) | {
            key: b64encode(text.encode()).decode() for key, text in texts
        }
    return content


def _contains(stored: Any, wanted: Any) -> bool:
    """Equality, but for the defaults that the server adds and the empty values that it drops."""
    if stored is None:
        return not wanted
    if isinstance(wanted, dict):
        return isinstance(stored, dict) and all(_contains(stored.get(key), wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return isinstance(stored, list) and len(stored) == len(wanted) and all(map(_contains, stored, wanted))
    return str(stored) == str(wanted)


def _adopt_scripts(kube: Kube, job: Manifest, made: list[Manifest]) -> None:
    """The script is made first, so that no job lacks it; ownership then has it deleted with the job."""
    metadata = job["metadata"]
    owner = {
        "apiVersion": job["apiVersion"],
        "kind": job["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
    for script in _scripts(made):
        if script["labels"][labels.SCRIPT_OF] == metadata["name"]:
            patch = {"metadata": {"ownerReferences": [owner]}}
            try:
                kube.patch(resources.CONFIG_MAP, script["name"], script["namespace"], patch)
            except Forbidden as error:
                error.message = (
                    f"{metadata['name']} was submitted, but ConfigMap {script['name']} will outlive it."
                )
                raise


def _delete_scripts(kube: Kube, made: list[Manifest]) -> None:
    for script in _scripts(made):
        with suppress(TpuctlError):  # the first error is the one to report
            kube.delete(resources.CONFIG_MAP, script["name"], script["namespace"], uid=script["uid"])


def _scripts(made: list[Manifest]) -> list[Manifest]:
    maps = (item["metadata"] for item in made if item["kind"] == "ConfigMap")
    return [metadata for metadata in maps if labels.SCRIPT_OF in metadata.get("labels", ())]
