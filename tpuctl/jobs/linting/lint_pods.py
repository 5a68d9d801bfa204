"""Faults in a job's structure. Many would surface only after admission, when the job holds its slices."""

from collections import Counter
from collections.abc import Iterator

from tpuctl.flaws import Flaw
from tpuctl.jobs import names
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu import labels
from tpuctl.tpu.workloads import MAX_POD_SETS, Path, PodGroup, pod_groups


def structure_flaws(job: Manifest) -> Iterator[Flaw]:
    kind, groups = job["kind"], pod_groups(job)
    if kind == "RayJob" and dig(job, "spec", "clusterSelector") and not dig(job, "spec", "rayClusterSpec"):
        return  # it runs on a cluster that exists already
    if kind == "JobSet":
        yield from _jobset(job, groups)
    if dig(job, "metadata", "labels", labels.QUEUE_NAME):
        yield from _kueue(job, groups)
    for group in groups:
        yield from label_flaws(group.template, group.path)
        yield from _containers(job, group)
        if kind in ("Job", "JobSet") and group.spec:
            yield from _restarts(job, group)
        if group.spec.get("hostNetwork") and group.spec.get("dnsPolicy") not in (
            "ClusterFirstWithHostNet",
            "None",
        ):
            message = "On the host's network the pods cannot resolve each other's names."
            fix = "Set dnsPolicy: ClusterFirstWithHostNet."
            yield Flaw((*group.path, "spec", "hostNetwork"), "host-network-dns", message, fix, "warning")


def label_flaws(holder: Manifest, at: Path) -> Iterator[Flaw]:
    for key, value in dig(holder, "metadata", "labels", default={}).items():
        if not (names.is_label_key(key) and names.is_label_value(value)):
            yield Flaw(
                (*at, "metadata", "labels", key),
                "label-invalid",
                "This is not a valid label.",
                names.LABEL_RULE,
            )


def _jobset(job: Manifest, groups: list[PodGroup]) -> Iterator[Flaw]:
    if not groups:
        yield Flaw(
            ("spec", "replicatedJobs"), "field-missing", "The JobSet has no replicatedJobs.", "Add one."
        )
    counts = Counter(group.name for group in groups)
    for group in groups:
        if counts[group.name] > 1 or not names.is_dns_label(group.name):
            message = "Each replicatedJob needs a name of its own."
            yield Flaw((*group.path[:3], "name"), "name-invalid", message, names.JOB_NAME_RULE)
    targets = range(len(dig(job, "spec", "successPolicy", "targetReplicatedJobs", default=())))
    paths: list[Path] = [("spec", "successPolicy", "targetReplicatedJobs", index) for index in targets]
    for path in (*paths, ("spec", "coordinator", "replicatedJob")):
        if (name := dig(job, *path)) is not None and name not in counts:
            yield Flaw(path, "unknown-reference", f"There is no replicatedJob {name}.", "Correct the name.")


def _kueue(job: Manifest, groups: list[PodGroup]) -> Iterator[Flaw]:
    if len(groups) > MAX_POD_SETS:
        message = f"The job has {len(groups)} pod templates, and Kueue admits at most {MAX_POD_SETS}."
        yield Flaw(("spec",), "too-many-pod-sets", message, "Merge like templates, and raise their replicas.")
    if job["kind"] == "RayJob" and not dig(job, "spec", "shutdownAfterJobFinishes"):
        message = "Kueue refuses a RayJob that keeps its cluster after it ends."
        yield Flaw(("spec", "shutdownAfterJobFinishes"), "ray-shutdown", message, "Set it to true.")
    scaling = (*groups[0].path[:-2], "enableInTreeAutoscaling") if job["kind"].startswith("Ray") else None
    if (
        scaling
        and dig(job, *scaling)
        and not dig(job, "metadata", "annotations", "kueue.x-k8s.io/elastic-job")
    ):
        yield Flaw(
            scaling, "ray-autoscaling", "Kueue refuses a Ray cluster that scales itself.", "Remove it."
        )


def _containers(job: Manifest, group: PodGroup) -> Iterator[Flaw]:
    if not group.spec.get("containers"):
        yield Flaw(
            (*group.path, "spec", "containers"), "field-missing", "The pod has no containers.", "Add one."
        )
    claims = (
        (
            item
            for policy in dig(job, "spec", "volumeClaimPolicies", default=())
            for item in policy.get("templates", ())
        )
        if job["kind"] == "JobSet"
        else ()
    )
    volumes = {item.get("name") for item in group.spec.get("volumes", ())} | {
        dig(item, "metadata", "name") for item in claims
    }
    counts = Counter(container.get("name") for container in group.containers)
    for field in ("initContainers", "containers"):
        for index, container in enumerate(group.spec.get(field, ())):
            at = (*group.path, "spec", field, index)
            if not names.is_dns_label(name := container.get("name", "")) or counts[name] > 1:
                yield Flaw(
                    (*at, "name"),
                    "name-invalid",
                    "Each container needs a name of its own.",
                    names.JOB_NAME_RULE,
                )
            if not names.is_image(container.get("image", "")):
                yield Flaw(
                    (*at, "image"),
                    "image-invalid",
                    "The container names no valid image.",
                    "Write it like REGISTRY/PATH:TAG.",
                )
            yield from _chip_request(container, at)
            for number, mount in enumerate(container.get("volumeMounts", ())):
                if mount.get("name") not in volumes:
                    message = f"The pod has no volume {mount.get('name', 'of this name')}."
                    yield Flaw(
                        (*at, "volumeMounts", number), "unknown-reference", message, "Add it under volumes."
                    )


def _chip_request(container: Manifest, at: Path) -> Iterator[Flaw]:
    request, limit = (
        dig(container, "resources", part, labels.TPU_RESOURCE) for part in ("requests", "limits")
    )
    if request is not None and str(request).removesuffix(".0") != str(limit).removesuffix(".0"):
        message = f"Kubernetes demands a limit of {labels.TPU_RESOURCE} equal to its request."
        yield Flaw(
            (*at, "resources"), "chip-request", message, "Give both the same number, or only the limit."
        )


def _restarts(job: Manifest, group: PodGroup) -> Iterator[Flaw]:
    policy_path = (*group.path[:-1], "podFailurePolicy")
    policy = dig(job, *policy_path)
    allowed = ("Never",) if policy is not None else ("Never", "OnFailure")
    if (
        group.spec.get("restartPolicy") or ("OnFailure" if job["kind"] == "JobSet" else "Always")
    ) not in allowed:
        message = f"Kubernetes refuses this Job unless its restartPolicy is {' or '.join(allowed)}."
        yield Flaw(
            (*group.path, "spec", "restartPolicy"), "restart-policy", message, "Set restartPolicy: Never."
        )
    known = {None, *(container.get("name") for container in group.containers)}
    for index, rule in enumerate(dig(policy, "rules", default=())):
        if (name := dig(rule, "onExitCodes", "containerName")) not in known:
            path = (*policy_path, "rules", index, "onExitCodes", "containerName")
            yield Flaw(path, "unknown-reference", f"The pod has no container {name}.", "Correct the name.")
