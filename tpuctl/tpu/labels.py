"""Every label, annotation and resource name that slicing relies on, spelled once."""

_GKE = "cloud.google.com/"

TPU_RESOURCE = "google.com/tpu"
GPU_RESOURCE = "nvidia.com/gpu"
TPU7X = "tpu7x"
MACHINE_TYPE = "tpu7x-standard-4t"

# Nodes
ACCELERATOR = _GKE + "gke-tpu-accelerator"
TOPOLOGY_MODE = _GKE + "gke-accelerator-topology-mode"
PROVISION_ONLY = "PROVISION_ONLY"
NODE_POOL = _GKE + "gke-nodepool"
BLOCK = _GKE + "gce-topology-block"
SUB_BLOCK = _GKE + "gce-topology-subblock"
RESERVATION_NAME = _GKE + "reservation-name"
BLOCK_NAME = _GKE + "reservation-blocks"
SUB_BLOCK_NAME = _GKE + "reservation-subblocks"
ACTIVE_SLICE = _GKE + "gke-tpu-slice"
ACTIVE_TOPOLOGY = _GKE + "gke-tpu-topology"
MAINTENANCE_TIME = _GKE + "scheduled-maintenance-time"
MAINTENANCE_ACTIVE = _GKE + "active-node-maintenance"
TERMINATION_TAINT = _GKE + "impending-node-termination"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def partition_id(shape: object) -> str:
    return f"{_GKE}gke-tpu-partition-{shape}-id"


def partition_state(shape: object) -> str:
    return f"{_GKE}gke-tpu-partition-{shape}-state"


HEALTHY = "HEALTHY"
DEGRADED = "DEGRADED"
UNHEALTHY = "UNHEALTHY"
INCOMPLETE = "INCOMPLETE"
UNSET = "UNSET"

# Workloads
SLICE_TOPOLOGY = _GKE + "gke-tpu-slice-topology"
KUEUE = "kueue.x-k8s.io/"
QUEUE_NAME = KUEUE + "queue-name"
PRIORITY_CLASS = KUEUE + "priority-class"
JOB_UID = KUEUE + "job-uid"
ENFORCE_SLICE_DELETION = "kueue.gke.io/tpu-enforce-slice-deletion"
EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOBSET_UID = "jobset.sigs.k8s.io/jobset-uid"
JOBSET_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOBSET_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
JOBSET_GLOBAL_INDEX = "jobset.sigs.k8s.io/job-global-index"
JOBSET_COORDINATOR = "jobset.sigs.k8s.io/coordinator"
JOBSET_RESTART_ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
JOB_NAME = "batch.kubernetes.io/job-name"
JOB_CONTROLLER_UID = "batch.kubernetes.io/controller-uid"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
RAY_CLUSTER = "ray.io/cluster"
RAY_NODE_TYPE = "ray.io/node-type"

# Slices
SLICE_CONTROLLER = "accelerator.gke.io/slice"
OWNER_WORKLOAD = "accelerator.gke.io/owner-workload-name"
OWNER_NAMESPACE = "accelerator.gke.io/owner-workload-namespace"
OWNER_POD_SET = "accelerator.gke.io/owner-podset-name"
USED_BY_WORKLOAD = "kueue.gke.io/tpu-slice-used-by-workload"
USED_BY_NAMESPACE = "kueue.gke.io/tpu-slice-used-by-namespace"
STATE_CHANGED_AT = "accelerator.gke.io/LastReadyConditionTransitionTime"
RETRY_ON_FAILURE = "slice.gke.io/retry-on-failure"
IN_USE_CONDITION = "KueueAcInUse"

# ComputeClasses
COMPUTE_CLASS = _GKE + "compute-class"
DEFAULT_CLASS = _GKE + "default-compute-class"
DEFAULT_CLASS_NON_DAEMONSET = _GKE + "default-compute-class-non-daemonset"
CLASS_RULE_INDEX = "ccc_priority_index"
MACHINE_FAMILY = _GKE + "machine-family"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
SPOT = _GKE + "gke-spot"
GPU_TYPE = _GKE + "gke-accelerator"
# GKE rejects a pod that selects one of these beside a class. The class has a field for each.
CLASS_FIELD_OF_SELECTOR = {
    MACHINE_FAMILY: "machineFamily",
    _GKE + "machine-type": "machineType",
    INSTANCE_TYPE: "machineType",
    SPOT: "spot",
    GPU_TYPE: "gpu.type",
    _GKE + "gke-gpu-driver-version": "gpu.driverVersion",
    RESERVATION_NAME: "reservations.specific[].name",
    _GKE + "reservation-project": "reservations.specific[].project",
    _GKE + "reservation-affinity": "reservations.affinity",
    _GKE + "gke-ephemeral-storage-local-ssd": "storage.localSSDCount",
    _GKE + "gke-boot-disk": "storage.bootDiskType",
    _GKE + "gke-boot-disk-size": "storage.bootDiskSize",
    _GKE + "gke-node-pool-group-name": "nodePoolGroup.name",
    _GKE + "gke-workload-type": "nodePoolConfig.workloadType",
}

# What tpuctl made. Stored in users' clusters, so these never change.
MANAGED = "tpuctl.dev/managed"
SUBMISSION = "tpuctl.dev/submission"
SCRIPT_OF = "tpuctl.dev/script-of"
MANAGED_LABELS = {MANAGED: "true"}
PART = "tpuctl.dev/part"
CHOSEN_SIZES = "tpuctl.dev/chosen-sizes"
CONFIG_VERSION = "tpuctl.dev/config-version"
CORDONED = "tpuctl.dev/cordoned"
PREVIOUS = "tpuctl.dev/previous"
SPARE_CUBES = "tpuctl.dev/spare-cubes"
