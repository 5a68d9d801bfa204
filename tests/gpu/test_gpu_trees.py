"""The branches of `gpu why` and `gpu verify` that no sandbox fault reaches."""

import msgspec
import pytest

from tests.gpu.gpu_objects import GIB, HAMI, agents, card_id, device, placed, share
from tpuctl.gpu import trees
from tpuctl.gpu.evidence import Evidence
from tpuctl.gpu.install import StartUp
from tpuctl.gpu.probe import Probe
from tpuctl.gpu.records import Device, Pod
from tpuctl.gpu.verify import check_cards, check_variables
from tpuctl.gpu.why import symptom_of

# As a koordlet that preloads through /etc/ld.so.preload leaves them.
INJECTED = {
    "NVIDIA_VISIBLE_DEVICES": "1",
    "CUDA_DEVICE_MEMORY_LIMIT": str(6 * GIB),
    "CUDA_DEVICE_SM_LIMIT": "25",
}
OTHER, OWN = card_id("a", 0), card_id("a", 1)
PRIVILEGED = {"securityContext": {"privileged": True}}


def evidence(probe=None, container=None, **facts):
    pod = msgspec.convert(placed("x", "a", [share("a", 1, 25)], labels=HAMI, container=container), Pod)
    sound = {"variables": INJECTED, "preloads_hami": True, "uuids": [OWN], "totals": [6 * GIB], "used": [0]}
    usual = {
        "log": "",
        "node": None,
        "gpus": msgspec.convert(device("a"), Device).spec.gpus,
        "neighbours": msgspec.convert(agents("a"), list[Pod]),
        "start_up": StartUp(nri_connected=True),
        "usage": None,
    }
    return Evidence(pod, pod.spec.containers[0], Probe(**sound | (probe or {})), **usual | facts)


@pytest.mark.parametrize(
    ("tree", "seen", "cause"),
    [
        (trees.sees_all, evidence({"uuids": [OTHER, OWN]}, PRIVILEGED), "privileged"),
        (trees.sees_all, evidence({"uuids": [OTHER, OWN]}), "runtime-ignores-variable"),
        (trees.sees_all, evidence({"uuids": [OTHER]}), "wrong-card"),
        (trees.no_device, evidence({"variables": {}, "uuids": []}, neighbours=[]), "koordlet-down"),
        (trees.no_device, evidence({"variables": {}, "uuids": []}, neighbours=None), "not-injected"),
        (trees.no_device, evidence({"uuids": []}, gpus={}), "device-missing"),
        (trees.no_device, evidence({"variables": INJECTED | {"CUDA_VISIBLE_DEVICES": ""}}), "hidden-by-pod"),
        (trees.no_device, evidence({"variables": INJECTED | {"CUDA_VISIBLE_DEVICES": OWN}}), None),
        (trees.out_of_memory, evidence({"variables": {}}, start_up=StartUp(hook_failure="x")), "hook-failed"),
        (trees.out_of_memory, evidence({"totals": [24 * GIB]}), "limit-ignored"),
        (trees.out_of_memory, evidence({"used": [6 * GIB - 1]}), "at-limit"),
        (trees.hang, evidence({"hangs": True}), "hami-hangs"),
        *(
            (tree, evidence(), None)
            for tree in (trees.sees_all, trees.no_device, trees.out_of_memory, trees.hang)
        ),
    ],
)
def test_first_cause(tree, seen, cause):
    assert next((found.name for found in tree(seen)), None) == cause


@pytest.mark.parametrize(
    ("log", "symptom"),
    [
        ("server: Initializing...", None),
        ("[HAMI-core Msg(1:2:libvgpu.c:836)]: Initializing.....\n", "hangs"),
        ("[HAMI-core Msg(1:2:libvgpu.c:836)]: Initializing.....\nstep 1", None),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate", "out-of-memory"),
    ],
)
def test_symptoms_in_the_log(log, symptom):
    assert symptom_of(evidence(log=log)) == symptom


def test_hami_may_be_preloaded_without_the_variable():
    preloaded, bare = evidence(), evidence({"preloads_hami": False})
    assert check_variables(preloaded.probe, preloaded.pod.environment)[0] == "passed"
    assert check_variables(bare.probe, bare.pod.environment) == ("failed", "libvgpu.so is not preloaded")


def test_an_allocation_without_a_uuid_takes_the_device_objects():
    seen = evidence()
    shares = [each._replace(uuid=None) for each in seen.pod.shares]
    assert check_cards(seen.probe, shares, seen.gpus)[0] == "passed"
    assert check_cards(seen.probe, shares, None)[0] == "not-checked"
