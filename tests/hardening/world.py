"""One sandbox with a little of everything, and a way to run every case against it at once."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from tests.cloud.tap import google_url
from tests.hardening import behaviours, cases
from tests.hardening.forks import every_module, forks
from tests.hardening.front import GOOGLE, KUBE, Front
from tests.harness import background
from tpuctl.kube import resources
from tpuctl.kube.records import Object
from tpuctl.sandbox import environment

_POD = """
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {nodeSelector: {cloud.google.com/compute-class: batch}, containers: [{name: web, image: web}]}
"""
# Handshakes would be half of the matrix's cost. These need the address that GKE reports.
_OVER_TLS = (
    "setup",
    "doctor",
    "cleanup",
    "reservations",
    "pools",
    "metrics",
    "classes default",
    "classes create",
)
_FOREVER = "--env TPUCTL_SANDBOX_SECONDS=inf"
ALL = len(cases.CASES)


def codes(outcomes):
    return {case: outcome.code for case, outcome in outcomes.items()}


def assert_explained(outcomes, words=""):
    """No crash, nothing that drives a terminal, and `words` in what each failure says."""
    for case, outcome in outcomes.items():
        said = outcome.said
        assert "Unexpected" not in said and ("Traceback" not in said or " -> " in said), f"{case}\n{said}"
        assert not any(driver in said for driver in behaviours.DRIVERS), f"{case}\n{said!r}"
        assert outcome.code == 0 or (said and words in said), f"{case}\n{said}"


class World:
    def __init__(self, sandbox, front, forked, directory):
        self.sandbox, self.front, self.forks, self._directory = sandbox, front, forked, directory
        self._do("setup --yes")
        self._do(f"submit train --topology 2x2x2 {_FOREVER}")
        self._do("classes create batch --rule family=n4 --yes")
        self._do("gpu setup --yes")
        self._do("gpu submit infer --core 50 --memory 4Gi --image infer --env TPUCTL_SANDBOX_SECONDS=inf")
        self._do("jobs wait train --for running")
        self._do(f"submit waiting --topology 4x4x4 {_FOREVER}")
        background.eventually(lambda: "no-capacity" in self._do("jobs why waiting -o json"))
        self._files = {"job.yaml": self._do("submit new --topology 2x2x2 --dry-run"), "pod.yaml": _POD}
        self.slice = sandbox.kube.list(resources.SLICE, into=dict)[0]["metadata"]["name"]
        self.pod = background.eventually(self._gpu_pod)

    def _gpu_pod(self):
        running = self.sandbox.kube.list(resources.POD, "default", into=Object, fields="status.phase=Running")
        return next((pod.name for pod in running if pod.name.startswith("infer")), None)

    def _do(self, line):
        outcome = self.forks.run(line.split(), self.sandbox.env)
        assert outcome.code == 0, outcome.said
        return outcome.out

    def environment(self, token, tls=True):
        """A home of its own, from which every API is reached through the front."""
        home, front = Path(tempfile.mkdtemp(dir=self._directory)), self.front
        for name, text in self._files.items():
            (home / name).write_text(text)
        kubeconfig = environment.write_kubeconfig(
            home / "config", front.urls[KUBE] if tls else front.plain_url, front.authority.ca_pem, token
        )
        google = google_url(self.sandbox)
        env = {
            name: value.replace(google, front.urls[GOOGLE]) if "OVERRIDES" in name else value
            for name, value in self.sandbox.env.items()
        }
        return env | {"HOME": str(home), "KUBECONFIG": str(kubeconfig), "CLOUDSDK_AUTH_ACCESS_TOKEN": token}

    def run(self, case, behaviour=behaviours.healthy, *extra, env=(), interrupt=False, via=None, **streams):
        visit = self.front.expect(behaviour)
        outcome = (via or self.forks).run(
            [*cases.words(case, slice=self.slice, pod=self.pod), *extra],
            self.environment(visit.token, tls=case.startswith(_OVER_TLS)) | dict(env),
            interrupt_on=visit.stalled if interrupt else None,
            **streams,
        )
        outcome.requests = visit.requests
        assert visit.token not in outcome.said, f"{case} shows the token:\n{outcome.said}"
        return outcome

    def run_all(
        self, behaviour=behaviours.healthy, *extra, using=None, among=cases.CASES, at_once=4, **options
    ):
        """Outcomes by case. `using` keeps the cases that call one of those services."""
        chosen = [case for case in among if not using or self.services(case) & set(using)]
        with ThreadPoolExecutor(at_once) as pool:
            outcomes = pool.map(lambda case: self.run(case, behaviour, *extra, **options), chosen)
            return dict(zip(chosen, outcomes, strict=True))

    @cached_property
    def baseline(self):
        return self.run_all(behaviours.healthy, "-v")

    def services(self, case):
        return {service for service, _, _ in self.baseline[case].requests}


@contextmanager
def built(lab):
    with ExitStack() as stack:
        sandbox = stack.enter_context(lab.sandbox(sub_blocks=1, gpu_nodes=1))
        front = stack.enter_context(background.entered(Front(sandbox).serving()))
        forked = stack.enter_context(forks(sandbox.env, every_module()))
        yield World(sandbox, front, forked, stack.enter_context(tempfile.TemporaryDirectory()))
