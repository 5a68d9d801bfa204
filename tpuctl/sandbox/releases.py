"""Release assets for any tag: small stand-ins with the real names, images, arguments and sizes."""

from dataclasses import dataclass

import yaml
from aiohttp import web

from tpuctl.kube import resources
from tpuctl.kube.resources import Resource
from tpuctl.sandbox.cluster.addons import CONFIG_KEY, JOBSET, KUEUE, LWS
from tpuctl.sandbox.cluster.definitions import definition
from tpuctl.sandbox.cluster.kueue.jobs import FRAMEWORKS
from tpuctl.sandbox.cluster.objects import Obj, clone

routes = web.RouteTableDef()


@dataclass(frozen=True)
class _Addon:
    kinds: dict[Resource, tuple[str, ...]]
    replicas: int
    size: Obj
    config: Obj
    mutates: tuple[Resource, ...] = ()
    validates: tuple[Resource, ...] = ()


def _config(api_version: str, **settings: object) -> Obj:
    return {
        "apiVersion": api_version,
        "kind": "Configuration",
        "leaderElection": {"leaderElect": True},
    } | settings


_ADDONS = {
    KUEUE: _Addon(
        kinds={
            resources.ADMISSION_CHECK: ("ac",),
            resources.CLUSTER_QUEUE: ("cq",),
            resources.LOCAL_QUEUE: ("lq", "queue", "queues"),
            resources.RESOURCE_FLAVOR: ("rf", "flavor", "flavors"),
            resources.TOPOLOGY: ("topo",),
            resources.WORKLOAD: ("kwl",),
            resources.WORKLOAD_PRIORITY_CLASS: ("wpc",),
        },
        replicas=1,
        size={"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"cpu": "2", "memory": "512Mi"}},
        config=_config(
            "config.kueue.x-k8s.io/v1beta2",
            health={"healthProbeBindAddress": ":8081"},
            metrics={"bindAddress": ":8443"},
            webhook={"port": 9443},
            controller={"groupKindConcurrency": {"Job.batch": 5, "Workload.kueue.x-k8s.io": 5}},
            clientConnection={"qps": 50, "burst": 100},
            integrations={"frameworks": [*FRAMEWORKS.values(), "pod", "deployment", "statefulset"]},
        ),
        mutates=(resources.JOB, resources.JOBSET, resources.RAY_CLUSTER, resources.RAY_JOB),
    ),
    JOBSET: _Addon(
        kinds={resources.JOBSET: ()},
        replicas=1,
        size={"requests": {"cpu": "500m", "memory": "128Mi"}, "limits": {"memory": "4Gi"}},
        config=_config("config.jobset.x-k8s.io/v1alpha1"),
        mutates=(resources.JOBSET,),
        validates=(resources.JOBSET,),
    ),
    LWS: _Addon(
        kinds={resources.LWS: ("lws",)},
        replicas=2,
        size={"requests": {"cpu": "1", "memory": "1Gi"}},
        config=_config("config.lws.x-k8s.io/v1alpha1"),
        validates=(resources.LWS,),
    ),
}


def manifests(name: str, tag: str) -> list[Obj]:
    """`kuberay` is only its two CRDs: the sandbox runs Ray jobs as soon as those exist."""
    if name == "kuberay":
        return [definition(resources.RAY_CLUSTER), definition(resources.RAY_JOB)]
    addon, namespace = _ADDONS[name], f"{name}-system"
    selector = {"control-plane": "controller-manager"}
    service = {"selector": selector, "ports": [{"port": 443, "protocol": "TCP", "targetPort": 9443}]}
    config = {CONFIG_KEY: yaml.safe_dump(addon.config, sort_keys=False)}
    found = [
        resources.NAMESPACE.manifest(namespace),
        *(definition(kind, *short_names) for kind, short_names in addon.kinds.items()),
        resources.SERVICE_ACCOUNT.manifest(f"{name}-controller-manager", namespace),
        resources.CONFIG_MAP.manifest(f"{name}-manager-config", namespace, data=config),
        resources.SERVICE.manifest(f"{name}-webhook-service", namespace, spec=service),
        _deployment(name, tag, addon, selector),
    ]
    for resource, role, verb, kinds in (
        (resources.MUTATING_WEBHOOKS, "mutating", "mutate", addon.mutates),
        (resources.VALIDATING_WEBHOOKS, "validating", "validate", addon.validates),
    ):
        if hooks := [_webhook(name, verb, kind) for kind in kinds]:
            found.append(resource.manifest(f"{name}-{role}-webhook-configuration", webhooks=hooks))
    return clone(found)  # so that YAML gets no aliases


def _deployment(name: str, tag: str, addon: _Addon, selector: dict[str, str]) -> Obj:
    container = {
        "name": "manager",
        "image": f"sandbox.invalid/{name}/{name}:{tag}",
        "args": [f"--config=/{CONFIG_KEY}", "--zap-log-level=2"],
        "resources": addon.size,
        "volumeMounts": [{"name": "manager-config", "mountPath": f"/{CONFIG_KEY}", "subPath": CONFIG_KEY}],
    }
    pod = {
        "serviceAccountName": f"{name}-controller-manager",
        "containers": [container],
        "volumes": [{"name": "manager-config", "configMap": {"name": f"{name}-manager-config"}}],
    }
    marks = {"app.kubernetes.io/name": name, **selector}
    template = {"metadata": {"labels": marks}, "spec": pod}
    spec = {"replicas": addon.replicas, "selector": {"matchLabels": selector}, "template": template}
    return resources.DEPLOYMENT.manifest(
        f"{name}-controller-manager", f"{name}-system", labels=marks, spec=spec
    )


def _webhook(name: str, verb: str, kind: Resource) -> Obj:
    version = kind.api_version.rpartition("/")[2]
    path = f"/{verb}-{kind.group.replace('.', '-')}-{version}-{kind.kind.lower()}"
    service = {"name": f"{name}-webhook-service", "namespace": f"{name}-system", "path": path}
    rule = {"apiGroups": [kind.group], "apiVersions": [version], "resources": [kind.plural]}
    return {
        "name": f"{verb[0]}{kind.kind.lower()}.kb.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": service},
        "failurePolicy": "Fail",
        "rules": [rule | {"operations": ["CREATE"]}],
        "sideEffects": "None",
    }


@routes.get("/{org}/{name}/releases/download/{tag}/manifests.yaml")
async def _download(request: web.Request) -> web.Response:
    name, tag = request.match_info["name"], request.match_info["tag"]
    if name not in (*_ADDONS, "kuberay"):
        raise web.HTTPNotFound
    return web.Response(text=yaml.dump_all(manifests(name, tag), Dumper=yaml.CSafeDumper, sort_keys=False))
