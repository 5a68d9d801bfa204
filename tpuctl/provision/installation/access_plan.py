"""Giving researchers the rights that submit, jobs, slices and capacity need."""

from tpuctl.cluster.subjects import parse_subject
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.manifests import Manifest
from tpuctl.provision.choices import Choices
from tpuctl.provision.installation.steps import Step, key_of, plan_edit, plan_object, read_live
from tpuctl.provision.templates import load_template

PART = "access"


def plan_access(kube: Kube, choices: Choices) -> list[Step]:
    subjects = {text: parse_subject(text) for text in choices.researchers}
    manifests = load_template("researchers") if subjects else []

    def add_subjects(binding: Manifest) -> list[str]:
        bound = binding["subjects"] = binding.get("subjects") or []
        added = {text: subject for text, subject in subjects.items() if subject not in bound}
        bound.extend(added.values())
        return [f"add {text}" for text in added]

    for manifest in manifests:
        if manifest["kind"] == resources.ROLE_BINDING.kind:
            manifest["metadata"]["namespace"] = choices.namespace
    live = read_live(kube, manifests)
    return [
        plan_edit(PART, item, live.get(key_of(item)), add_subjects, adopt=choices.adopt)
        if "roleRef" in item
        else plan_object(kube, PART, item, live.get(key_of(item)), adopt=choices.adopt)
        for item in manifests
    ]
