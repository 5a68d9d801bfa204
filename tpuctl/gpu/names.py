"""Every name that GPU sharing relies on, spelled once."""

from tpuctl.kube.resources import Resource
from tpuctl.tpu import labels

DEVICE = Resource("scheduling.koordinator.sh/v1alpha1", "Device", "devices", namespaced=False)
NODE_METRIC = Resource("slo.koordinator.sh/v1alpha1", "NodeMetric", "nodemetrics", namespaced=False)

# Resources
NVIDIA_GPU = labels.GPU_RESOURCE
GPU = "koordinator.sh/gpu"
CORE = "koordinator.sh/gpu-core"
MEMORY = "koordinator.sh/gpu-memory"
RATIO = "koordinator.sh/gpu-memory-ratio"
SHARED = "koordinator.sh/gpu.shared"
SHARE_RESOURCES = (GPU, CORE, MEMORY, RATIO, SHARED)
GPU_RESOURCES = (NVIDIA_GPU, *SHARE_RESOURCES)

# Pods and nodes
ALLOCATION = "scheduling.koordinator.sh/device-allocated"
ISOLATION = "koordinator.sh/gpu-isolation-provider"
HAMI_CORE = "HAMi-core"
QOS = "koordinator.sh/qosClass"
BAND = "koordinator.sh/priority-class"
MODEL = "node.koordinator.sh/gpu-model"
DRIVER = "node.koordinator.sh/gpu-driver-version"
MPS_SWITCH = "gpu.koordinator.sh/mps-enabled"
"""Circulates in articles; Koordinator never reads it."""
GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
GKE_OS = "cloud.google.com/gke-os-distribution"
MPS = "mps"
MPS_LABELS = (GKE_SHARING, "nvidia.com/gpu.sharing-strategy")
TIER = "tpuctl.dev/gpu-tier"
WORKLOAD = "tpuctl.dev/gpu-workload"
ADVISORY = "tpuctl.dev/gpu-advisory"

QOS_CLASSES = ("LSE", "LSR", "LS", "BE", "SYSTEM")
BANDS = {"koord-prod": 9000, "koord-mid": 7000, "koord-batch": 5000, "koord-free": 3000}

# The install
APP = "koord-app"
KOORDLET, MANAGER, SCHEDULER = "koordlet", "koord-manager", "koord-scheduler"
HAMI_DAEMON = "hami-daemon"
DEFAULT_SCHEDULER = "default-scheduler"
DISCOVERY_GATE, INJECTION_GATE = "Accelerators", "GPUEnvInject"
SYNC_GATE = "EnableSyncGPUSharedResource"

# Variables
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
MEMORY_LIMIT = "CUDA_DEVICE_MEMORY_LIMIT"
SM_LIMIT = "CUDA_DEVICE_SM_LIMIT"
PRELOAD = "LD_PRELOAD"
HAMI_LIBRARY = "/usr/local/vgpu/libvgpu.so"
CUDA_DEVICES = "CUDA_VISIBLE_DEVICES"
ADVISORY_LIMIT = "CUDA_MEM_LIMIT"
MPS_DIRECTORIES = {
    "CUDA_MPS_PIPE_DIRECTORY": "/tmp/nvidia-mps",
    "CUDA_MPS_LOG_DIRECTORY": "/var/log/nvidia-mps",
}
