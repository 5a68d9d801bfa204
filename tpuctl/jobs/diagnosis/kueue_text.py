"""Kueue's own message, read for a cause. This serves where the objects behind it may not be read."""

import re

from tpuctl.cluster.jobs import Job
from tpuctl.jobs.diagnosis.admission import level_missing, namespace_refused, uncovered
from tpuctl.jobs.diagnosis.reasons import Reason, sentence
from tpuctl.tpu import labels


def interpret(text: str, job: Job) -> Reason | None:
    text = re.sub(r"^couldn't assign flavors to pod set \S+: ", "", text)
    said, queue = sentence(f"Kueue says: {text}"), f"behind {job.queue}"
    if re.search(r"Queue \S+ doesn't exist", text):
        return Reason("queue-missing", said, "Submit to a queue that exists.")
    if re.search(r"Queue \S+ is (inactive|stopped)", text):
        return Reason("queue-inactive", said, "Ask the queue's administrator; the job keeps its place.")
    if "namespace doesn't match" in text:
        return namespace_refused(queue, job.namespace)
    if found := re.search(r"resource (\S+) unavailable in ClusterQueue", text):
        return uncovered(found[1], queue)
    if "does not contain the requested level" in text:
        return level_missing(f"{job.topology or 'The job'} needs a level of its own", queue)
    if "insufficient quota" in text:
        return Reason("quota", said, "Waiting cannot help: ask for less, or have the quota raised.")
    if "insufficient unused quota" in text:
        return Reason("quota", said, "Wait for other jobs of the queue to end, or have the quota raised.")
    if "no topology domains" in text:
        return Reason("never-fits", said, "No Ready node carries the queue's labels: run `tpuctl doctor`.")
    if (
        found := re.search(r'resource "(cpu|memory|ephemeral-storage)"', text)
    ) and f'resource "{labels.TPU_RESOURCE}"' not in text:
        summary = f"The nodes that would suit have less {found[1]} to spare than a pod requests. {said}"
        return Reason("unknown", summary, f"Submit again with less {found[1]}, unless other pods hold it.")
    if "untolerated taint" in text and "to fit" not in text:  # the flavor's own, which no node need have
        return Reason("taint", said, "Add that toleration to the pod template and submit again.", True)
    return _no_room(text)


def _no_room(text: str) -> Reason | None:
    """Kueue's "slice" is one partition, and it counts the nodes that it passed over."""
    found = re.search(r"to fit (?:only (\d+) out|any) of (\d+) (slice|pod)", text)
    if not found:
        return None
    total = re.search(r"Total nodes: (\d+)", text)
    taint = re.search(r'taint "([^"]+)": (\d+)', text)
    if total and taint and taint[2] == total[1]:
        summary = f"Every TPU node has the taint {taint[1]}, which the job does not tolerate."
        return Reason("taint", summary, "Add that toleration to the pod template and submit again.")
    unit = "cubes or partitions" if found[3] == "slice" else "pods"
    room = f"Kueue finds room in one block for {found[1] or 'none'} of the job's {found[2]} {unit}"
    if f'resource "{labels.TPU_RESOURCE}"' in text:
        summary = f"{room} while other jobs hold nodes; whether it fits once they end is unknown."
        return Reason("no-capacity", summary, "Wait for other jobs to end, or choose a smaller topology.")
    fix = "Ask for less, or for several slices submit with --across-blocks."
    return Reason("never-fits", f"{room}, and names no node as busy.", fix)
