"""The shape of a ComputeClass spec. A field that the API server fills in by default is not `Needed`."""

from tpuctl.classes.node_system import NAME, NODE_SYSTEM, SECONDS
from tpuctl.classes.shapes import Many, Needed, Pairs, Text, Whole

SCALE_UP_ANYWAY = "ScaleUpAnyway"
DO_NOT_SCALE_UP = "DoNotScaleUp"
HYPERDISK = "hyperdisk-balanced"

_TEXT = Needed(Text())
_SWITCH = {"enabled": bool}
_ZONES = Many(Text(), fewest=1)
_STRATEGY = ("lowest-cost", "fleet-efficiency")
_MINIMUM = {"targetNodeCount": Whole()}
_CPU_PLATFORMS = (
    *(f"Intel {name} Bridge" for name in ("Sandy", "Ivy")),
    *(f"Intel {name}" for name in ("Haswell", "Broadwell", "Skylake", "Cascade Lake", "Ice Lake")),
    *(f"Intel {name} Rapids" for name in ("Sapphire", "Emerald", "Granite")),
    *(f"AMD {name}" for name in ("Rome", "Milan", "Genoa", "Turin")),
    *("Ampere Altra", "Google Axion", "Nvidia Grace"),
)
_TAINT = {
    "effect": Needed(("NoSchedule", "PreferNoSchedule", "NoExecute")),
    "key": Needed(Text(320)),
    "value": Text(63, r"(?:[a-z\d][\w.-]+)?[A-Za-z\d]", "team-a"),
}
_ON_POOL_OR_RULE = {"instanceMetadata": Pairs(32), "nodeLabels": Pairs(100), "taints": Many(_TAINT, most=100)}
_INHERITED = {
    "enableNestedVirtualization": bool,
    "location": {
        "locationPolicy": ("ANY", "BALANCED"),
        "zoneTypes": Many(("STANDARD", "AI", "CLUSTER_DEFAULT"), fewest=1, most=3),
        "zones": _ZONES,
    },
    "nodeSystemConfig": NODE_SYSTEM,
}
_RESERVATION = {
    "name": _TEXT,
    "project": Text(),
    "reservationBlock": {"name": _TEXT, "reservationSubBlock": {"name": _TEXT}},
    "zones": _ZONES,
}
_STORAGE = {
    "bootDiskKMSKey": Text(
        pattern=r"(?s).*projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/].*",
        like="projects/p/locations/l/keyRings/r/cryptoKeys/k",
    ),
    "bootDiskProvisionedIops": Whole(2000, 160_000),
    "bootDiskProvisionedThroughput": Whole(140, 2400),
    "bootDiskSize": Whole(10),
    "bootDiskStoragePools": Many(
        Text(
            pattern=r"projects/[\da-z-]+/zones/[\da-z-]+/storagePools/[\da-z-]+",
            like="projects/p/zones/z/storagePools/s",
        ),
        fewest=1,
    ),
    "bootDiskType": ("pd-balanced", "pd-standard", "pd-ssd", HYPERDISK),
    "localSSDCount": Whole(1),
    "secondaryBootDisks": Many(
        {"diskImageName": _TEXT, "mode": ("MODE_UNSPECIFIED", "CONTAINER_IMAGE_CACHE"), "project": Text()}
    ),
}

RULE = {
    **_INHERITED,
    **_ON_POOL_OR_RULE,
    "acceleratorNetworkProfile": Text(63, r"[a-z](?:[\da-z-]*[a-z\d])?", "auto"),
    "allocationStrategy": _STRATEGY,
    "capacityCheckWaitTimeSeconds": Whole(1, 86400),
    "flexStart": {**_SWITCH, "nodeRecycling": {"leadTimeSeconds": Needed(Whole(1, 7 * 86400))}},
    "gpu": {
        "count": Whole(0),
        "driverVersion": ("default", "latest", "autoinstall-disabled"),
        "gpuSharing": {
            "gpuPartitionSize": Text(),
            "maxSharedClientsPerGPU": Whole(0),
            "sharingStrategy": ("MPS", "TIME_SHARING"),
        },
        "topology": Text(),
        "type": Text(),
    },
    "gpuDirect": ("rdma",),
    "machineFamily": Text(10),
    "machineType": Text(100),
    "maxPodsPerNode": Whole(8, 256),
    "maxRunDurationSeconds": Whole(),
    "minCores": Whole(0),
    "minCpuPlatform": _CPU_PLATFORMS,
    "minMemoryGb": Whole(0),
    "minimumCapacity": _MINIMUM,
    "nodepools": Many(Text()),
    "placement": {"policyName": NAME},
    "podFamily": ("general-purpose", "general-purpose-arm"),
    "priorityScore": Whole(1, 1000),
    "reservations": {
        "affinity": Needed(("Specific", "AnyBestEffort", "AnyThenFail", "None")),
        "specific": Many(_RESERVATION),
    },
    "spot": bool,
    "storage": _STORAGE,
    "tpu": {"count": Whole(), "topology": Text(), "type": Text()},
}

_POOL_CONFIG = {
    **_ON_POOL_OR_RULE,
    **dict.fromkeys(("autoRepair", "autoUpgrade"), bool),
    **dict.fromkeys(("gvnic", "imageStreaming"), _SWITCH),
    **dict.fromkeys(("maintenanceExclusion", "nodeVersion", "serviceAccount"), Text()),
    "confidentialNodeType": ("CONFIDENTIAL_INSTANCE_TYPE_UNSPECIFIED", "SEV", "SEV_SNP", "TDX"),
    "customImageConfig": {"imageName": _TEXT, "imageProjectId": _TEXT},
    "dra": {"networking": _SWITCH},
    "imageType": ("cos_containerd", "ubuntu_containerd", "custom_containerd"),
    "ipType": ("public", "private"),
    "loggingConfig": {"loggingVariantConfig": {"variant": ("DEFAULT", "MAX_THROUGHPUT")}},
    "nodeDrainConfig": {
        "graceTerminationDuration": SECONDS,
        "pdbTimeoutDuration": SECONDS,
        "respectPdbDuringNodePoolDeletion": bool,
    },
    "resourceManagerTags": Many({"key": _TEXT, "value": _TEXT}, most=5),
    "sandbox": {"type": ("gvisor", "microvm")},
    "taintConfig": {"architectureTaintBehavior": ("NONE", "ARM")},
    "tpu": {"driverMode": ("DevicePlugin", "DynamicResourceAllocation")},
    "workloadMetadata": ("GCE_METADATA", "GKE_METADATA"),
    "workloadType": ("HIGH_AVAILABILITY", "HIGH_THROUGHPUT"),
}

SPEC = {
    "activeMigration": {"ensureAllDaemonSetPodsRunning": bool, "optimizeRulePriority": bool},
    "allocationStrategyDefaults": dict.fromkeys(("flexStart", "onDemand", "spot"), _STRATEGY),
    "autopilot": _SWITCH,
    "autoscalingPolicy": {
        "consolidationDelayMinutes": Whole(1, 1440),
        "consolidationThreshold": Whole(0, 100),
        "gpuConsolidationThreshold": Whole(0, 100),
    },
    "description": Text(),
    "minimumCapacity": _MINIMUM,
    "nodePoolAutoCreation": {
        **dict.fromkeys(("enabled", "dynamicBootDiskSize", "dynamicMaxPodsPerNode"), bool),
        "shieldedInstanceConfig": {"enableIntegrityMonitoring": bool, "enableSecureBoot": bool},
    },
    "nodePoolConfig": _POOL_CONFIG,
    "nodePoolGroup": {"name": NAME},
    "priorities": Many(RULE, most=1000),
    "priorityDefaults": _INHERITED,
    "whenUnsatisfiable": (SCALE_UP_ANYWAY, DO_NOT_SCALE_UP),
}
