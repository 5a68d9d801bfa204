"""Whether the caller may do what setup does."""

from collections.abc import Iterable, Iterator

from tpuctl.cloud.permissions import CLUSTER_PERMISSIONS, RESERVATION_PERMISSIONS, missing_permissions
from tpuctl.concurrency import map_concurrently
from tpuctl.kube import resources
from tpuctl.kube.client import Kube
from tpuctl.kube.resources import Resource
from tpuctl.manifests import Manifest, dig
from tpuctl.reports import Finding, listed
from tpuctl.session import Session

Right = tuple[str, Resource]

SETUP_RIGHTS: tuple[Right, ...] = (
    ("create", resources.CRD),
    ("create", resources.NAMESPACE),
    ("create", resources.CLUSTER_ROLE),
    ("create", resources.CLUSTER_ROLE_BINDING),
    ("create", resources.DEPLOYMENT),
    ("create", resources.MUTATING_WEBHOOKS),
    ("create", resources.CLUSTER_QUEUE),
    ("update", resources.CONFIG_MAP),
)
ADMIN_FIX = "Ask for roles/container.admin, or the cluster-admin ClusterRole."


def missing_rights(kube: Kube, rights: Iterable[tuple[Right, str]]) -> list[str]:
    """Each right comes with its namespace; an empty one means all."""

    def refusal(asked: tuple[Right, str]) -> str | None:
        (verb, resource), namespace = asked
        attributes = {
            "verb": verb,
            "group": resource.group,
            "resource": resource.plural,
            "namespace": namespace,
        }
        review = resources.ACCESS_REVIEW
        body = {
            "apiVersion": review.api_version,
            "kind": review.kind,
            "spec": {"resourceAttributes": attributes},
        }
        reply = kube.call("POST", review.path(), body=body, into=Manifest)
        return None if dig(reply, "status", "allowed") else f"{verb} {resource.plural}"

    return sorted(set(filter(None, map_concurrently(refusal, rights))))


def check_kubernetes_rights(kube: Kube) -> Iterator[Finding]:
    if missing := missing_rights(kube, ((right, "") for right in SETUP_RIGHTS)):
        message = f"You could not run setup: you may not {listed(missing, 3)}."
        yield Finding("warning", "kubernetes-permissions", message, ADMIN_FIX)
    else:
        yield Finding("ok", "kubernetes-permissions", "You may install controllers and queues.", "")


def check_google_permissions(session: Session) -> Iterator[Finding]:
    wanted: dict[str, list[str]] = {session.project: [*CLUSTER_PERMISSIONS]}
    wanted.setdefault(session.settings.reservation_project or session.project, []).extend(
        RESERVATION_PERMISSIONS
    )
    for project, permissions in wanted.items():
        if missing := missing_permissions(session.google, project, permissions):
            message = f"On project {project} you lack {listed(missing)}."
            fix = "Ask for a role that has them; docs/permissions.md names the roles."
            yield Finding("warning", "google-permissions", message, fix)
        else:
            yield Finding("ok", "google-permissions", f"You hold what setup needs on project {project}.", "")
