"""Kubernetes' rules for names, and how long a job's name may be."""

import re

from tpuctl.errors import UsageError
from tpuctl.manifests import Manifest, dig
from tpuctl.tpu.workloads import pod_groups

LABEL_LIMIT = 63
LABEL_RULE = "Use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end."
JOB_NAME_RULE = "Use lower-case letters, digits and hyphens; start with a letter and do not end in a hyphen."

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL_VALUE = r"[A-Za-z0-9](?:[-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_POD_SUFFIX = len("-abcde")
_REVISION_SUFFIX = len("-0123456789")
_RAY_LIMITS = {"RayJob": 47, "RayCluster": 53}


def is_dns_label(text: str) -> bool:
    return len(text) <= LABEL_LIMIT and bool(re.fullmatch(_DNS_LABEL, text))


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and all(re.fullmatch(_DNS_LABEL, part) for part in text.split("."))


def is_job_name(text: str) -> bool:
    """Apart from its length. The name also becomes a Service's, hence the first letter."""
    return bool(re.fullmatch(f"(?=[a-z]){_DNS_LABEL}", text))


def is_label_value(text: str) -> bool:
    return not text or bool(re.fullmatch(_LABEL_VALUE, text))


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_object_name(prefix))


def is_image(text: str) -> bool:
    host, path = r"(?:[-.A-Za-z0-9]+(?::[0-9]+)?/)?", r"[a-z0-9][-_./a-z0-9]*(?<=[a-z0-9])"
    pattern = rf"{host}{path}(?::\w[-.\w]{{0,127}})?(?:@\w+:[0-9a-f]{{32,}})?"
    return len(text) <= 512 and "//" not in text and bool(re.fullmatch(pattern, text, re.ASCII))


def require_object_name(text: str, what: str) -> str:
    if not is_object_name(text):
        fix = "Use lower-case letters, digits, hyphens and dots."
        raise UsageError(f"{text!r} is not the name of a {what}.", fix=fix)
    return text


def require_label_name(text: str, what: str) -> str:
    """The name of an object that a job refers to in a label."""
    if len(text) > LABEL_LIMIT:
        raise UsageError(f"{text!r} is too long for the name of a {what}.", fix=LABEL_RULE)
    return require_object_name(text, what)


def name_budget(job: Manifest) -> tuple[int, str]:
    """The most characters that the job's name may have, and the derived name that sets the limit."""
    groups = pod_groups(job)
    match job["kind"]:
        case "JobSet":
            tails = (
                f"-{group.name}-{max(group.replicas - 1, 0)}-{max(group.pods - 1, 0)}" for group in groups
            )
            tail = max(tails, key=len, default="")
            budgets = [(LABEL_LIMIT - len(tail) - _POD_SUFFIX, f"the pod name NAME{tail}-xxxxx")]
            if coordinator := dig(job, "spec", "coordinator"):
                budgets.append(_coordinator_budget(coordinator, dig(job, "spec", "network", "subdomain")))
            return min(budgets)
        case "LeaderWorkerSet":
            tail = f"-{max(groups[0].replicas - 1, 0)}" if sum(group.pods for group in groups) > 1 else ""
            return LABEL_LIMIT - len(tail) - _REVISION_SUFFIX, f"the revision label NAME{tail}-HASH"
        case "Job" if dig(job, "spec", "completionMode") == "Indexed":
            tail = f"-{max(dig(job, 'spec', 'completions', default=1) - 1, 0)}"
            return LABEL_LIMIT - len(tail), f"the host name NAME{tail}"
        case "Job":
            return LABEL_LIMIT, "the pods' job-name label"
    return _RAY_LIMITS[job["kind"]], "each name that KubeRay derives from it"


def _coordinator_budget(coordinator: Manifest, subdomain: str | None) -> tuple[int, str]:
    indexes = f"{coordinator.get('jobIndex', 0)}-{coordinator.get('podIndex', 0)}"
    middle = f"-{coordinator.get('replicatedJob', '')}-{indexes}."
    room = LABEL_LIMIT - len(middle)
    budget = room - len(subdomain) if subdomain else room // 2
    return budget, f"the coordinator label NAME{middle}{subdomain or 'NAME'}"


def length_problem(job: Manifest) -> tuple[str, str] | None:
    """The message and the fix, if the job's name is over its budget."""
    length, (budget, derived) = len(job["metadata"]["name"]), name_budget(job)
    if length <= budget:
        return None
    message = f"The name has {length} characters and may have {budget}: {derived} must fit in {LABEL_LIMIT}."
    return message, f"Shorten the name by {length - budget}."
