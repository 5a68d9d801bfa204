"""Changing a running controller, and putting it back if it does not start again.

What was there before is noted on the objects themselves, so a rerun after a crash can still go either way.
"""

import copy
import hashlib
import json

from tpuctl.cluster.pods import Pod
from tpuctl.errors import TpuctlError
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.components import manager_of
from tpuctl.provision.installation.steps import Edit, Step, edit_live, nested
from tpuctl.provision.waits import await_rollout, pod_selector
from tpuctl.session import Session
from tpuctl.tpu import labels


def is_unconfirmed(manifest: Manifest | None) -> bool:
    """Whether a change was written but never seen to work."""
    return labels.PREVIOUS in dig(manifest, "metadata", "annotations", default={})


def restart_for(deployment: Manifest, config_map: Manifest) -> list[str]:
    """Kueue reads its file only at start. The file's version, unlike a time, restarts it once per change."""
    version = config_map["metadata"]["resourceVersion"]
    notes = nested(deployment, "spec", "template", "metadata", "annotations")
    if notes.get(labels.CONFIG_VERSION) == version:
        return []
    notes[labels.CONFIG_VERSION] = version
    return ["restart it to read its new configuration"]


def reconfigure(session: Session, controller: Step, config: Step | None) -> None:
    kube, namespace = session.kube, controller.key[1]
    earlier = kube.list(resources.POD, namespace, into=Pod, labels=pod_selector(controller.manifest))
    # After a crash of ours, the failing pod is there already.
    excused = set() if is_unconfirmed(controller.live) else {pod.metadata.uid for pod in earlier}
    if config and config.edit:
        edit_live(kube, config.manifest, _noting_previous(config.edit))
    file = kube.get(resources.CONFIG_MAP, config.key[2], namespace, into=Manifest) if config else None

    def edit(deployment: Manifest) -> list[str]:
        changes = controller.edit(deployment) if controller.edit else []
        return changes + (restart_for(deployment, file) if file and is_unconfirmed(file) else [])

    touched = [step.manifest for step in (config, controller) if step]
    try:
        edit_live(kube, controller.manifest, _noting_previous(edit))
        await_rollout(session, controller.manifest, lambda pod: pod.metadata.uid in excused)
    except TpuctlError as error:
        for manifest in touched:
            edit_live(kube, manifest, _restore)
        message = f"{error.message} Its previous configuration was restored."
        raise TpuctlError(message, fix=error.fix, detail=error.detail) from error
    for manifest in touched:
        edit_live(kube, manifest, _confirm)


def _content(manifest: Manifest) -> Manifest:
    sizes = dig(manifest, "metadata", "annotations", labels.CHOSEN_SIZES)
    return {key: manifest[key] for key in ("data", "spec") if key in manifest} | {"sizes": sizes}


def _fingerprint(manifest: Manifest) -> str:
    """Of a file's text or a controller's release. The server fills in the rest of a Deployment."""
    essence = manifest.get("data") or manager_of(manifest).get("image")
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()[:16]


def _way_back(manifest: Manifest) -> Manifest | None:
    """None once a person or Helm has changed it since: going back would undo their work."""
    note = json.loads(dig(manifest, "metadata", "annotations", labels.PREVIOUS, default="{}"))
    return note if note.pop("written", None) == _fingerprint(manifest) else None


def _noting_previous(edit: Edit) -> Edit:
    def noting(manifest: Manifest) -> list[str]:
        previous = _way_back(manifest) or copy.deepcopy(_content(manifest))
        if changes := edit(manifest):
            note = json.dumps(previous | {"written": _fingerprint(manifest)})
            nested(manifest, "metadata", "annotations")[labels.PREVIOUS] = note
        return changes

    return noting


def _restore(manifest: Manifest) -> list[str]:
    if not (previous := _way_back(manifest)):
        return _confirm(manifest)
    notes = manifest["metadata"]["annotations"]
    del notes[labels.PREVIOUS]
    notes.pop(labels.CHOSEN_SIZES, None)
    if sizes := previous.pop("sizes", None):
        notes[labels.CHOSEN_SIZES] = sizes
    manifest.update(previous)
    return ["restore"]


def _confirm(manifest: Manifest) -> list[str]:
    return ["confirm"] if nested(manifest, "metadata", "annotations").pop(labels.PREVIOUS, None) else []
