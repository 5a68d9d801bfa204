"""A request, turned into a JobSet and its script's ConfigMap."""

import re
from collections.abc import Sequence

import msgspec

from tpuctl.errors import UsageError
from tpuctl.jobs import names
from tpuctl.jobs.submission.request import JobRequest, Mount
from tpuctl.jobs.submission.script import SCRIPT_FOLDER
from tpuctl.jobs.submission.variables import SecretRef
from tpuctl.kube import resources
from tpuctl.manifests import Manifest
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import TPU_TOLERATION
from tpuctl.tpu.topology import CHIPS_PER_HOST
from tpuctl.tpu.workloads import MAX_POD_SETS

# SIGABRT is how a native runtime ends when it loses a peer, SIGTERM how a deleted pod does.
# SIGKILL is left out: without a disruption it means that the job ran out of memory.
RESTART_CODES = frozenset({134, 143})

# The driver's sidecar is throttled by its default limits; 0 lifts them.
_FUSE_ANNOTATIONS = {
    "gke-gcsfuse/volumes": "true",
    "gke-gcsfuse/cpu-limit": "0",
    "gke-gcsfuse/memory-limit": "0",
    "gke-gcsfuse/ephemeral-storage-limit": "0",
}


def build_manifests(request: JobRequest, namespace: str | None, *, script_suffix: str = "") -> list[Manifest]:
    """The JobSet comes last. `script_suffix` keeps the script apart from that of an earlier namesake."""
    if not names.is_job_name(request.name):
        raise UsageError(f"{request.name!r} is not a job name.", fix=names.JOB_NAME_RULE)
    script_map = f"{request.name}-script{script_suffix}"
    manifests = [_jobset(request, namespace, script_map)]
    if problem := names.length_problem(manifests[0]):
        raise UsageError(problem[0], fix=problem[1])
    if script := request.script:
        marks = labels.MANAGED_LABELS | {labels.SCRIPT_OF: request.name}
        content = {"immutable": True, "data": {script.name: script.text}}
        manifests.insert(0, resources.CONFIG_MAP.manifest(script_map, namespace, labels=marks, **content))
    try:
        # The round trip also unshares the parts, so that a later change reaches only one.
        return msgspec.json.decode(msgspec.json.encode(manifests), type=list[Manifest])
    except UnicodeEncodeError:
        raise UsageError("An argument or a variable is not UTF-8 text.", fix="Check its encoding.") from None


def _jobset(request: JobRequest, namespace: str | None, script_map: str) -> Manifest:
    groups = _replicated_jobs(request)
    leader = next(iter(groups))
    address = f"{request.name}-{leader}-0-0.{request.name}"
    job = _job_spec(request, _pod_template(request, address, script_map))
    # JobSet copies the coordinator's address into a label, so a long name has to do without one.
    coordinated = request.replicas > 1 and names.is_label_value(address)
    spec = _given(
        ttlSecondsAfterFinished=request.ttl_seconds,
        coordinator={"replicatedJob": leader} if coordinated else None,
        failurePolicy={
            "maxRestarts": request.max_restarts,
            # The first rule that fits any failed Job wins, and a disruption makes other slices crash too.
            "rules": [
                _jobset_rule("disruption", "RestartJobSet", "BackoffLimitExceeded"),
                _jobset_rule("failure", "FailJobSet", "PodFailurePolicy", "DeadlineExceeded"),
            ],
        },
        replicatedJobs=[
            {"name": name, "replicas": replicas, "template": {"spec": job}}
            for name, replicas in groups.items()
        ],
    )
    marks = {
        labels.QUEUE_NAME: request.queue,
        labels.PRIORITY_CLASS: request.priority,
        labels.ENFORCE_SLICE_DELETION: "true" if request.delete_slices else None,
    }
    every_label = request.labels | _given(**marks) | labels.MANAGED_LABELS
    return resources.JOBSET.manifest(request.name, namespace, labels=every_label, spec=spec)


def _replicated_jobs(request: JobRequest) -> dict[str, int]:
    """Replicas by name. Kueue keeps all replicas of one replicatedJob in one block."""
    if not request.across_blocks or request.replicas == 1:
        return {"worker": request.replicas}
    if request.replicas > MAX_POD_SETS:
        raise UsageError(
            f"--across-blocks takes at most {MAX_POD_SETS} replicas, Kueue's limit on a job's pod sets.",
            fix="Use fewer and larger slices, or leave the option out to run them all in one block.",
        )
    return {f"slice{index}": 1 for index in range(request.replicas)}


def _jobset_rule(name: str, action: str, *reasons: str) -> Manifest:
    return {"name": name, "action": action, "onJobFailureReasons": reasons}


def _job_spec(request: JobRequest, template: Manifest) -> Manifest:
    # A counted failure passes the backoff limit of 0, which restarts the gang.
    disrupted = {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    codes = sorted(RESTART_CODES | request.restart_codes)
    bugs = [
        {"action": "FailJob", "onExitCodes": {"containerName": name, "operator": "NotIn", "values": codes}}
        for name in _container_names(request)
    ]
    return _given(
        parallelism=request.topology.hosts,
        completions=request.topology.hosts,
        completionMode="Indexed",
        backoffLimit=0,
        activeDeadlineSeconds=request.deadline_seconds,
        podFailurePolicy={"rules": [disrupted, *bugs]},
        template=template,
    )


def _pod_template(request: JobRequest, coordinator: str, script_map: str) -> Manifest:
    volumes, mounts = volumes_of(request.mounts, script_map=script_map if request.script else None)
    container = _container(request, coordinator) | {"volumeMounts": mounts}
    selector = {labels.ACCELERATOR: labels.TPU7X}
    if request.healthy_only:
        selector[labels.partition_state(request.topology.partition)] = labels.HEALTHY
    annotations = {labels.SLICE_TOPOLOGY: str(request.topology)} | mount_annotations(request.mounts)
    spec = _given(
        restartPolicy="Never",
        terminationGracePeriodSeconds=request.grace_seconds,
        # Otherwise the command is process 1, for which the kernel drops a SIGTERM that has no handler.
        shareProcessNamespace=True,
        hostNetwork=request.host_network or None,
        dnsPolicy="ClusterFirstWithHostNet" if request.host_network else None,
        serviceAccountName=request.service_account,
        imagePullSecrets=[{"name": name} for name in dict.fromkeys(request.pull_secrets)],
        nodeSelector=selector,
        tolerations=[TPU_TOLERATION],
        containers=[{"name": name, **container} for name in _container_names(request)],
        volumes=volumes,
    )
    return {"metadata": _given(labels=request.labels, annotations=annotations), "spec": spec}


def _container_names(request: JobRequest) -> list[str]:
    return ["main"] if request.containers == 1 else [f"main-{n + 1}" for n in range(request.containers)]


def _container(request: JobRequest, coordinator: str) -> Manifest:
    command = (*request.script.command, *request.command) if request.script else request.command
    variables = _multislice_variables(request, coordinator) if request.replicas > 1 else {}
    variables |= {name: variable_source(value) for name, value in request.variables.items()}
    limits = {labels.TPU_RESOURCE: CHIPS_PER_HOST // request.containers} | _given(memory=request.memory)
    return _given(
        image=request.image,
        command=[literal(word) for word in command],
        env=[{"name": name, **source} for name, source in variables.items()],
        envFrom=[{"secretRef": {"name": name}} for name in request.whole_secrets],
        # A CPU limit would only throttle a pod that has its node to itself.
        resources=_given(limits=limits, requests=_given(cpu=request.cpu, memory=request.memory)),
        terminationMessagePolicy="FallbackToLogsOnError",
    )


def _multislice_variables(request: JobRequest, coordinator: str) -> dict[str, Manifest]:
    # The global index, unlike the job index, goes on counting through several replicatedJobs.
    slice_id = {"fieldRef": {"fieldPath": f"metadata.labels['{labels.JOBSET_GLOBAL_INDEX}']"}}
    return {
        "MEGASCALE_NUM_SLICES": {"value": str(request.replicas)},
        "MEGASCALE_SLICE_ID": {"valueFrom": slice_id},
        "MEGASCALE_COORDINATOR_ADDRESS": {"value": coordinator},
    }


def variable_source(value: str | SecretRef) -> Manifest:
    if isinstance(value, SecretRef):
        return {"valueFrom": {"secretKeyRef": {"name": value.secret, "key": value.key}}}
    return {"value": literal(value)}


def literal(text: str) -> str:
    """Escape what the kubelet would rewrite: it expands `$(NAME)` and reduces `$$` to `$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def mount_annotations(mounts: Sequence[Mount]) -> dict[str, str]:
    return dict(_FUSE_ANNOTATIONS) if any(mount.bucket for mount in mounts) else {}


def volumes_of(
    wanted: Sequence[Mount], *, script_map: str | None = None, own_shm: bool = True
) -> tuple[list[Manifest], list[Manifest]]:
    """A pod's volumes, and their mounts in its container."""
    volumes: list[Manifest] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}] if own_shm else []
    mounts: list[Manifest] = [{"name": "shm", "mountPath": "/dev/shm"}] if own_shm else []
    if script_map:
        volumes.append({"name": "script", "configMap": {"name": script_map, "defaultMode": 0o555}})
        mounts.append({"name": "script", "mountPath": SCRIPT_FOLDER, "readOnly": True})
    for index, mount in enumerate(wanted):
        if any(mount.path == other["mountPath"] for other in mounts):
            raise UsageError(f"Two volumes would be mounted at {mount.path}.", fix="Choose another path.")
        # A pod that lists one claim as two volumes never starts.
        first = next(at for at, other in enumerate(wanted) if at == index or _same_claim(mount, other))
        if first == index:
            volumes.append({"name": f"mount-{index}", **_volume_source(mount)})
        mounts.append(_given(name=f"mount-{first}", mountPath=mount.path, readOnly=mount.read_only or None))
    return volumes, mounts


def _same_claim(one: Mount, other: Mount) -> bool:
    return bool(one.claim) and one.claim == other.claim


def _volume_source(mount: Mount) -> Manifest:
    if mount.claim:
        return {"persistentVolumeClaim": {"claimName": mount.claim}}
    options = f"implicit-dirs,only-dir={mount.folder}" if mount.folder else "implicit-dirs"
    attributes = {"bucketName": mount.bucket, "mountOptions": options}
    driver = "gcsfuse.csi.storage.gke.io"
    return {"csi": _given(driver=driver, readOnly=mount.read_only or None, volumeAttributes=attributes)}


def _given(**fields: object) -> Manifest:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
