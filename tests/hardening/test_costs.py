"""What makes a command slow: heavy imports, and requests that multiply with the jobs."""

import json

from tests.hardening import behaviours as be
from tests.hardening.forks import HEAVY, forks
from tpuctl.cli.root import COMMANDS

# Besides urllib3, which any command that makes a request may import.
ALLOWED = {
    "credentials": {"ruamel"},
    "metrics": {"prometheus_client", "websocket"},
    "gpu verify {pod}": {"websocket"},
    "gpu why {pod}": {"websocket"},
}


def heavy(outcome):
    # A namespace package such as `google` can be there from start-up; only its contents cost anything.
    return {name.partition(".")[0] for name in outcome.modules if "." in name} & HEAVY


def test_a_command_imports_only_the_heavy_modules_it_needs(world):
    found = {case: heavy(outcome) - {"urllib3"} for case, outcome in world.baseline.items()}
    assert {case: names for case, names in found.items() if names} == ALLOWED


def test_help_completion_and_offline_commands_import_none(world):
    offline = [case for case in world.baseline if not world.services(case)]
    tab = {"_TPUCTL_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": "tpuctl submit --"}
    with forks(world.sandbox.env, ["typer", "msgspec", "yaml"]) as bare:
        outcomes = world.run_all(
            among=["--help", *(f"{name} --help" for name in COMMANDS), *offline], via=bare
        )
        outcomes["completion"] = world.run("", env=tab, via=bare)
    assert {case: (o.code, heavy(o)) for case, o in outcomes.items() if o.code or heavy(o)} == {}


def test_requests_do_not_grow_with_the_number_of_jobs(world):
    def counts(outcomes):
        # Whether a watch starts before the command ends is a race.
        return {
            case: sum("watch=" not in path for _, _, path in outcome.requests)
            for case, outcome in outcomes.items()
        }

    many = world.run_all(be.with_more_jobs(20), "-o", "json")
    assert len(json.loads(many["jobs list"].out)) == 42
    assert len(json.loads(many["slices list"].out)) == 21
    assert counts(many) == counts(world.baseline)
