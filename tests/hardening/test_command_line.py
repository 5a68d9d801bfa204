"""Completion, the place of options, and the files generated from the command line."""

import itertools
import json
import shlex

import pytest

from scripts.generate import ROOT, every_command, examples, generated_files
from tests.hardening import behaviours as be

COMMANDS = every_command()


def test_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python -m scripts.generate"


def _invocations(line):
    """The arguments of each tpuctl in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for is_operator, run in itertools.groupby(words, lambda word: set(word) <= set("|<>;()$")):
        if not is_operator and (command := list(run))[0] == "tpuctl":
            yield command[1:]
    for word in words:
        if "tpuctl " in word:
            yield from _invocations(word)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_that_parses(name):
    shown = set()
    for words in (words for line in examples(COMMANDS[name]) for words in _invocations(line)):
        called = words[0] if words[0] in COMMANDS else " ".join(words[:2])
        COMMANDS[called].make_context(called, words[len(called.split()) :])
        shown.add(called)
    assert name in shown


def test_common_options_work_before_the_command(world):
    def names(line):
        return [row["name"] for row in json.loads(world.run(line).out)]

    assert names("-o json jobs list") == names("jobs -ojson list") == ["train", "waiting"]
    assert names("-n other --output=json jobs list") == names("-vn other jobs -o json list") == []
    assert names("-n other -o json jobs list -n default") == names("-Ao json -n other jobs list") != []
    manifest = json.loads(world.run("-n team -o json submit --topology 2x2x1 --dry-run -- python -v").out)
    assert manifest["metadata"]["namespace"] == "team"

    misplaced = world.run("--topology 2x2x1 capacity")
    assert misplaced.code == 2 and "goes after the command" in misplaced.err
    assert world.run("-n").code == 2


def offered(world, line, behaviour=be.healthy, **env):
    env |= {"_TPUCTL_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    # A loaded machine must not be taken for a slow cluster.
    outcome = world.run("", behaviour, env=env, hurry=None if behaviour is be.hanging else 0.02)
    assert (outcome.code, outcome.err) == (0, "")
    return outcome.out.split()


def test_every_job_slice_and_topology_parameter_completes(world):
    for name, command in COMMANDS.items():
        if any("--topology" in parameter.opts for parameter in command.params):
            assert offered(world, f"tpuctl {name} --topology 4x8x8") == ["4x8x8"], name
        takes_name = any(parameter.param_type_name == "argument" for parameter in command.params)
        if takes_name and name.startswith("jobs "):
            assert offered(world, f"tpuctl {name} ") == ["train", "waiting"], name
        elif takes_name and name.startswith("slices "):
            assert (world.slice in offered(world, f"tpuctl {name} ")) == (name != "slices create"), name
    assert (
        offered(world, "tpuctl slices trace t") == offered(world, "tpuctl slices list --job t") == ["train"]
    )
    assert offered(world, "tpuctl jobs why -n other ") == offered(world, "tpuctl -n other jobs why ") == []


def test_completion_is_silent_when_the_cluster_is_no_help(world):
    for behaviour in (be.hanging, be.refusing(403), be.html(200), be.with_hostile_names):
        assert offered(world, "tpuctl jobs why ", behaviour) == []
    assert offered(world, "tpuctl jobs why ", KUBECONFIG="/nowhere") == []


def test_the_bash_script_completes_in_bash(tpuctl):
    script = 'source "$1"; COMP_WORDS=(tpuctl jobs de); COMP_CWORD=2; _tpuctl_completion tpuctl'
    script += '; echo "${COMPREPLY[@]}"'
    assert (
        tpuctl.program("bash", "-c", script, "-", ROOT / "completions/tpuctl.bash").out == "describe delete\n"
    )
