"""One command's settings and clients. Each client is made on first use, and all reach the same cluster."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from tpuctl.clock import Deadline
from tpuctl.concurrency import Task, start
from tpuctl.errors import UsageError
from tpuctl.kube.config import Context, Kubeconfig, Server, User, load_kubeconfig
from tpuctl.reports import Reporter
from tpuctl.settings import LOOPBACK_ONLY, ClusterRef, Settings

if TYPE_CHECKING:
    from tpuctl.cloud.client import Google
    from tpuctl.cloud.clusters import GkeCluster
    from tpuctl.kube.auth import TokenSource
    from tpuctl.kube.client import Kube


class Session:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self.settings = settings
        self.reporter = reporter
        self.deadline = Deadline(settings.timeout_seconds)
        self._lock = threading.RLock()
        self._kube: Kube | None = None
        self._gke: Task[GkeCluster] | None = None

    @cached_property
    def kubeconfig(self) -> Kubeconfig:
        return load_kubeconfig(self.settings.kubeconfig)

    @cached_property
    def google(self) -> Google:
        from tpuctl.cloud.client import Google

        return Google(self.settings, deadline=self.deadline, debug=self.reporter.debug)

    @cached_property
    def namespace(self) -> str:
        """The namespace to work in. Asks no server."""
        context = self._known_context()
        return self.settings.namespace or (context and context.namespace) or "default"

    @property
    def project(self) -> str:
        project = self._cluster_parts[0]
        if not project:
            raise UsageError("No project is set.", fix="Pass --project, or set TPUCTL_PROJECT.")
        return project

    @property
    def is_gke(self) -> bool:
        """Whether the settings or the context name a GKE cluster."""
        return all(self._cluster_parts)

    @property
    def cluster_ref(self) -> ClusterRef:
        options = ("--project", "--location", "--cluster")
        missing = [option for option, part in zip(options, self._cluster_parts, strict=True) if not part]
        if missing:
            fix = f"Pass {', '.join(missing)}, or select a context named gke_PROJECT_LOCATION_CLUSTER."
            raise UsageError("No GKE cluster is named.", fix=fix)
        return ClusterRef(*self._cluster_parts)

    @property
    def kube(self) -> Kube:
        """The cluster's Kubernetes API. Google is asked only for a named cluster that has no context."""
        with self._lock:
            if not self._kube:
                context = self._known_context()
                if context or not self._names_a_cluster:
                    self._kube = self._connect(context or self.kubeconfig.require_current())
                else:
                    self.connect_gke()
            assert self._kube
            return self._kube

    def connect_gke(self) -> GkeCluster:
        """Read the cluster from GKE and tie `kube` to it by address.

        A command that calls both APIs starts with this: a context's name alone proves too little.
        """
        with self._lock:
            # A task keeps its error too, so that a silent GKE is waited for once.
            self._gke = self._gke or start(self._read_gke)
            return self._gke.result()

    def _read_gke(self) -> GkeCluster:
        from tpuctl.cloud.clusters import get_cluster

        cluster = get_cluster(self.google, self.cluster_ref)
        self._kube = self._connect_proven(cluster)
        return cluster

    def _connect_proven(self, cluster: GkeCluster) -> Kube:
        def points_at_it(context: Context) -> bool:
            return cluster.is_served_at(context.server.server, context.server.certificate_authority_data)

        chosen = self._kube.context if self._kube else self.settings.context and self._selected
        if chosen and not points_at_it(chosen):
            message = f"Context {chosen.name} does not point at cluster {self.cluster_ref}."
            raise UsageError(
                message, fix="Run `tpuctl credentials` to refresh it, or choose another context."
            )
        if chosen:
            return self._kube or self._connect(chosen)
        if not (self.settings.endpoint or self.google.impersonated):
            for context in self._candidates:
                if points_at_it(context):
                    return self._connect(context)
        url, authority = cluster.address(self.settings.endpoint)
        name = self.cluster_ref.kubeconfig_name
        own = Context(name, name, Server(url, certificate_authority_data=authority), User())
        return self._connect(own, self.google.token)

    def _connect(self, context: Context, token: TokenSource | None = None) -> Kube:
        from tpuctl.kube.client import Kube
        from tpuctl.transport import is_loopback

        if os.environ.get(LOOPBACK_ONLY) and not is_loopback(context.server.server):
            message = f"Context {context.name} is not on this machine, and {LOOPBACK_ONLY} is set."
            fix = "A sandbox sets it. Undo what changed KUBECONFIG here, or use a new shell for real work."
            raise UsageError(message, fix=fix)
        return Kube(context, token=token, deadline=self.deadline, debug=self.reporter.debug)

    @property
    def _selected(self) -> Context | None:
        name = self.settings.context
        return self.kubeconfig.named(name) if name else self.kubeconfig.current

    @property
    def _candidates(self) -> list[Context]:
        others = () if self.settings.context else self.kubeconfig.contexts.values()
        return [context for context in (self._selected, *others) if context]

    @cached_property
    def _cluster_parts(self) -> tuple[str, str, str]:
        settings, selected = self.settings, self._selected
        project, location, name = (selected and _cluster_of(selected)) or ("", "", "")
        return settings.project or project, settings.location or location, settings.cluster or name

    @property
    def _names_a_cluster(self) -> bool:
        return bool(self.settings.cluster) or self.is_gke

    def _known_context(self) -> Context | None:
        """The context that the kubeconfig itself records as the wanted cluster's."""
        if not self._names_a_cluster:
            return self._selected
        matches = [
            (context, cluster)
            for context in self._candidates
            if (cluster := _cluster_of(context))
            and all(part in ("", actual) for part, actual in zip(self._cluster_parts, cluster, strict=True))
        ]
        return matches[0][0] if len({cluster for _, cluster in matches}) == 1 else None


def _cluster_of(context: Context) -> ClusterRef | None:
    # The cluster entry's name comes first: it survives renaming or repointing the context.
    parse = ClusterRef.from_kubeconfig_name
    return parse(context.cluster_name) or parse(context.name)
