"""Every command against every way a cluster or Google can fail."""

import os
import signal
import subprocess

import pytest

from scripts.generate import every_command
from tests.hardening import behaviours as be
from tests.hardening.cases import CASES, SELF_CONTAINED
from tests.hardening.front import GOOGLE, KUBE
from tests.hardening.world import ALL, assert_explained, codes

BOTH = (KUBE, GOOGLE)
# These have something to show from the other service alone, and say what is unknown.
CAN_DO_WITHOUT = {
    KUBE: ("reservations", "pools list", "pools create", "metrics"),
    GOOGLE: ("doctor", "metrics", "classes default"),
}


def expected(outcomes, code, answering=()):
    return {case: 0 if case.startswith(answering) else code for case in outcomes}


def test_every_command_has_a_case():
    commands = every_command().keys()
    assert {name for name in commands if not any(f"{case} ".startswith(f"{name} ") for case in CASES)} == set(
        SELF_CONTAINED
    )


def test_every_case_works_on_a_healthy_cluster(world):
    refused = {"pools delete --all --dry-run": 1}  # a job is running there
    assert codes(world.baseline) == expected(world.baseline, 0) | refused
    for outcome in world.baseline.values():
        assert bool(outcome.requests) == (" -> " in outcome.err), "-v shows requests, and never the token"


def test_no_kubeconfig_and_no_credentials(world):
    outcomes = world.run_all(env={"KUBECONFIG": "/nowhere", "CLOUDSDK_AUTH_ACCESS_TOKEN": ""})
    for case, outcome in outcomes.items():
        if not world.services(case):
            assert outcome.code == 0, case
        elif outcome.code == 2:
            assert GOOGLE in world.services(case) and "Pass --project" in outcome.err, case
        else:
            assert outcome.code == 4 and "tpuctl credentials" in outcome.said, case

    unsigned = world.run_all(using=[GOOGLE], env={"CLOUDSDK_AUTH_ACCESS_TOKEN": ""})
    assert codes(unsigned) == expected(unsigned, 4, CAN_DO_WITHOUT[GOOGLE])
    assert_explained(unsigned, "gcloud auth login")


@pytest.mark.parametrize("service", BOTH)
@pytest.mark.parametrize(
    ("behaviour", "code", "words"),
    [
        (be.refusing(401), 4, "did not accept your credentials"),
        (be.refusing(403, be.HOSTILE), 4, "Not allowed"),
        (be.html(200), 5, "sign-in page"),
    ],
    ids=("expired token", "forbidden", "html"),
)
def test_a_refusal(world, service, behaviour, code, words):
    outcomes = world.run_all(be.only(service, behaviour), "-v", using=[service])
    answering = CAN_DO_WITHOUT[service]
    if service == KUBE and words == "Not allowed":
        answering += ("doctor", "classes explain", "gpu doctor")
    elif service == KUBE and code == 4:
        answering = tuple(
            {*answering} - {"reservations"} | {"reservations blocks", "reservations sub-blocks"}
        )
    assert codes(outcomes) == expected(outcomes, code, answering)
    assert_explained(outcomes, words)


def test_an_error_page_in_place_of_an_answer(world):
    for case in ("jobs list", "pools list"):
        for status in (302, 403, 404):
            outcome = world.run(case, be.html(status))
            assert outcome.code == 5 and "<html" not in outcome.said, (case, status)


def test_missing_crds(world):
    outcomes = world.run_all(be.without_crds, using=[KUBE])
    assert_explained(outcomes)
    needing = ("jobs ", "slices ", "classes ", "gpu list")
    absent = {case: outcome for case, outcome in outcomes.items() if case.startswith(needing)}
    del absent["slices create mine --topology 2x2x1 --dry-run"]
    del absent["classes guard --admin group:platform@example.com --yes"]
    assert codes(absent) == expected(absent, 3)
    assert all(len(outcome.err.splitlines()) > 1 for outcome in absent.values()), "it says what to do"
    assert {outcome.code for outcome in outcomes.values()} == {0, 1, 3}
    assert outcomes["doctor"].code == outcomes["submit new --topology 2x2x2"].code == 1


@pytest.mark.parametrize(
    ("behaviour", "options", "code", "words"),
    [
        (be.hanging, ["--timeout=10s"], 124, "Timed out"),
        (be.trickling, [], 5, "Cannot reach"),
    ],
    ids=("hangs under --timeout", "trickles"),
)
def test_a_server_that_never_finishes(world, behaviour, options, code, words):
    outcomes = world.run_all(behaviour, *options, using=BOTH, at_once=ALL, hurry=40)
    assert codes(outcomes) == expected(outcomes, code)
    assert_explained(outcomes, words)


@pytest.mark.parametrize("case", ["jobs list", "jobs logs train", "pools list", "doctor"])
def test_hanging_and_trickling_end_alike(world, case):
    assert world.run(case, be.hanging, hurry=100).code == 5
    assert world.run(case, be.trickling, "--timeout=10s", hurry=40).code == 124


def test_a_cluster_that_hangs_while_google_answers(world):
    both = [case for case in CASES if world.services(case) == {*BOTH} and case != "metrics"]
    outcomes = world.run_all(be.only(KUBE, be.hanging), "--timeout=1s", among=both, at_once=ALL)
    assert codes(outcomes) == expected(outcomes, 124)
    assert_explained(outcomes, "Timed out")


def test_a_log_that_trickles_is_held_to_the_timeout(world):
    def behaviour(call):
        return (be.trickling if call.request.path.endswith("/log") else be.healthy)(call)

    outcome = world.run("jobs logs train --timeout=2s", behaviour)
    assert outcome.code == 124 and "Timed out" in outcome.err


def test_a_credential_plugin_that_hangs_is_held_to_the_timeout(tpuctl, tmp_path):
    (tmp_path / "config").write_text(
        "current-context: c\n"
        "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n"
        "users: [{name: c, user: {exec: {command: sleep, args: ['600']}}}]\n"
        "contexts: [{name: c, context: {cluster: c, user: c}}]\n"
    )
    result = tpuctl("jobs", "list", "--timeout=1s", "--kubeconfig", tmp_path / "config")
    assert result.code == 124 and "plugin sleep gave no answer" in result.err


def test_a_gcloud_that_hangs_is_held_to_the_timeout(world, tmp_path):
    (tmp_path / "legacy_credentials").mkdir()
    (tmp_path / "gcloud").write_text("#!/bin/sh\nwhile kill -0 $PPID; do /bin/sleep 0.2; done")
    (tmp_path / "gcloud").chmod(0o700)
    env = {"CLOUDSDK_AUTH_ACCESS_TOKEN": "", "CLOUDSDK_CONFIG": str(tmp_path), "PATH": str(tmp_path)}
    outcome = world.run("reservations list --timeout=1s", env=env, hurry=10)
    assert outcome.code == 124 and "Google credentials" in outcome.err


@pytest.mark.parametrize("service", BOTH)
def test_ctrl_c(world, service):
    outcomes = world.run_all(be.only(service, be.hanging), using=[service], interrupt=True)
    assert codes(outcomes) == expected(outcomes, 130)
    assert_explained(outcomes, "Interrupted")


@pytest.mark.parametrize("module", ["typer", "yaml", "urllib3"])
def test_ctrl_c_during_an_import(world, tmp_path, module):
    (tmp_path / f"{module}.py").write_text("import time\nprint('importing', flush=True)\ntime.sleep(200)")
    process = world.sandbox.popen("jobs", "list", env={"PYTHONPATH": tmp_path}, preexec_fn=_heed_ctrl_c)
    assert process.stdout.readline() == "importing\n"
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored


def test_a_closed_pipe(world):
    outcomes = world.run_all(be.healthy, "-v", "-o", "json", stdout="closed", stderr="closed")
    assert codes(outcomes) == expected(outcomes, 141)
    assert world.run("jobs list --help", stdout="closed").code == 141


def test_a_closed_stderr_loses_only_the_messages(world):
    for case in ("submit new --topology 2x2x2", "jobs delete train --yes", "pools delete --all --dry-run"):
        outcome, usual = world.run(case, be.healthy, "-v", stderr="closed"), world.baseline[case]
        assert (outcome.code, outcome.out) == (usual.code, usual.out)
    assert world.run("jobs nonsense", stderr="closed").code == 2


def test_broken_streams_in_a_real_process(tpuctl):
    line = "submit new --topology 2x2x1 --image trainer --dry-run"
    reader, writer = os.pipe()
    os.close(reader)
    piped = tpuctl.popen(*line.split(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (piped.communicate()[1], piped.returncode) == ("", 141)

    full = tpuctl.program("sh", "-c", f"tpuctl {line} >/dev/full")
    assert (full.code, full.err) == (1, "error: Cannot write the result: No space left on device.\n")
    assert tpuctl.program("sh", "-c", f"tpuctl {line} <&- >&- 2>&-").code == 0
    assert "holds no manifest" in tpuctl.program("sh", "-c", "tpuctl lint - <&-").err
