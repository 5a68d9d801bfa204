"""What tpuctl says of a busy or damaged fleet, held against what the controllers then do."""

import pytest

from tests.harness.background import eventually
from tests.harness.given_cluster import end_all_work
from tpuctl.cluster.jobs import find_job
from tpuctl.jobs.diagnosis.facts import Facts
from tpuctl.jobs.diagnosis.why import diagnose
from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.tpu import labels

SANDBOX_OPTIONS = {"blocks": 2, "sub_blocks": 2}
CHIP_QUOTA = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"


@pytest.fixture(scope="module")
def installed(sandbox):
    sandbox.run("setup", "--yes", "--priority-classes", check=True)
    return sandbox


@pytest.fixture
def fleet(installed):
    yield installed
    end_all_work(installed.kube)
    installed.fault("repair")
    set_queue(installed, {CHIP_QUOTA: "999999", "/spec/stopPolicy": "None"})


def set_queue(fleet, values):
    patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
    fleet.kube.patch(resources.CLUSTER_QUEUE, "cq", None, patch, style="json")


def submit(fleet, name, topology, *options):
    endless = ("--env", "TPUCTL_SANDBOX_SECONDS=inf")
    return fleet.run("submit", name, "--topology", topology, *endless, *options, check=True)


def job(fleet, name):
    return find_job(fleet.kube, name, "default")


def reaches(fleet, name, state, cause="none", words=""):
    """Waits until `jobs why` would give this answer."""
    seen = []

    def matches():
        found = diagnose(Facts(fleet.kube, job(fleet, name)))
        seen.append(found)
        return (found.state, found.cause) == (state, cause) and words in f"{found.summary} {found.fix}"

    try:
        eventually(matches)
    except TimeoutError:
        pytest.fail(f"{name} is not {state} ({cause}, {words!r}): {seen[-1]}")


def kueue_places(fleet, name):
    judged = eventually(lambda: [w for w in job(fleet, name).workloads if w.reserved or w.pending_text])
    return judged[0].reserved


def test_capacity_foretells_what_kueue_places(fleet):
    fleet.fault("hold-slices")  # jobs then hold their nodes without making pods
    first, second = (pool["name"] for pool in fleet.run("pools", "list", "-o", "json").json[:2])
    fleet.fault("fail-host", pool=first)
    fleet.fault("degrade-cube", pool=second)
    questions = [
        (False, "4x4x4", "--replicas", "3"),
        (False, "4x4x4", "--replicas", "3", "--across-blocks", "--healthy-only"),
        (True, "4x4x4", "--replicas", "3", "--across-blocks"),
        (False, "2x2x2", "--replicas", "8"),
        (True, "2x2x2", "--replicas", "7"),
        (True, "2x2x1"),
        (False, "2x2x1"),
    ]
    for index, (expected, topology, *options) in enumerate(questions):
        foretold = fleet.run("capacity", "--topology", topology, *options, "-o", "json").json["fits"]
        submit(fleet, f"q{index}", topology, *options, "--skip-checks")
        assert (foretold, kueue_places(fleet, f"q{index}")) == (expected, expected), (topology, options)
    reaches(fleet, "q0", "queued", "never-fits", "--across-blocks")
    reaches(fleet, "q2", "forming", "forming")
    reaches(fleet, "q6", "queued", "no-capacity")


def test_a_stopped_queue_quota_preemption_and_suspension(fleet):
    set_queue(fleet, {CHIP_QUOTA: "8", "/spec/stopPolicy": "Hold"})
    submit(fleet, "meek", "2x2x2", "--priority", "low")
    reaches(fleet, "meek", "queued", "queue-inactive", "stopped")
    set_queue(fleet, {"/spec/stopPolicy": "None"})
    reaches(fleet, "meek", "running")

    submit(fleet, "urgent", "2x2x2", "--priority", "high")
    reaches(fleet, "urgent", "running")
    reaches(fleet, "meek", "queued", "quota", "preempted by urgent")

    fleet.run("jobs", "suspend", "urgent", check=True)
    reaches(fleet, "meek", "running")
    reaches(fleet, "urgent", "suspended", "suspended")
    fleet.run("jobs", "resume", "urgent", check=True)
    reaches(fleet, "urgent", "running")


def test_a_job_outlives_a_host_without_spending_a_restart(fleet):
    submit(fleet, "train", "2x2x2", "--max-restarts", "0")
    reaches(fleet, "train", "running")
    dead = job(fleet, "train").workloads[0].nodes[0]
    fleet.fault("fail-host", node=dead)
    eventually(lambda: job(fleet, "train").workloads[0].status.scheduling_stats.evictions)
    reaches(fleet, "train", "running")
    assert dead not in job(fleet, "train").workloads[0].nodes
    story = fleet.run("slices", "trace", "train", "--no-follow", "-o", "json", check=True).json
    assert any(entry["event"].startswith("Evicted") for entry in story)
    assert "[sandbox]" in fleet.run("jobs", "logs", "train", "--worker", "1", check=True).out


def test_a_slice_that_cannot_form_and_a_check_that_gives_up(fleet):
    fleet.fault("fail-slice-creation", message="no such group")
    submit(fleet, "train", "2x2x1")
    reaches(fleet, "train", "forming", "slice-failed", "no such group")
    fleet.fault("repair")
    reaches(fleet, "train", "running")
    if fleet.backend == "controllers":
        return  # the real slice controller overwrites a staged verdict before Kueue reads it
    fleet.fault("reject-check", job="train")
    eventually(lambda: not job(fleet, "train").workloads[0].spec.active)
    reaches(fleet, "train", "failed", "slice-failed", "will not retry")
    fleet.run("jobs", "resume", "train", check=True)
    reaches(fleet, "train", "running")


def test_submit_steers_clear_of_a_slice_that_kueue_cannot_see(fleet):
    for name in ("mine", "yours"):
        fleet.run("slices", "create", name, "--topology", "4x4x8", "--yes", check=True)
    eventually(lambda: len(fleet.kube.list(resources.NODE, into=Object, labels=labels.ACTIVE_SLICE)) == 64)
    submit(fleet, "careful", "2x2x1")
    assert not kueue_places(fleet, "careful")
    reaches(fleet, "careful", "queued", "no-capacity", "hand-made")
    rash = submit(fleet, "rash", "2x2x1", "--queue", "lq", "-n", "default", "--dry-run", "-o", "json").json
    fleet.kube.create(rash)
    reaches(fleet, "rash", "forming", "slice-failed", "overlaps the hand-made Slice")
    fleet.run("jobs", "delete", "rash", "--yes", check=True)
    fleet.run("slices", "delete", "mine", "--yes", check=True)
    reaches(fleet, "careful", "running")


def test_cleanup_leaves_nothing_behind_a_running_job(installed):
    submit(installed, "train", "2x2x2")
    reaches(installed, "train", "running")
    installed.run("cleanup", "--all", "--yes", check=True)
    assert installed.kube.list(resources.SLICE, into=Object) == []
    assert installed.kube.list(resources.NODE, into=Object, labels=labels.ACCELERATOR) == []
    for resource in (resources.CRD, resources.MUTATING_WEBHOOKS, resources.NAMESPACE, resources.CLUSTER_ROLE):
        assert installed.kube.list(resource, into=Object, labels=labels.MANAGED) == []
