"""From a stock Koordinator to verified shares, then each way in which users have seen them fail.

Exec runs over WebSocket through both API servers. The real one has the upstream Device CRD.
"""

import itertools
import time
from contextlib import ExitStack

import pytest
import yaml

from tests.gpu.gpu_objects import GIB, HAMI, asking, pod
from tests.harness.background import eventually
from tpuctl.errors import Rejected, TimedOut
from tpuctl.kube import resources
from tpuctl.kube.exec import execute
from tpuctl.manifests import dig

SYSTEM = "koordinator-system"
APPETITE = "TPUCTL_SANDBOX_GPU_MEMORY"
_numbers = itertools.count()


def stock_install(lab, stack, backend, request):
    if backend == "small":
        return stack.enter_context(lab.sandbox(gpu_nodes=2))
    request.getfixturevalue("tool")("kube-apiserver")
    crd = request.getfixturevalue("reference") / "upstream/crd-koordinator-device.yaml"
    server = stack.enter_context(lab.apiserver())
    server.load([yaml.safe_load(crd.read_text())])
    sandbox = stack.enter_context(lab.sandbox(gpu_nodes=2, kubeconfig=server.kubeconfig))
    sandbox.apiserver = server
    return sandbox


def settle(sandbox):
    """Until every component has only ready pods, of its current template."""

    def settled():
        pods = sandbox.kube.list(resources.POD, SYSTEM, into=dict)
        daemons = sandbox.kube.list(resources.DAEMON_SET, SYSTEM, into=dict)
        wanted = [dig(each, "status", "desiredNumberScheduled", default=0) for each in daemons]
        images = {dig(each, "spec", "template", "spec", "containers", 0, "image") for each in daemons}
        of_daemons = [each for each in pods if dig(each, "spec", "containers", 0, "image") in images]
        running = all(dig(each, "status", "phase") == "Running" for each in pods)
        available = [dig(each, "status", "numberAvailable", default=0) for each in daemons]
        return running and available == wanted and len(pods) - 2 == len(of_daemons) == sum(wanted) >= 2

    eventually(settled)


def launch(sandbox, amounts=None, *, labels=HAMI, **options):
    name = f"pod-{next(_numbers)}"
    sandbox.kube.create(pod(name, amounts, labels=labels, **options))
    eventually(
        lambda: dig(sandbox.kube.get(resources.POD, name, "default", into=dict), "status", "startTime")
    )
    return name


def why(sandbox, name, *options):
    found = sandbox.run("gpu", "why", name, "-o", "json", *options, check=True).json
    return found["symptom"], found["cause"], found["summary"]


def verify(sandbox, name, *options):
    done = sandbox.run("gpu", "verify", name, "-o", "json", *options)
    return done.code, {step["name"]: step["result"] for step in done.json[0]["steps"]}


def errors(sandbox):
    done = sandbox.run("gpu", "doctor", "-o", "json")
    found = {finding["rule"] for finding in done.json if finding["severity"] == "error"}
    assert done.code == bool(found)
    return found


def clear(sandbox):
    for resource in (resources.JOB, resources.DEPLOYMENT, resources.POD):
        for each in sandbox.kube.list(resource, "default", into=dict):
            sandbox.kube.delete(resource, each["metadata"]["name"], "default", grace_seconds=0)
    eventually(lambda: not sandbox.kube.list(resources.POD, "default", into=dict))


@pytest.fixture(scope="module")
def installs(lab, request):
    with ExitStack() as stack:
        started = {}

        def get(backend):
            if backend not in started:
                started[backend] = stock_install(lab, stack, backend, request)
            return started[backend]

        yield get


def set_up(sandbox):
    if not getattr(sandbox, "is_set_up", False):
        sandbox.run("gpu", "setup", "--yes", check=True)
        eventually(lambda: len(sandbox.kube.list(resources.POD, SYSTEM, into=dict)) == 6)
        sandbox.is_set_up = True
    settle(sandbox)
    clear(sandbox)
    return sandbox


@pytest.fixture
def ready(installs):
    return set_up(installs("real"))


@pytest.fixture
def broken(ready):
    def stage(fault):
        ready.fault(fault)
        settle(ready)
        return ready

    yield stage
    ready.fault("gpu-repair")


def test_a_stock_install_leaves_every_card_visible_until_setup(lab):
    """koordinator-sh/koordinator#2185: the variable stayed at "all"."""
    with lab.sandbox(gpu_nodes=2) as stock:
        assert errors(stock) == {"gate-GPUEnvInject", "gate-EnableSyncGPUSharedResource"}
        refused = stock.run("gpu", "submit", "--image", "cuda")
        assert refused.code == 1
        assert "cannot be enforced" in refused.err and "--advisory" in refused.err
        assert not stock.kube.list(resources.JOB, into=dict)

        whole = launch(stock, {"nvidia.com/gpu": "1"}, labels={})
        symptom, cause, summary = why(stock, whole)
        assert (symptom, cause) == ("sees-all", "gate-off")
        assert "NVIDIA_VISIBLE_DEVICES is 'all', not 0" in summary
        stock.kube.create(pod("waits"))
        eventually(
            lambda: dig(stock.kube.get(resources.POD, "waits", "default", into=dict), "status", "conditions")
        )
        assert why(stock, "waits")[:2] == ("pending", "shared-not-offered")

        assert stock.run("gpu", "setup").code == 2
        assert errors(stock)
        second = int(time.time())
        eventually(lambda: int(time.time()) > second)  # start times are in whole seconds
        set_up_changes = stock.run("gpu", "setup", "--yes", "-o", "json", check=True).json
        assert [change["action"] for change in set_up_changes] == ["configured"] * 4
        koordlet = stock.kube.get(resources.DAEMON_SET, "koordlet", SYSTEM, into=dict)
        assert dig(koordlet, "spec", "template", "spec", "containers", 0, "args") == [
            "-feature-gates=BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true,"
            "GPUEnvInject=true",
            "--v=4",
        ]
        assert {c["action"] for c in stock.run("gpu", "setup", "-o", "json", check=True).json} == {
            "unchanged"
        }
        eventually(lambda: not errors(stock))
        assert why(stock, whole)[:2] == ("sees-all", "started-before-fix")


@pytest.mark.parametrize("backend", ["small", "real"])
def test_submitted_shares_are_listed_and_verified(installs, backend):
    cluster = set_up(installs(backend))
    common = (
        "gpu",
        "submit",
        "--image",
        "cuda",
        "-e",
        "TPUCTL_SANDBOX_SECONDS=inf",
        "-e",
        "CUDA_KEY=hunter2",
    )
    cluster.run(*common, "infer", "--tier", "online", "--core", 50, "--memory", "8Gi", check=True)
    cluster.run(*common, "embed", "--advisory", "--cards", 2, check=True)

    def running():
        pods = cluster.kube.list(resources.POD, "default", into=dict, fields="status.phase=Running")
        return len(pods) == 2 and sorted(each["metadata"]["name"] for each in pods)

    embed, infer = eventually(running)
    first, second, *idle = cluster.run("gpu", "list", "-o", "json", check=True).json
    assert (first["core_allocated"], first["memory_allocated_bytes"], first["mixed_qos"]) == (
        75,
        14 * GIB,
        True,
    )
    assert {each["name"]: each["limit"] for each in first["holders"]} == {embed: "counted", infer: "enforced"}
    assert second["pods"] == [f"default/{embed}"]
    assert [card["pods"] for card in idle] == [[]] * 6
    assert (
        "CUDA_MEM_LIMIT=6144M\n" in execute(cluster.kube, "default", embed, "main", ["env"], seconds=60).out
    )

    everything = cluster.run("gpu", "verify", "-A", "-o", "json", "-v", check=True)
    assert [(each["name"], each["result"], each["only_counted"]) for each in everything.json] == [
        (embed, "passed", True),
        (infer, "passed", False),
    ]
    assert "hunter2" not in everything.out + everything.err
    assert cluster.run("gpu", "verify", infer, "--over-allocate").code == 2
    code, steps = verify(cluster, infer, "--over-allocate", "--yes")
    assert (code, steps["over-allocation"]) == (0, "passed")
    assert why(cluster, "infer")[:2] == (None, "none")
    with pytest.raises(Rejected):
        execute(cluster.kube, "default", infer, "main", ["absent"], seconds=60)
    failed = execute(cluster.kube, "default", infer, "main", ["cat", "/a b&c"], seconds=60)
    assert failed == (1, "", "cat: /a b&c: No such file or directory\n")

    taken = cluster.run(*common, "embed")
    assert (taken.code, "already exists" in taken.err) == (1, True)
    too_large = cluster.run(*common, "--memory", "30Gi")
    assert (too_large.code, "the largest has 24Gi" in too_large.err) == (1, True)


def test_the_upstream_definition_is_kept(ready):
    crd = ready.kube.get(resources.CRD, "devices.scheduling.koordinator.sh", into=dict)
    assert "spec" in dig(crd, "spec", "versions", 0, "schema", "openAPIV3Schema", "properties")


def test_right_settings_do_not_prove_isolation(broken):
    """koordinator-sh/koordinator#2674."""
    cluster = broken("gpu-hook-lost")
    name = launch(cluster)
    assert not errors(cluster)
    code, steps = verify(cluster, name)
    assert (code, list(steps.values())) == (1, ["passed", "passed", "failed", "failed", "failed"])
    assert why(cluster, name)[:2] == ("sees-all", "not-injected")


def test_an_old_hami_leaves_the_whole_card(broken):
    """koordinator-sh/koordinator#2517."""
    cluster = broken("gpu-old-hami")
    name = launch(cluster, asking(50))
    symptom, cause, summary = why(cluster, name)
    assert (symptom, cause) == ("not-limited", "hami-too-old")
    assert "24Gi in place of 12Gi" in summary
    _, steps = verify(cluster, name, "--over-allocate", "--yes")
    assert [step for step, result in steps.items() if result == "failed"] == ["memory", "over-allocation"]
    assert errors(cluster) == {"hami-version"}
    assert "needs HAMi-core v2.6" in cluster.run("gpu", "submit", "--image", "cuda").err


def test_mps_hangs_hami(broken):
    """koordinator-sh/koordinator#2620."""
    cluster = broken("gpu-mps")
    name = launch(cluster)
    with pytest.raises(TimedOut):
        execute(cluster.kube, "default", name, "main", ["nvidia-smi"], seconds=0.2)
    assert why(cluster, name, "--timeout", "1s")[:2] == ("hangs", "mps-conflict")
    hurried = cluster.run("gpu", "verify", name, "--over-allocate", "--yes", "--timeout", "1s", "-o", "json")
    cards = hurried.json[0]["steps"][3]
    assert (hurried.code, cards["result"], cards["detail"]) == (124, "not-checked", "--timeout ran out")
    assert errors(cluster) == {"mps-conflict"}


def test_a_systemd_reload_takes_the_cards_away(ready):
    """koordinator-sh/koordinator#2809."""
    name = launch(ready)
    ready.fault("gpu-daemon-reload")
    assert why(ready, name)[:2] == ("no-device", "access-lost")


def test_nri_that_is_down(broken):
    cluster = broken("gpu-nri-down")
    assert why(cluster, launch(cluster))[:2] == ("sees-all", "nri-down")
    assert errors(cluster) == {"nri"}
    assert "not connected to NRI on 2 nodes" in cluster.run("gpu", "submit", "--image", "cuda").err


def test_no_device(broken, ready):
    hidden = launch(ready, env={"CUDA_VISIBLE_DEVICES": "2"})
    assert why(ready, hidden)[:2] == ("no-device", "hidden-by-pod")
    on_failing_card = launch(ready)
    broken("gpu-xid")
    _, cause, summary = why(ready, on_failing_card)
    assert (cause, "Xid79" in summary) == ("card-unhealthy", True)
    assert why(ready, launch(broken("gpu-no-runtime")))[:2] == ("no-device", "no-nvidia-runtime")


def test_out_of_memory(ready):
    assert why(ready, launch(ready, env={APPETITE: "7Gi"}))[:2] == ("out-of-memory", "at-limit")
    greedy = launch(ready, labels={}, env={APPETITE: "22Gi"})
    victim = launch(ready, env={APPETITE: "4Gi"})
    summary = f"default/{greedy} uses 22Gi of card 0, though its share is 6Gi."
    eventually(lambda: why(ready, victim) == ("out-of-memory", "card-full", summary))
    assert why(ready, greedy, "--symptom", "out-of-memory")[1] == "not-limited"


def test_what_cannot_be_seen_never_passes(ready):
    name = launch(ready)
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]
    researcher = ready.apiserver.user("researcher", rules, namespace="default")
    code, steps = verify(researcher, name)
    assert (code, list(steps.values())) == (1, ["passed", *["not-checked"] * 4])
    assert why(researcher, name)[1] == "unknown"
    assert {each["severity"] for each in researcher.run("gpu", "doctor", "-o", "json").json} == {"unknown"}
    assert researcher.run("gpu", "list").code == 4
