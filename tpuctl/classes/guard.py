"""A guard for the class named `default`.

A role alone guards nothing: RBAC only grants, and cannot limit `create` by name. The policy refuses.
"""

import json
from collections.abc import Iterator
from functools import partial

from tpuctl.classes.plans import Plan, Step
from tpuctl.classes.spec import CLUSTER_DEFAULT
from tpuctl.concurrency import start
from tpuctl.diffs import manifest_diff
from tpuctl.errors import Conflict
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import COMPUTE_CLASS, Resource
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Change, Finding, listed
from tpuctl.tpu import labels

NAME = "tpuctl-default-class-guard"
_RBAC = resources.CLUSTER_ROLE.group
_PARTS = (
    *(resources.CLUSTER_ROLE, resources.CLUSTER_ROLE_BINDING),
    *(resources.ADMISSION_POLICY, resources.ADMISSION_POLICY_BINDING),
)


def _identity(subject: Manifest) -> str:
    if subject.get("kind") == "ServiceAccount":
        return f"system:serviceaccount:{subject.get('namespace')}:{subject['name']}"
    return str(subject["name"])


def guard_manifests(admins: list[Manifest]) -> list[Manifest]:
    # A JSON list of strings is also a CEL list, so no name can break out of it.
    users, groups = (
        json.dumps(
            [_identity(admin) for admin in admins if (admin["kind"] == "Group") == wanted], ensure_ascii=False
        )
        for wanted in (False, True)
    )
    classes = {"apiGroups": [COMPUTE_CLASS.group], "resources": [COMPUTE_CLASS.plural]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [classes | {"apiVersions": ["*"], "operations": ["CREATE", "UPDATE", "DELETE"]}]
        },
        "matchConditions": [
            {
                # A delete has no new object, and deleting a collection has no name in its request.
                "name": "the-default-class",
                "expression": f"(object == null ? oldObject : object).metadata.name == '{CLUSTER_DEFAULT}'",
            }
        ],
        "validations": [
            {
                "expression": f"request.userInfo.username in {users}"
                f" || request.userInfo.groups.exists(name, name in {groups})",
                "message": f"Only the subjects of ClusterRoleBinding {NAME} may change this class.",
                "reason": "Forbidden",
            }
        ],
    }
    rules = [
        classes | {"verbs": ["get", "list", "watch"]},
        classes | {"resourceNames": [CLUSTER_DEFAULT], "verbs": ["update", "patch", "delete"]},
    ]
    fields: tuple[Manifest, ...] = (
        {"rules": rules},
        {
            "roleRef": {"apiGroup": _RBAC, "kind": resources.CLUSTER_ROLE.kind, "name": NAME},
            "subjects": admins,
        },
        {"spec": policy},
        {"spec": {"policyName": NAME, "validationActions": ["Deny"]}},
    )
    return [
        resource.manifest(NAME, labels=dict(labels.MANAGED_LABELS), **own)
        for resource, own in zip(_PARTS, fields, strict=True)
    ]


def plan_guard(kube: Kube, admins: list[Manifest]) -> Plan:
    plan = Plan(findings=list(_who_else(kube, admins)))
    for resource, manifest in zip(_PARTS, guard_manifests(admins), strict=True):
        live = _find_ours(kube, resource)
        diff = manifest_diff(live, kube.apply(manifest, force=True, dry_run=True))
        change = Change(resource.kind, NAME, "unchanged" if not diff else "configured" if live else "created")
        write = partial(kube.apply, manifest, force=True)
        plan.steps.append(Step(change, write if diff else None, tuple(diff) if live else ()))
    return plan


def plan_guard_removal(kube: Kube) -> Plan:
    plan = Plan()
    for resource in reversed(_PARTS):
        if live := _find_ours(kube, resource):
            delete = partial(kube.delete, resource, NAME, uid=live["metadata"]["uid"])
            plan.steps.append(Step(Change(resource.kind, NAME, "deleted"), delete))
    if not plan.steps:
        plan.findings.append(Finding("info", "guard-absent", "The cluster has no guard to remove.", ""))
    return plan


def _find_ours(kube: Kube, resource: Resource) -> Manifest | None:
    live = kube.find(resource, NAME, into=Manifest)
    if live and dig(live, "metadata", "labels", labels.MANAGED) != "true":
        raise Conflict(
            f"{resource.kind} {NAME} was not made by tpuctl.", fix="Change it where it is managed."
        )
    return live


def _who_else(kube: Kube, admins: list[Manifest]) -> Iterator[Finding]:
    reading = start(kube.list, resources.CLUSTER_ROLE, into=Manifest)
    bindings = kube.list(resources.CLUSTER_ROLE_BINDING, into=Manifest)
    roles = {role["metadata"]["name"]: role for role in reading.result()}

    def writers(*kinds: Resource) -> list[str]:
        subjects = {
            _identity(subject)
            for binding in bindings
            if any(_may_write(roles.get(dig(binding, "roleRef", "name")), kind) for kind in kinds)
            for subject in binding.get("subjects") or ()
        }
        return sorted(subjects - set(map(_identity, admins)))

    if losers := writers(COMPUTE_CLASS):
        message = f"RBAC lets these write ComputeClasses; the guard refuses them {CLUSTER_DEFAULT}: "
        yield Finding("info", "guard-refuses", f"{message}{listed(losers, 50)}.", "")
    able = writers(resources.ADMISSION_POLICY, resources.ADMISSION_POLICY_BINDING)
    everyone = listed([*able, "anyone with such rights through Google Cloud IAM"], 50)
    message = f"These can still remove the guard itself: {everyone}."
    yield Finding("warning", "guard-removable", message, "Narrow their roles if that matters.")


def _may_write(role: Manifest | None, resource: Resource) -> bool:
    return any(
        {"*", resource.group} & set(rule.get("apiGroups") or ())
        and {"*", resource.plural} & set(rule.get("resources") or ())
        and {"*", "create", "update", "patch", "delete", "deletecollection"} & set(rule.get("verbs") or ())
        and {CLUSTER_DEFAULT, NAME} & set(rule.get("resourceNames") or [NAME])
        for rule in dig(role, "rules", default=[])
    )
