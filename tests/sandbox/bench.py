"""The sandbox's cluster on a bare API server, driven with plain manifests and no tpuctl command."""

import copy
import logging
from contextlib import asynccontextmanager, contextmanager

import yaml

from tests.harness import background, recordings, servers
from tests.harness.background import eventually
from tpuctl.errors import TpuctlError
from tpuctl.kube import resources
from tpuctl.sandbox import layout, releases
from tpuctl.sandbox.cluster import Cluster
from tpuctl.sandbox.options import SandboxOptions
from tpuctl.tpu.topology import parse_topology

QUEUED = {"kueue.x-k8s.io/queue-name": "lq"}
SLICE_FLAGS = ("--feature-gates=UseRetryMechanismForSliceCreation=true", "--activation-timeout=60m")
REUSE_FLAGS = (*SLICE_FLAGS, "--reuse-slices=true", "--add-preferred-node-affinity=true")


@contextmanager
def bench(server, authority=None, **options):
    @asynccontextmanager
    async def running():
        settings = SandboxOptions(**{"slice_seconds": 0} | options)
        cluster = Cluster(server.kube, settings, authority or servers._authority())
        await cluster.start()
        try:
            yield cluster
        finally:
            await cluster.stop()

    with background.entered(running()) as cluster:
        yield Bench(server, cluster)


@contextmanager
def bare_bench(lab, backend, **options):
    with (
        lab.apiserver() if backend == "real" else lab.small_server() as server,
        bench(server, **options) as made,
    ):
        yield made


class Bench:
    def __init__(self, server, cluster):
        self.server, self.kube, self.cluster = server, server.kube, cluster

    def fault(self, fault, /, **arguments):
        return self.cluster.faults[fault].apply(arguments)

    def clear_staging(self):
        """Like `repair`, but leaves the nodes as they are."""
        with self.cluster.loop.paused():
            self.cluster.staging.clear()

    def add_cubes(self, count):
        block = layout.blocks(self.cluster.options)[0]
        for index, sub_block in enumerate(block.sub_blocks[:count]):
            self.cluster.add_pool(f"pool-{index}", block=block.name, sub_block=sub_block)

    def apply(self, *manifests):
        def accepted(manifest):  # a new CRD or webhook takes a moment to serve
            try:
                return self.kube.apply(manifest)
            except TpuctlError as error:
                logging.warning("%s %s", error.message, error.detail)
                return None

        return [eventually(lambda each=each: accepted(each), 30) for each in manifests]

    def install(self, flags=SLICE_FLAGS, addons=None):
        self.cluster.enable_slice_controller()
        names = ("kueue", "jobset", "lws", "kuberay")
        self.apply(*(addons or (each for name in names for each in releases.manifests(name, "v0.18.6"))))
        self.apply(*slice_controller(flags))
        eventually(lambda: all(map(self.is_rolled_out, self.list(resources.DEPLOYMENT))))
        hooks = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
        eventually(
            lambda: all(
                "caBundle" in hook["clientConfig"]
                for kind in hooks
                for each in self.list(kind)
                for hook in each["webhooks"]
            )
        )

    def add_queues(self):
        self.apply(*yaml.safe_load_all((recordings.DIRECTORY / "seven-level-queues.yaml").read_text()))
        self.wait(resources.LOCAL_QUEUE, "lq", Active="True")

    @staticmethod
    def is_rolled_out(deployment):
        status = deployment.get("status", {})
        counts = {status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
        seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return seen and counts == {deployment["spec"]["replicas"]}

    def list(self, resource, namespace=None, **selection):
        return self.kube.list(resource, namespace, into=dict, **selection)

    def get(self, resource, name, namespace="default"):
        return self.kube.find(resource, name, namespace, into=dict)

    def patch(self, resource, name, patch, namespace="default"):
        return self.kube.patch(resource, name, namespace, patch)

    def pods(self, phase=None):
        pods = self.list(resources.POD, "default")
        return [pod for pod in pods if phase in (None, pod["status"]["phase"])]

    def workloads(self, job):
        everything = self.list(resources.WORKLOAD)
        return [
            each
            for each in everything
            if job in (o["name"] for o in each["metadata"].get("ownerReferences", ()))
        ]

    def wait(self, resource, name, **wanted):
        """Until each named condition has that status, that reason, or that text in its message."""
        last = []

        def reached():
            workloads = self.workloads(name) if resource == resources.WORKLOAD else ()
            found = next(iter(workloads), None) or self.get(resource, name) or {}
            last[:] = [now := conditions(found)]
            met = (kind in now and (v in now[kind][:2] or v in now[kind][2]) for kind, v in wanted.items())
            return all(met) and found

        try:
            return eventually(reached, 60)
        except TimeoutError:
            raise AssertionError(f"{name} never reached {wanted}: {last}") from None

    def events(self, obj):
        events = self.list(resources.EVENT, "default")
        own = (each for each in events if each["involvedObject"].get("uid") == obj["metadata"]["uid"])
        return [
            (each["reason"], each["message"]) for each in sorted(own, key=lambda e: e["metadata"]["name"])
        ]

    def clear_jobs(self, *, slices=True):
        kinds = (resources.JOBSET, resources.LWS, resources.RAY_JOB, resources.RAY_CLUSTER, resources.JOB)
        for kind in kinds:
            for job in self.kube.list_if_installed(kind, "default", into=dict):
                self.kube.delete(kind, job["metadata"]["name"], "default")
        eventually(lambda: not self.list(resources.WORKLOAD) and not self.pods())
        if slices:
            for each in self.list(resources.SLICE):
                self.kube.delete(resources.SLICE, each["metadata"]["name"])
            eventually(lambda: not self.list(resources.SLICE))


def conditions(obj):
    found = obj.get("status", {}).get("conditions", ())
    return {each["type"]: (each["status"], each.get("reason"), each.get("message", "")) for each in found}


def slice_controller(flags):
    name, namespace, marks = "slice-controller", "slice-controller-system", {"app": "slice-controller"}
    pod = {"containers": [{"name": "manager", "image": "slice-controller", "args": list(flags)}]}
    spec = {"selector": {"matchLabels": marks}, "template": {"metadata": {"labels": marks}, "spec": pod}}
    service = {"name": f"{name}-webhook-service", "namespace": namespace}
    hooks = [
        {
            "name": f"m{kind.kind.lower()}.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": service | {"path": f"/mutate-{kind.plural}"}},
            "rules": [
                {
                    "apiGroups": [kind.group],
                    "apiVersions": ["*"],
                    "operations": ["CREATE"],
                    "resources": [kind.plural],
                }
            ],
        }
        for kind in (resources.JOB, resources.JOBSET, resources.LWS, resources.RAY_JOB)
    ]
    return [
        resources.NAMESPACE.manifest(namespace),
        resources.SERVICE.manifest(service["name"], namespace, spec={"ports": [{"port": 443}]}),
        resources.DEPLOYMENT.manifest(f"{name}-controller-manager", namespace, spec=spec),
        resources.MUTATING_WEBHOOKS.manifest(f"{name}-mutating-webhook-configuration", webhooks=hooks),
    ]


def template(topology, image="python:3.12", **settings):
    """`settings` become TPUCTL_SANDBOX_ variables."""
    env = [{"name": f"TPUCTL_SANDBOX_{key.upper()}", "value": str(value)} for key, value in settings.items()]
    container = {"name": "main", "image": image, "env": env, "resources": {"limits": {"google.com/tpu": "4"}}}
    return {
        "metadata": {"annotations": {"cloud.google.com/gke-tpu-slice-topology": topology}},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "nodeSelector": {"cloud.google.com/gke-tpu-accelerator": "tpu7x"},
            "tolerations": [{"key": "google.com/tpu", "operator": "Exists"}],
        },
    }


def job_spec(topology, pods=None, **settings):
    pods = pods or parse_topology(topology).hosts
    counts = {"parallelism": pods, "completions": pods, "backoffLimit": 0}
    return counts | {"completionMode": "Indexed", "template": template(topology, **settings)}


def jobset(name, topology, replicas=1, *, labels=None, spec=None, job=None, **settings):
    worker = {"name": "worker", "replicas": replicas}
    worker["template"] = {"spec": job_spec(topology, **settings) | (job or {})}
    spec = {"replicatedJobs": [worker]} | copy.deepcopy(spec or {})
    return resources.JOBSET.manifest(name, "default", labels=QUEUED | (labels or {}), spec=spec)
