"""Objects and text that no controller of today would write."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.hardening import behaviours as be
from tests.hardening.cases import CASES
from tests.hardening.world import assert_explained
from tpuctl.files import MAX_BYTES

# On such a cluster it would rightly wait for ever.
WAIT = "jobs wait train --for running"
PROMPT_CASES = [case for case in CASES if case != WAIT]
TERMINAL = {"stdout": "pty", "stderr": "pty", "env": {"TERM": "xterm", "COLUMNS": "400"}}


@pytest.mark.parametrize(
    "behaviour",
    [be.without_status, be.with_new_enums, be.with_odd_marks(1)],
    ids=("no status", "unknown enum values, holding escapes", "odd labels and annotations"),
)
def test_unfamiliar_objects(world, behaviour):
    outcomes = world.run_all(behaviour, among=PROMPT_CASES)
    assert_explained(outcomes)
    assert all(outcome.code in (0, 1, 2, 3) for outcome in outcomes.values())
    assert all(outcomes[f"{noun} list"].code == 0 for noun in ("jobs", "slices", "pools", "classes", "gpu"))
    waited = {WAIT: world.run(WAIT, behaviour, "--timeout=1s")}
    assert waited[WAIT].code in (0, 124)
    assert_explained(waited)


def test_an_unknown_slice_state_is_shown_as_it_is(world):
    (row,) = json.loads(world.run("slices list -o json", be.editing(_new_reason)).out)
    assert row["state"] == "NEW_IN_V9"


def _new_reason(key, value):
    return "NEW_IN_V9" if key == "reason" else value


@pytest.mark.parametrize(
    ("behaviour", "showing"),
    [
        (be.with_hostile_messages, ("jobs describe train", "jobs logs train", "slices describe {slice}")),
        (be.with_hostile_names, ("jobs list", "slices list", "classes list")),
    ],
    ids=("messages", "names"),
)
def test_text_from_the_cluster_stays_text(world, behaviour, showing):
    outcomes = world.run_all(behaviour, among=(*showing, "doctor", "gpu list"), **TERMINAL)
    assert_explained(outcomes)
    assert "\x1b[1m" in outcomes[showing[0]].out, "the terminal was not taken for one"
    for case in showing:
        assert be.MARKUP in outcomes[case].out and "\\x1b]0;title" in outcomes[case].out
        assert be.MARKUP in world.run(case, behaviour).out


@pytest.mark.parametrize(("form", "load"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_structured_output_escapes_controls_and_loses_nothing(world, form, load):
    showing = ("jobs describe train", "slices list", "slices describe {slice}")
    outcomes = world.run_all(be.with_hostile_messages, "-o", form, among=showing, **TERMINAL)
    assert_explained(outcomes)
    for outcome in outcomes.values():
        assert json.dumps(be.HOSTILE) in json.dumps(load(outcome.out))


def test_an_exported_script_runs_nothing_that_a_name_holds(world, tmp_path):
    """The script runs for real, with kubectl and gcloud replaced by programs that log their arguments."""
    env = world.environment(world.front.expect(be.without_crds).token)
    config = json.loads(Path(env["KUBECONFIG"]).read_text())
    config["current-context"] = config["contexts"][0]["name"] = be.HOSTILE
    Path(env["KUBECONFIG"]).write_text(json.dumps(config))
    folder = tmp_path / "$(touch owned) `touch owned`"
    exported = world.forks.run(
        ["setup", "--export", str(folder), "--researcher=user:$(touch${IFS}owned)"], env
    )
    assert exported.code == 0, exported.said

    for name in ("kubectl", "gcloud"):
        (tmp_path / name).write_text('#!/bin/sh\nprintf "%s\\0" "$@" >>arguments\n')
        (tmp_path / name).chmod(0o700)
    path = f"{tmp_path}:{Path(shutil.which('touch')).parent}"
    world.sandbox.program(
        shutil.which("bash"), folder / "setup.sh", env={"PATH": path}, cwd=tmp_path, check=True
    )
    assert f"--context={be.HOSTILE}" in (tmp_path / "arguments").read_bytes().decode().split("\0")
    assert not list(tmp_path.rglob("owned"))


def test_arguments_stay_text(world):
    env = world.environment(world.front.expect(be.healthy).token) | TERMINAL["env"]
    text = be.HOSTILE
    lines = (
        [text],
        [f"--{text}"],
        ["jobs", "list", text],
        ["jobs", "describe", text],
        ["slices", "describe", text],
        ["classes", "describe", text],
        ["lint", text],
        ["capacity", "--block", text],
        ["jobs", "list", "--context", text],
    )
    outcomes = {str(line): world.forks.run(line, env, stdout="pty", stderr="pty") for line in lines}
    assert_explained(outcomes)
    assert {outcome.code for outcome in outcomes.values()} <= {2, 3}


def test_bytes_that_are_not_utf8_are_refused_unquoted(world):
    submit = "submit new --topology 2x2x1 --dry-run"
    outcomes = [
        world.run("jobs describe caf\udce9"),
        world.run(f"{submit} --env KEY=hunter\udce9"),
        world.run(f"{submit} --env KEY", env={"KEY": "hunter\udce9"}),
        world.run(submit, env={"TPUCTL_QUEUE": "hunter\udce9"}),
    ]
    for outcome in outcomes:
        assert outcome.code == 2 and "not UTF-8" in outcome.err and "hunter" not in outcome.said


def test_an_ascii_locale_changes_no_result(world):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = ("submit", "new", "--topology", "2×2×1", "--dry-run", "--env", "WORD=café")
    assert "value: café" in world.sandbox.run(*words, env=env, check=True).out
    assert "caf\\xe9" in world.sandbox.run("lint", "café.yaml", env=env).err


def _filled(start, unit, end=""):
    return start + unit * ((MAX_BYTES - len(start + end)) // len(unit)) + end


BOMB = "\na0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))
PAST_A_LIMIT = {
    "limit of 4,096 KiB": lambda: "#" * (MAX_BYTES + 1),
    "limit of 200,000 keys and values": lambda: _filled("a: [", "1,", "]"),
    "limit of 100 levels": lambda: _filled("a: ", "["),
    "aliases expand past the limit": lambda: _filled("a: ", "word ", BOMB),
    "limit of 100 %TAG directives": lambda: "".join(f"%TAG !a{n}! b\n" for n in range(200_000)) + "---\na: 1",
}


@pytest.mark.parametrize("words", PAST_A_LIMIT)
def test_every_reader_of_files_refuses_one_past_a_limit(world, tmp_path, words):
    path = tmp_path / "large.yaml"
    path.write_text(PAST_A_LIMIT[words]())
    lines = [f"lint {path}"]
    if "levels" in words:
        lines += [f"{start} {path}" for start in ("submit -f", "classes create -f", "classes explain -f")]
        lines += [f"jobs list --kubeconfig {path}"]
    for outcome in (*map(world.run, lines), world.run("jobs list", env={"TPUCTL_CONFIG": str(path)})):
        assert outcome.code == 2 and words in outcome.err and not outcome.requests
