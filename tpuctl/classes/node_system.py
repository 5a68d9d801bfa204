"""The shape of `nodeSystemConfig`: kubelet and kernel settings."""

from tpuctl.classes.shapes import INT32, Many, Needed, Text, Whole

_NUMBER = r"\d+(?:\.\d+)?"
SECONDS = Text(pattern=r"\d+(?:\.\d{1,9})?s", like="30s")
_DURATION = Text(pattern=f"(?:{_NUMBER}(?:[nuµm]?s|m|h))+", like="1m30s")
_PERCENT = Text(pattern=f"{_NUMBER}%", like="10%")
_DISK_SIGNALS = ("imagefsAvailable", "imagefsInodesFree", "nodefsAvailable", "nodefsInodesFree")
_SIGNALS = ("memoryAvailable", "pidAvailable", *_DISK_SIGNALS)
_SYSCTL_NAME = r"(?:[a-z\d](?:[\da-z_-]*[a-z\d])?[./])*(?:[a-z\d][\da-z_-]*)?[a-z\d*]"
_K, _M = 2**10, 2**20

_KUBELET = {
    "allowedUnsafeSysctls": Many(Text(253, _SYSCTL_NAME, "kernel.shm*", 1), most=100),
    "containerLogMaxFiles": Whole(2, 10),
    "containerLogMaxSize": Text(pattern=f"(?:{_NUMBER}[KMG]i)+", like="10Mi"),
    "containerLogMaxWorkers": Whole(1, 10),
    "containerLogMonitorInterval": SECONDS,
    "cpuCfsQuota": bool,
    "cpuCfsQuotaPeriod": Text(pattern=r"[1-9]\d*m?s", like="100ms"),
    "cpuManagerPolicy": ("none", "static"),
    "crashLoopBackOff": {"maxContainerRestartPeriod": _DURATION},
    "evictionMaxPodGracePeriodSeconds": Whole(0, 300),
    "evictionMinimumReclaim": dict.fromkeys(_SIGNALS, _PERCENT),
    "evictionSoft": dict.fromkeys(_SIGNALS, _PERCENT)
    | {"memoryAvailable": Text(pattern=f"{_NUMBER}[KMG]i", like="100Mi")},
    "evictionSoftGracePeriod": dict.fromkeys(_SIGNALS, _DURATION),
    "imageGcHighThresholdPercent": Whole(11, 85),
    "imageGcLowThresholdPercent": Whole(10, 84),
    "imageMaximumGcAge": _DURATION,
    "imageMinimumGcAge": _DURATION,
    "maxParallelImagePulls": Whole(2, 5),
    "memoryManager": {"policy": ("None", "Static")},
    "podPidsLimit": Whole(_K, 4 * _M),
    "reservedResourcesConfig": {"cpuReservedMillicore": Whole(), "memoryReservedMib": Whole()},
    "shutdownGracePeriodCriticalPodsSeconds": Whole(0, 120),
    "shutdownGracePeriodSeconds": (0, 30, 120),
    "singleProcessOOMKill": bool,
    "topologyManager": {
        "policy": ("none", "best-effort", "restricted", "single-numa-node"),
        "scope": ("container", "pod"),
    },
}

_SYSCTL_GROUPS: dict[str, dict[str, object]] = {
    "fs.": {
        "aio-max-nr": Whole(64 * _K, 4 * _M),
        "file-max": Whole(104857, 64 * _M),
        "nr_open": Whole(_M, INT32 - 63),
    },
    "fs.inotify.max_user_": dict.fromkeys(("instances", "watches"), Whole(8 * _K, _M)),
    "kernel.": {
        "core_pattern": Text(128, r"/[\w/.%-]+", "/var/core.%p"),
        "keys.maxbytes": Whole(20000, 2 * _M),
        "keys.maxkeys": Whole(200, _M),
        "kptr_restrict": Whole(0, 2),
        "perf_event_paranoid": Whole(-1, 3),
        "sched_rt_runtime_us": Whole(-1, 10**6),
        "shmmni": Whole(4 * _K, 32 * _K),
        "sysrq": Whole(0, 511),
        "yama.ptrace_scope": Whole(0, 3),
        **dict.fromkeys(("shmall", "shmmax"), Text(20, r"\d+", "4096", 1)),
        **dict.fromkeys(("dmesg_restrict", "softlockup_panic"), bool),
    },
    "net.core.": {
        "somaxconn": Whole(128, INT32),
        **dict.fromkeys(("busy_poll", "busy_read"), Whole(0, INT32)),
        **dict.fromkeys(("netdev_max_backlog", "optmem_max"), Whole(1, INT32)),
        **dict.fromkeys(("rmem_default", "rmem_max"), Whole(2304, INT32)),
        **dict.fromkeys(("wmem_default", "wmem_max"), Whole(4608, INT32)),
    },
    "net.ipv4.neigh.default.gc_thresh": {
        "1": Whole(0, 256 * _K),
        "2": Whole(512, 512 * _K),
        "3": Whole(_K, _M),
    },
    "net.ipv4.tcp_": {
        "congestion_control": Text(10, r"\w+", "bbr"),
        "max_orphans": Whole(16 * _K, 256 * _K),
        "max_tw_buckets": Whole(4 * _K, INT32),
        "syn_retries": Whole(1, 127),
        **dict.fromkeys(("ecn", "mtu_probing", "tw_reuse"), Whole(0, 2)),
        **dict.fromkeys(("rmem", "wmem"), Text()),
    },
    "net.ipv6.conf.": dict.fromkeys(("all.disable_ipv6", "default.disable_ipv6", "default.forwarding"), bool),
    "net.netfilter.nf_conntrack_": {
        "acct": bool,
        "buckets": Whole(64 * _K, 512 * _K),
        "max": Whole(64 * _K, 4 * _M),
        "tcp_timeout_close_wait": Whole(60, 3600),
        "tcp_timeout_established": Whole(600, 86400),
        "tcp_timeout_time_wait": Whole(1, 600),
    },
    "vm.": {
        "dirty_expire_centisecs": Whole(0, 6000),
        "dirty_writeback_centisecs": Whole(0, 1000),
        "max_map_count": Whole(64 * _K, INT32),
        "min_free_kbytes": Whole(66 * _K, _M),
        "overcommit_memory": (0, 1, 2),
        "swappiness": Whole(0, 200),
        "watermark_scale_factor": Whole(10, 3000),
        **dict.fromkeys(("dirty_background_bytes", "dirty_bytes"), Whole(0, 2**36)),
        **dict.fromkeys(("dirty_background_ratio", "dirty_ratio"), Whole(1, 100)),
        **dict.fromkeys(("overcommit_ratio", "vfs_cache_pressure"), Whole(0, 100)),
    },
}


def _prefixed(prefix: str, endings: str) -> tuple[str, ...]:
    return tuple(f"{prefix}_{ending}" for ending in ("UNSPECIFIED", *endings.split()))


NAME = Needed(Text(shortest=1))
_RESOLVER = Many({"key": NAME, "value": Many(Text(), most=256)})
_SCHEDULERS = ("mq-deadline", "bfq", "kyber", "none")

_LINUX = {
    "accurateTimeConfig": {"enablePtpKvmTimeSync": bool},
    "additionalEtcHosts": Many({"host": NAME, "ip": NAME}),
    "additionalEtcResolvConf": _RESOLVER,
    "additionalEtcSystemdResolvedConf": _RESOLVER,
    "customNodeInit": {
        "initScript": {
            "args": Many(Text(512, shortest=1), most=50),
            "gcpSecretManagerSecretUri": Text(256),
            "gcsGeneration": Whole(),
            "gcsUri": Text(1024),
        }
    },
    "diskIoScheduler": {"nodeAttachedDiskIoScheduler": _SCHEDULERS, "nodeSystemIoScheduler": _SCHEDULERS},
    "hugepageConfig": {"hugepage_size1g": Whole(1), "hugepage_size2m": Whole(1)},
    "kernelOverrides": {
        "kernelCommandlineOverrides": {
            "initOnAlloc": _prefixed("INIT_ON_ALLOC", "OFF"),
            "specRstackOverflow": _prefixed("SPEC_RSTACK_OVERFLOW", "OFF"),
        },
        "lruGen": {"enabled": bool, "minTtlMs": Whole()},
    },
    "nodeVfioConfig": {"dmaEntryLimit": Whole(65535, 4 * _M)},
    "swapConfig": {
        "bootDiskProfile": {"swapSizeGib": Whole(1), "swapSizePercent": Whole(1, 50)},
        "dedicatedLocalSsdProfile": {"diskCount": Whole(1)},
        "enabled": bool,
        "encryptionConfig": {"disabled": bool},
        "ephemeralLocalSsdProfile": {"swapSizeGib": Whole(1), "swapSizePercent": Whole(1, 80)},
    },
    "sysctls": {
        prefix + name: shape for prefix, group in _SYSCTL_GROUPS.items() for name, shape in group.items()
    },
    "timeZone": Text(256),
    "transparentHugepageDefrag": _prefixed(
        "TRANSPARENT_HUGEPAGE_DEFRAG", "ALWAYS DEFER DEFER_WITH_MADVISE MADVISE NEVER"
    ),
    "transparentHugepageEnabled": _prefixed("TRANSPARENT_HUGEPAGE_ENABLED", "ALWAYS MADVISE NEVER"),
}

NODE_SYSTEM = {"kubeletConfig": _KUBELET, "linuxNodeConfig": _LINUX}
