"""Merging what slice reuse needs into Kueue's own configuration, without breaking it."""

import copy
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass

import yaml

from tpuctl.documents import Document, parse_documents
from tpuctl.errors import UsageError
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.installation.components import at_least, manager_of
from tpuctl.provision.installation.steps import nested
from tpuctl.tpu import labels
from tpuctl.yaml_writing import to_yaml

CONFIG_KEY = "controller_manager_config.yaml"
REUSE_GATE = "TASRespectNodeAffinityPreferred"
GATE_SINCE = "v0.18.0"
"""An older Kueue exits when it meets the gate."""

_GATES_FLAG = re.compile(r"--?feature-gates(=|$)")


def config_map_name(deployment: Manifest) -> str | None:
    volumes = dig(deployment, "spec", "template", "spec", "volumes", default=[])
    names = [name for volume in volumes if (name := dig(volume, "configMap", "name"))]
    return min(names, key=lambda name: not name.endswith("manager-config"), default=None)


def read_config(config_map: Manifest) -> Document:
    name = f"ConfigMap {config_map['metadata']['name']}"
    documents = parse_documents(dig(config_map, "data", CONFIG_KEY, default=""), name)
    body = documents[0].body if len(documents) == 1 else None
    shapes = (
        (("featureGates",), dict),
        (("integrations",), dict),
        (("integrations", "labelKeysToCopy"), list),
    )
    if not body or not all(isinstance(dig(body, *path, default=kind()), kind) for path, kind in shapes):
        raise UsageError(f"{name} holds no Kueue configuration.", fix=f"Correct its {CONFIG_KEY}.")
    return documents[0]


def _gate_arguments(deployment: Manifest) -> list[tuple[list[str], int]]:
    """Where the gates are, be they written `--feature-gates=A=true` or as two words."""
    container = manager_of(deployment)
    return [
        (words, index if match[1] else index + 1)
        for words in (container.get("command") or [], container.get("args") or [])
        for index, word in enumerate(words)
        if (match := _GATES_FLAG.match(word)) and (match[1] or index + 1 < len(words))
    ]


def gates_in_arguments(deployment: Manifest) -> dict[str, bool]:
    text = ",".join(_GATES_FLAG.sub("", words[index]) for words, index in _gate_arguments(deployment))
    pairs = (item.partition("=") for item in text.split(",") if item)
    return {name.strip(): value.strip().lower() in ("true", "t", "1") for name, _, value in pairs}


@dataclass(frozen=True)
class KueueTuning:
    """Kueue also exits if gates are given both as arguments and in the file, so they go where they are."""

    version: str | None
    reuse: bool
    gates_as_arguments: bool

    @property
    def _wants_gate(self) -> bool:
        return self.reuse and at_least(self.version, GATE_SINCE)

    @property
    def _gate_is_fatal(self) -> bool:
        return bool(self.version) and not at_least(self.version, GATE_SINCE)

    def edit_config(self, config_map: Manifest) -> list[str]:
        document = read_config(config_map)
        config, changes = copy.deepcopy(document.body), []
        has_gate = REUSE_GATE in config.get("featureGates", {})
        if self._wants_gate and not has_gate and not self.gates_as_arguments:
            nested(config, "featureGates")[REUSE_GATE] = True
            changes.append(f"turn on {REUSE_GATE}")
        if has_gate and (self._gate_is_fatal or self.gates_as_arguments):
            del config["featureGates"][REUSE_GATE]
            changes.append(f"remove {REUSE_GATE}, which stops this Kueue from starting")
        copied = dig(config, "integrations", "labelKeysToCopy", default=[])
        if self.reuse and labels.ENFORCE_SLICE_DELETION not in copied:
            nested(config, "integrations")["labelKeysToCopy"] = [*copied, labels.ENFORCE_SLICE_DELETION]
            changes.append("copy the slice-deletion label to Workloads")
        if changes:
            config_map["data"][CONFIG_KEY] = _rewritten(config_map["data"][CONFIG_KEY], document, config)
        return changes

    def edit_arguments(self, deployment: Manifest) -> list[str]:
        gates = gates_in_arguments(deployment)
        if not (gates and self._wants_gate) or REUSE_GATE in gates:
            return []
        words, index = _gate_arguments(deployment)[-1]
        words[index] += f",{REUSE_GATE}=true"
        return [f"turn on {REUSE_GATE}"]


def _rewritten(text: str, document: Document, wanted: Manifest) -> str:
    """Lines are inserted where that gives `wanted`, which keeps people's comments and layout."""
    lines = text.splitlines()
    for line, addition in sorted(_insertions(document.node, document.body, wanted), reverse=True):
        lines.insert(line, addition.rstrip("\n"))
    edited = "\n".join(lines) + "\n"
    with suppress(UsageError):
        if [item.body for item in parse_documents(edited, document.source)] == [wanted]:
            return edited
    return to_yaml(wanted)


def _insertions(
    node: yaml.Node, old: Manifest | list[str], new: Manifest | list[str]
) -> list[tuple[int, str]]:
    """New keys go above a mapping's last key, and new items below a list's last item."""
    if not node.value or old == new:
        return []
    if isinstance(old, list) or isinstance(new, list):
        last = node.value[-1].start_mark
        return [
            (last.line + 1, textwrap.indent(to_yaml(list(new)[len(old) :]), " " * node.start_mark.column))
        ]
    found = []
    if added := {key: value for key, value in new.items() if key not in old}:
        mark = node.value[-1][0].start_mark
        found.append((mark.line, textwrap.indent(to_yaml(added), " " * mark.column)))
    for key, child in node.value:
        if key.value in old and key.value in new:
            found += _insertions(child, old[key.value], new[key.value])
    return found
