"""`submit --dry-run`: the JobSet that options turn into, with no cluster and no kubeconfig."""

import re
import sys
from shlex import split

import pytest

from tests.submit.samples import CONTAINER, JOB, POD, QUEUE, TEMPLATE, TOPOLOGY, at, findings, rendered
from tpuctl.errors import UsageError
from tpuctl.jobs.submission.build import build_manifests
from tpuctl.jobs.submission.request import from_options
from tpuctl.jobs.submission.variables import read_variables
from tpuctl.settings import Settings
from tpuctl.tpu.topology import SUB_SLICES, super_slices


def build(**options):
    request = from_options({"name": "train", "topology": "4x4x4"} | options, Settings())
    return build_manifests(request, None)[-1]


def variables(jobset):
    return {item["name"]: item.get("value", item.get("valueFrom")) for item in at(jobset, CONTAINER)["env"]}


def as_the_kubelet_reads(text):
    return re.sub(r"\$\$|\$\([^)]*\)", lambda match: "$" if match[0] == "$$" else "EXPANDED", text)


def test_a_bare_topology_is_a_smoke_test_with_safe_defaults(tpuctl):
    [jobset] = rendered(tpuctl, "--topology", "4×8X8")
    assert re.fullmatch("smoke-4x8x8-[0-9a-f]{5}", jobset["metadata"]["name"])
    assert jobset["metadata"]["labels"][QUEUE] == "lq"
    assert at(jobset, TEMPLATE)["metadata"]["annotations"] == {TOPOLOGY: "4x8x8"}
    job, pod, container = (at(jobset, path) for path in (JOB, POD, CONTAINER))
    assert (job["parallelism"], job["completions"], job["backoffLimit"]) == (64, 64, 0)
    assert "jax.device_count()" in container["command"][-2]
    assert container["command"][-1] == "512"
    assert container["resources"] == {"limits": {"google.com/tpu": 4}}
    assert pod["containers"] == [container]
    assert not {"securityContext", "env"} & container.keys()
    assert "hostNetwork" not in pod
    assert container["volumeMounts"] == [{"name": "shm", "mountPath": "/dev/shm"}]
    assert pod["volumes"] == [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    assert jobset["spec"]["ttlSecondsAfterFinished"] == 7 * 86400


def test_every_shape_gets_its_pod_count_and_passes_lint():
    for shape in (*SUB_SLICES, *list(super_slices())[::7], (16, 24, 24)):
        jobset = build(topology="x".join(map(str, shape)))
        assert at(jobset, JOB)["parallelism"] * 4 == shape[0] * shape[1] * shape[2]
        assert not [item for item in findings(jobset) if item.rule != "topology-large"]


def test_every_option_lands_in_its_field(tpuctl, tmp_path):
    (tmp_path / "a.env").write_text("RATE=1e-4\nMODE=file\n")
    [jobset] = rendered(
        tpuctl,
        *split("train --topology 2x2x4 --image example.com/t:1 --env-file a.env -e MODE=flag -e OWN"),
        *split("--secret TOKEN=hf:token --secret wandb --cpu 8 --memory 64Gi --containers 2"),
        *split("--mount gs://data-1/set/:/data:ro --mount pvc:ckpt:/ckpt --mount pvc:ckpt:/old:ro"),
        *split("--service-account trainer --pull-secret registry --queue team --priority high -l team=a"),
        *split("--max-restarts 0 --restart-on-exit-codes 42,1-2 --grace-period 5m --deadline 2h --ttl 0"),
        *split("--host-network --healthy-only --delete-slices -n research -- python -m train --wait"),
        env={"OWN": "mine"},
        cwd=tmp_path,
    )
    job, pod, container = (at(jobset, path) for path in (JOB, POD, CONTAINER))
    assert jobset["metadata"] == {
        "name": "train",
        "namespace": "research",
        "labels": {
            "team": "a",
            QUEUE: "team",
            "kueue.x-k8s.io/priority-class": "high",
            "kueue.gke.io/tpu-enforce-slice-deletion": "true",
            "tpuctl.dev/managed": "true",
        },
    }
    secret = {"secretKeyRef": {"name": "hf", "key": "token"}}
    assert variables(jobset) == {"RATE": "1e-4", "MODE": "flag", "OWN": "mine", "TOKEN": secret}
    assert container["envFrom"] == [{"secretRef": {"name": "wandb"}}]
    assert (container["image"], container["command"]) == (
        "example.com/t:1",
        ["python", "-m", "train", "--wait"],
    )
    assert container["resources"] == {
        "limits": {"google.com/tpu": 2, "memory": "64Gi"},
        "requests": {"cpu": "8", "memory": "64Gi"},
    }
    assert pod["containers"][1] == container | {"name": "main-2"}
    assert container["volumeMounts"][1:] == [
        {"name": "mount-0", "mountPath": "/data", "readOnly": True},
        {"name": "mount-1", "mountPath": "/ckpt"},
        {"name": "mount-1", "mountPath": "/old", "readOnly": True},
    ]
    _, bucket, claim = pod["volumes"]
    attributes = {"bucketName": "data-1", "mountOptions": "implicit-dirs,only-dir=set"}
    assert bucket["csi"]["volumeAttributes"] == attributes
    assert claim["persistentVolumeClaim"] == {"claimName": "ckpt"}
    assert at(jobset, TEMPLATE)["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    assert at(jobset, TEMPLATE)["metadata"]["labels"] == {"team": "a"}
    assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == ("trainer", [{"name": "registry"}])
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-partition-2x2x4-state"] == "HEALTHY"
    assert (pod["terminationGracePeriodSeconds"], job["activeDeadlineSeconds"]) == (300, 7200)
    assert (jobset["spec"]["ttlSecondsAfterFinished"], jobset["spec"]["failurePolicy"]["maxRestarts"]) == (
        0,
        0,
    )
    assert [rule["onExitCodes"] for rule in job["podFailurePolicy"]["rules"][1:]] == [
        {"containerName": name, "operator": "NotIn", "values": [1, 2, 42, 134, 143]}
        for name in ("main-1", "main-2")
    ]
    assert findings(jobset) == []


def test_what_follows_the_dashes_is_never_a_name_and_stays_text(tpuctl):
    words = ["echo", "$(HOME)", "$$", "$$$(A)", "a$", "$HOME", "", "--", "no", "1e3", "a: b\n[red]é", "-h"]
    ascii_locale = {"LC_ALL": "C.UTF-8", "PYTHONIOENCODING": "ascii"}
    [jobset] = rendered(tpuctl, "--topology=2x2x1", "-e", "A=pa$$w$(B)=é", "--", *words, env=ascii_locale)
    assert jobset["metadata"]["name"].startswith("job-2x2x1-")
    assert [as_the_kubelet_reads(word) for word in at(jobset, CONTAINER)["command"]] == words
    assert as_the_kubelet_reads(variables(jobset)["A"]) == "pa$$w$(B)=é"


def test_an_image_alone_runs_its_entrypoint_but_the_image_setting_keeps_the_smoke_test(tpuctl):
    [own] = rendered(tpuctl, "--topology", "2x2x1", "--image", "mine:1")
    assert "command" not in at(own, CONTAINER)
    [smoke] = rendered(tpuctl, "--topology", "2x2x1", env={"TPUCTL_IMAGE": "mine:1"})
    assert at(smoke, CONTAINER)["image"] == "python:3.12"


@pytest.mark.parametrize(
    ("across", "groups"), [(False, {"worker": 3}), (True, {f"slice{n}": 1 for n in range(3)})]
)
def test_several_slices_get_the_megascale_variables(across, groups):
    jobset = build(replicas=3, across_blocks=across)
    leader = next(iter(groups))
    assert {job["name"]: job["replicas"] for job in jobset["spec"]["replicatedJobs"]} == groups
    assert jobset["spec"]["coordinator"] == {"replicatedJob": leader}
    assert variables(jobset) == {
        "MEGASCALE_NUM_SLICES": "3",
        "MEGASCALE_SLICE_ID": {
            "fieldRef": {"fieldPath": "metadata.labels['jobset.sigs.k8s.io/job-global-index']"}
        },
        "MEGASCALE_COORDINATOR_ADDRESS": f"train-{leader}-0-0.train",
    }
    assert variables(build(replicas=2, env=["MEGASCALE_NUM_SLICES=9"]))["MEGASCALE_NUM_SLICES"] == "9"


def test_a_long_name_never_breaks_the_coordinator_label():
    assert "coordinator" in build(name="n" * 25, replicas=2)["spec"]
    longest = build(name="n" * 45, replicas=2)
    assert "coordinator" not in longest["spec"]
    assert variables(longest)["MEGASCALE_COORDINATOR_ADDRESS"] == f"{'n' * 45}-worker-0-0.{'n' * 45}"
    assert len(f"{'n' * 45}-worker-1-15-abcde") == 63
    with pytest.raises(UsageError, match="has 46 characters and may have 45"):
        build(name="n" * 46, replicas=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "Train_1"}, "not a job name"),
        ({"name": "1st"}, "not a job name"),
        ({"replicas": 11, "across_blocks": True}, "at most 10 replicas"),
        ({"memory": "64"}, "amount of memory"),
        ({"memory": "64m"}, "amount of memory"),
        ({"cpu": "0"}, "amount of CPU"),
        ({"image": "my image"}, "not an image"),
        ({"image": "https://example.com/a"}, "not an image"),
        ({"mounts": ["gs://bucket"]}, "not a mount"),
        ({"mounts": ["gs://bucket/a,uid=0:/x"]}, "not a mount"),
        ({"mounts": ["pvc:a:/"]}, "not a mount"),
        ({"mounts": ["pvc:a:/dev/shm/"]}, "Two volumes"),
        ({"labels": ["a=b c"]}, "not a label"),
        ({"labels": [f"{QUEUE}=other"]}, "not yours to set"),
        ({"restart_codes": ["0"]}, "not an exit code"),
        ({"restart_codes": ["9-3"]}, "not an exit code"),
        ({"deadline": "0s"}, "out of range"),
        ({"ttl": "999999d"}, "out of range"),
        ({"grace_period": "soon"}, "not a duration"),
        ({"words": ["\udcff"]}, "not UTF-8"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build(**options)


def test_usage_errors_exit_2_and_large_shapes_warn(tpuctl):
    unsorted = tpuctl("submit", "--topology", "4x8x4")
    assert (unsorted.code, unsorted.out) == (2, "")
    assert "non-decreasing" in unsorted.err
    assert "4x4x8" in unsorted.err
    assert tpuctl("submit").code == 2
    for mistake, advice in (
        (["train.yaml"], "put -f before it"),
        (["--command", "python train.py"], "after --"),
        (["--", "python train.py"], "Leave out the quotes"),
        (["python", "train.py"], "after --"),
        (["--"], "No command follows"),
    ):
        result = tpuctl("submit", "--topology=2x2x1", *mistake)
        assert (result.code, advice in result.err) == (2, True)
    assert tpuctl("submit", "-f", "job.yaml", "--replicas", "2").code == 2
    large = tpuctl(
        "submit", "--topology=16x16x16", "--dry-run", "-ojson", "--", "sh", "-c", "a | b", check=True
    )
    assert large.json["kind"] == "JobSet"
    assert "only up to 32" in large.err
    assert "will not pass SIGTERM on" in large.err


CLEAN_ENV = "# run\nA=1\n\nexport B='two words'\nC=\"é\\n${A}\" # note\nD=x=y#z\nE=\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_ENV.encode(),
        CLEAN_ENV.encode("utf-8-sig"),
        CLEAN_ENV.encode("utf-16"),
        CLEAN_ENV.replace("\n", "\r\n").encode(),
        CLEAN_ENV.replace("A=1", "  A = 1  ").rstrip().encode(),
    ],
)
def test_an_env_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.env").write_bytes(content)
    expected = {"A": "1", "B": "two words", "C": "é\n${A}", "D": "x=y#z", "E": ""}
    assert read_variables([str(tmp_path / "a.env")], []) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'A=1\n\nB="s3cret\n', "line 3 cannot be read"),
        (b"B: s3cret\n", "line 1 cannot be read"),
        (b"A=1\ns3cret\n", "line 2 has no value"),
        (b"s3cret/+x==\n", "line 1 does not start with the name"),
        (b"A=s3cret\xe9\n", "not UTF-8"),
        (b"A=s3cret\0\n", "not UTF-8"),
        (b"A=s3cret" * 9000, "limit of 64 KiB"),
    ],
    ids=range(7),
)
def test_a_bad_env_file_is_an_error_that_quotes_nothing(tmp_path, content, message):
    (tmp_path / "a.env").write_bytes(content)
    with pytest.raises(UsageError, match=message) as caught:
        read_variables([str(tmp_path / "a.env")], [])
    assert "s3cret" not in caught.value.message + caught.value.fix + caught.value.detail


@pytest.mark.parametrize("option", ["--env=s3cret", "--secret=TOKEN=s3cret"])
def test_a_secret_typed_in_the_wrong_place_is_not_echoed(tpuctl, option):
    result = tpuctl("submit", "--topology=2x2x1", "--dry-run", "-v", option)
    assert result.code == 2
    assert "s3cret" not in result.out + result.err


def test_offline_commands_load_no_client_library(tpuctl):
    python = (sys.executable, "-X", "importtime", "-m", "tpuctl")
    manifest = tpuctl.program(*python, "submit", "--topology=2x2x1", "--cpu=1", "--dry-run", check=True)
    linted = tpuctl.program(*python, "lint", "-", stdin=manifest.out, check=True)
    for result in (manifest, linted):
        loaded = set(re.findall(r"\| +(\w+)", result.err))
        assert "typer" in loaded
        assert not loaded & {"urllib3", "rich", "kubernetes", "google", "aiohttp"}
