"""GPU nodes, Devices and pods, with Koordinator's names spelled out so that a typo in the product shows."""

import hashlib
import json
import uuid

from tests.harness import recordings

GIB = 2**30
K = "koordinator.sh/"
ALLOCATION = "scheduling.koordinator.sh/device-allocated"
HAMI = {K + "gpu-isolation-provider": "HAMi-core"}
DEVICE_API = "scheduling.koordinator.sh/v1alpha1"


def device_crd():
    return recordings.crd(DEVICE_API, "Device", "devices", "Cluster")


def card_id(node, minor):
    return f"GPU-{uuid.UUID(hashlib.sha256(f'{node}/{minor}'.encode()).hexdigest()[:32])}"


def node(name, labels=HAMI, taints=None, allocatable=None):
    offered = {K + "gpu.shared": "400"} if allocatable is None else allocatable
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {"allocatable": offered},
    }


def device(name, cards=2, unhealthy=()):
    amounts = {K + "gpu-core": "100", K + "gpu-memory": "24Gi", K + "gpu-memory-ratio": "100"}
    gpus = [
        {
            "type": "gpu",
            "id": card_id(name, minor),
            "minor": minor,
            "health": minor not in unhealthy,
            "resources": amounts,
            "topology": {"socketID": -1, "nodeID": 0, "pcieID": "pci0000:00", "busID": f"0000:00:0{minor}.0"},
        }
        for minor in range(cards)
    ]
    rdma = {"type": "rdma", "id": "0000:1f:00.0", "minor": 0, "health": True}
    return {
        "apiVersion": DEVICE_API,
        "kind": "Device",
        "metadata": {"name": name},
        "spec": {"devices": [*gpus, rdma]},
    }


def share(host, minor, percent):
    memory = f"{24 * 1024 * percent // 100}Mi"
    amounts = {K + "gpu-core": str(percent), K + "gpu-memory": memory, K + "gpu-memory-ratio": str(percent)}
    return {"minor": minor, "resources": amounts, "id": card_id(host, minor)}


def asking(percent):
    return {K + "gpu-core": str(percent), K + "gpu-memory-ratio": str(percent)}


def pod(name, amounts=None, *, labels=None, env=None, container=None, namespace="default", **spec):
    amounts = asking(25) if amounts is None else amounts
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    main = {"name": "main", "image": "cuda", "env": variables, "resources": {"limits": amounts}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {
            "schedulerName": "koord-scheduler",
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            "containers": [main | (container or {})],
            **spec,
        },
    }


def placed(name, host, shares, *, phase="Running", **options):
    """`shares` is the annotation's GPU entries, or its whole text."""
    made = pod(name, nodeName=host, **options)
    if shares:
        text = shares if isinstance(shares, str) else json.dumps({"gpu": shares})
        made["metadata"]["annotations"] = {ALLOCATION: text}
    return made | {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}}


def agents(host, gates="Accelerators=true,GPUEnvInject=true"):
    koordlet = {"name": "koordlet", "image": "koordlet:v1.8.0", "args": [f"-feature-gates={gates}"]}
    return [
        placed(f"{app}-{host}", host, None, amounts={}, labels={"koord-app": app}, container=container)
        for app, container in (("koordlet", koordlet), ("hami-daemon", {"image": "hami:v2.6.0"}))
    ]
