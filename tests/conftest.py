"""Fixtures over tests/harness. Servers and sandboxes last for one test module."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness.given_cluster import sandbox_on
from tests.harness.lab import Lab
from tests.harness.tools import ToolMissingError, find_tool
from tpuctl.sandbox import environment

_REFERENCE_VARIABLE = "TPUCTL_REFERENCE_DIR"
_REFERENCE = os.environ.get(_REFERENCE_VARIABLE)
_GIVEN_CLUSTER = os.environ.get("TPUCTL_TEST_KUBECONFIG")
_MANIFESTS = os.environ.get("TPUCTL_MANIFESTS_DIR")
_CONTROLLERS = pytest.param("controllers", marks=pytest.mark.controllers)


def _unavailable(reason):
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def lab():
    """Also seals the test process itself, for tests that call libraries directly."""
    # A run in the background ignores Ctrl-C, and every command that it starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Lab() as lab, pytest.MonkeyPatch.context() as patch:
        sealed = lab.shell().env
        for name in filter(environment.is_foreign, list(os.environ)):
            if name != _REFERENCE_VARIABLE:
                patch.delenv(name)
        for name in ("KUBECONFIG", *environment.OFFLINE, *environment.METADATA_VARIABLES):
            patch.setenv(name, sealed[name])
        patch.setenv("CLOUDSDK_CONFIG", sealed["HOME"])
        yield lab


@pytest.fixture(scope="session")
def tool():
    def find(name):
        try:
            return find_tool(name)
        except ToolMissingError as error:
            return _unavailable(str(error))

    return find


@pytest.fixture(scope="session")
def reference():
    if not _REFERENCE or not Path(_REFERENCE, "upstream").is_dir():
        _unavailable(f"{_REFERENCE_VARIABLE} does not name the folder of upstream manifests")
    return Path(_REFERENCE).resolve()


@pytest.fixture(scope="module")
def _until_module_ends():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="module")
def tpuctl(lab):
    return lab.shell()


@pytest.fixture(scope="module")
def sandbox_factory(lab, tool, _until_module_ends):
    def start(backend="small", **options):
        if backend == "real":
            tool("kube-apiserver")
        return _until_module_ends(lab.sandbox(backend, **options))

    return start


@pytest.fixture(scope="module", params=["small", "real", *([_CONTROLLERS] if _GIVEN_CLUSTER else [])])
def sandbox(request, lab, tool):
    """A module may size it with a `SANDBOX_OPTIONS` dict."""
    options = getattr(request.module, "SANDBOX_OPTIONS", {})
    if request.param == "real":
        tool("kube-apiserver")
    if request.param == "controllers":
        manifests = Path(_MANIFESTS or request.getfixturevalue("reference") / "upstream")
        starting = sandbox_on(lab, Path(_GIVEN_CLUSTER).resolve(), manifests.resolve(), **options)
    else:
        starting = lab.sandbox(request.param, **options)
    with starting as started:
        yield started


@pytest.fixture(scope="module")
def small_sandbox(request, sandbox_factory):
    return sandbox_factory(**getattr(request.module, "SANDBOX_OPTIONS", {}))


@pytest.fixture(scope="module")
def apiserver(lab, tool, _until_module_ends):
    tool("kube-apiserver")
    return _until_module_ends(lab.apiserver())


@pytest.fixture(scope="module")
def small_server(lab, _until_module_ends):
    return lambda objects=(): _until_module_ends(lab.small_server(objects))


@pytest.fixture(scope="module")
def recording(lab, _until_module_ends):
    return lambda name: _until_module_ends(lab.recording(name))
