"""What `submit` refuses, warns of and creates, on API servers that hold a fleet but run no controller."""

import json
from shlex import split

import pytest

from tests.harness import recordings
from tests.harness.servers import LOSE_REPLY
from tests.slices.builders import ago, condition, cube, name_of, relabel, running, slice_on, workload_on
from tests.submit.samples import CONTAINER, POD, QUEUE, QUEUES, SLICE, at, changed, job, jobset
from tpuctl.kube import resources
from tpuctl.tpu import labels
from tpuctl.tpu.scheduling import NodeRules
from tpuctl.yaml_writing import to_yaml


@pytest.fixture
def cluster(small_server):
    return lambda *objects: small_server([*recordings.slicing_crds(), *QUEUES, *objects])


def writes(server):
    return [item for item in server.requests if item.method != "GET" and "dryRun" not in item.query]


def stored(server, resource=resources.JOBSET):
    return {name_of(item): item for item in server.kube.list(resource, into=dict)}


def local_queue(name, namespace, target="cq"):
    return resources.LOCAL_QUEUE.manifest(name, namespace, spec={"clusterQueue": target})


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("stuck-cpu-not-in-queue", "--topology 4x4x4 --cpu 8", "requests cpu"),
        ("stuck-no-local-queue", "--topology 4x4x4 --queue nope", "no LocalQueue nope"),
        ("stuck-no-priority-class", "--topology 4x4x4 --priority high", "high does not exist"),
        ("stuck-subslice-on-three-levels", "--topology 2x2x2", "no Topology with that level"),
        ("stuck-larger-than-any-block", "--topology 4x16x16", "needs 16 cubes in one block"),
        ("stuck-replicas-span-blocks", "--topology 8x8x8 --replicas 2", "--across-blocks"),
    ],
)
def test_what_kueue_never_admitted_is_refused_before_any_write(recording, name, arguments, message):
    server = recording(name)
    result = server.run("submit", "new", *arguments.split())
    assert (result.code, result.out, writes(server)) == (1, "", [])
    assert message in result.err


def test_a_job_is_created_with_one_write_and_its_target_is_echoed(cluster):
    server = cluster(*cube(1), *cube(1, block=2), resources.WORKLOAD_PRIORITY_CLASS.manifest("high", value=9))
    result = server.run(
        *split("submit a --topology 4x4x4 --replicas 2 --across-blocks --priority high"), check=True
    )
    assert result.out == "Submitted JobSet a: 2 x 4x4x4, namespace default, queue lq, priority high.\n"
    assert "cluster small" in result.err
    assert "warning" not in result.err
    assert len(writes(server)) == 1
    assert len(server.requests) <= 12


def test_a_busy_damaged_or_filling_fleet_queues_the_job_and_says_so(cluster):
    held, damaged, arriving = cube(1), cube(2)[:15], cube(3)[:4]
    for node in (*held, *damaged):
        node["metadata"]["creationTimestamp"] = ago(600)
    relabel(damaged, labels.partition_state("4x4x4"), "UNHEALTHY")
    server = cluster(*held, *damaged, *running("other", "4x4x4", held))

    def warnings(topology):
        result = server.run("submit", "--topology", topology, "-o", "json", check=True)
        assert "will wait in the queue" in result.err
        return " ".join(result.json["warnings"])

    assert "other" in warnings("4x4x4")
    assert "2 cubes" in warnings("4x4x8")
    assert server.run("submit", "--topology", "4x8x8").code == 1
    assert server.run("submit", "--topology", "4x8x8", "--skip-checks").code == 0
    server.load(arriving)
    assert "4 cubes" in warnings("4x8x8")
    assert len(stored(server)) == 4


def test_a_warning_sees_what_jobs_why_sees(cluster):
    sick, claimed, ended = cube(1), cube(2), cube(1, block=2)
    sick[3]["status"]["conditions"] = [condition("Ready", False, "KubeletNotReady")]
    finished, leftover = running("done", "4x4x4", ended)
    finished["status"]["conditions"].append(condition("Finished", True, "Succeeded"))
    early = changed(workload_on("early", claimed), {("metadata", "namespace"): "vision"})
    server = cluster(*sick, *claimed, *ended, early, finished, leftover)

    def submit(options):
        return server.run("submit", "--topology", *options.split(), "-o", "json")

    assert submit("4x4x4").json["warnings"] == []
    assert (
        "vision/early holds the missing cube"
        in submit("4x4x4 --replicas 2 --across-blocks").json["warnings"][0]
    )
    assert f"{name_of(sick[3])}, which is not Ready" in submit("4x4x8").json["warnings"][0]
    too_many = submit("4x4x4 --replicas 4 --across-blocks")
    assert (too_many.code, "room for 3 x 4x4x4, not 4" in too_many.err) == (1, True)
    assert "--across-blocks" not in submit("4x4x8 --replicas 2").err
    pinned = changed(job(), {("metadata", "labels"): None})
    pinned["spec"]["template"]["spec"]["nodeSelector"][SLICE] = "mine"
    assert (
        "Slice mine, which does not exist"
        in server.run("submit", "-f-", stdin=to_yaml(pinned), check=True).err
    )


def test_a_block_whose_lower_cubes_are_missing_is_not_taken_for_a_small_one(cluster):
    server = cluster(*cube(1), *cube(4))
    assert "will wait in the queue" in server.run("submit", "--topology", "4x8x8", check=True).err
    assert server.run("submit", "--topology", "4x4x20").code == 1


def test_the_queue_is_discovered_unless_that_is_ambiguous(cluster):
    plain = resources.CLUSTER_QUEUE.manifest("cpu", spec={"namespaceSelector": {}})
    stranded = resources.NAMESPACE.manifest("three", labels={labels.DEFAULT_CLASS: "cheap"})
    server = cluster(
        *(resources.NAMESPACE.manifest(name) for name in ("one", "two")),
        *(plain, local_queue("tpu", "one"), local_queue("batch", "one", "cpu")),
        *(local_queue("a", "two"), local_queue("b", "two"), stranded, local_queue("lq", "three")),
    )
    static = to_yaml(changed(jobset(), {("metadata", "labels"): None}))
    found = server.run(*split("submit -f - --topology 4x4x4 -n one -o json"), stdin=static, check=True).json
    assert (found["name"], found["namespace"], found["queue"]) == ("train", "one", "tpu")
    ambiguous = server.run("submit", "--topology", "4x4x4", "-n", "two")
    assert ambiguous.code == 2
    assert "several queues: a, b" in ambiguous.err
    refused = server.run("submit", "--topology", "4x4x4", "-n", "three")
    assert refused.code == 1
    assert "default ComputeClass cheap" in refused.err
    assert len(writes(server)) == 1


def test_a_missing_secret_or_claim_is_refused_but_only_warned_of_in_a_file(cluster):
    server = cluster(*cube(1), resources.SECRET.manifest("hf", "default", data={"token": "czNjcmV0"}))
    wrong = "--secret A=hf:tokn --secret gone --mount pvc:data:/d --service-account sa -v"
    result = server.run("submit", "--topology", "2x2x1", *wrong.split())
    assert (result.code, writes(server)) == (1, [])
    for words in (
        "has no key tokn",
        "no Secret gone",
        "no PersistentVolumeClaim data",
        "no ServiceAccount sa",
    ):
        assert words in result.err
    assert "czNjcmV0" not in result.err
    server.run("submit", "--topology", "2x2x1", "--secret", "A=hf:token", check=True)
    manifest = changed(jobset(), {(*CONTAINER, "envFrom"): [{"secretRef": {"name": "gone"}}]})
    assert "no Secret gone" in server.run("submit", "-f", "-", stdin=to_yaml(manifest), check=True).err
    unranked = changed(jobset("b"), {(*POD, "priorityClassName"): "medium"})
    refused = server.run("submit", "-f", "-", stdin=to_yaml(unranked))
    assert refused.code == 1
    assert "no PriorityClass medium" in refused.err
    server.load([resources.PRIORITY_CLASS.manifest("medium", value=500)])
    assert "priority medium" in server.run("submit", "-f", "-", stdin=to_yaml(unranked), check=True).out


def test_jobs_keep_clear_of_hand_made_slices_in_every_affinity_term(cluster):
    active, forming, free, reusable = (cube(number) for number in (1, 2, 3, 4))
    relabel(active, SLICE, "manual")
    relabel(reusable, SLICE, "s-4x4x4-0123abcd")
    server = cluster(
        *active,
        *forming,
        *free,
        *reusable,
        slice_on("manual", "4x4x4", active),
        slice_on("coming", "4x4x4", forming, state="ACTIVATING"),
        slice_on("s-4x4x4-0123abcd", "4x4x4", reusable, idle_minutes=5),
    )
    either = [
        {"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in (labels.BLOCK, labels.HOSTNAME)
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": either}}
    manifest = changed(jobset(), {(*POD, "affinity"): {"nodeAffinity": required}})
    assert (
        "hand-made Slices coming, manual"
        in server.run("submit", "-f-", stdin=to_yaml(manifest), check=True).err
    )
    server.run("submit", "whole", "--topology", "4x8x8", check=True)

    def allowed(name):
        rules = NodeRules.of(at(stored(server)[name], POD))
        return [rules.selects(nodes[0]["metadata"]["labels"]) for nodes in (active, forming, free, reusable)]

    assert allowed("train") == [False, False, True, True]
    # Barring a cube for good would keep this job from ever starting.
    assert allowed("whole") == [False, True, True, True]


def test_a_name_is_never_replaced_and_a_script_belongs_to_its_job(cluster, tmp_path):
    server = cluster(*cube(1))
    (tmp_path / "run.py").write_text("print(1)\n")
    command = ("submit", "a", "--topology", "2x2x1", "--script", tmp_path / "run.py")
    uid = server.run(*command, "-o", "json", check=True).json["uid"]
    before = stored(server), stored(server, resources.CONFIG_MAP)
    [script] = before[1].values()
    assert script["data"] == {"run.py": "print(1)\n"}
    assert [owner["uid"] for owner in script["metadata"]["ownerReferences"]] == [uid]
    assert at(before[0]["a"], POD)["volumes"][1]["configMap"]["name"] == name_of(script)
    for again in (command, command[:4]):
        result = server.run(*again)
        assert result.code == 1
        assert "JobSet a already exists" in result.err
    assert (stored(server), stored(server, resources.CONFIG_MAP)) == before


def test_a_lost_reply_makes_no_second_job(cluster, tmp_path):
    server, lost = cluster(*cube(1)), set()

    def lose_each_first_reply(request):
        if request.method != "GET" and "dryRun" not in request.query and request.path not in lost:
            lost.add(request.path)
            return LOSE_REPLY
        return None

    (tmp_path / "run.py").write_text("print(1)\n")
    with server.proxy(before=lose_each_first_reply) as proxy:
        result = proxy.run(
            "submit", "--topology=2x2x1", "--script", tmp_path / "run.py", "-ojson", check=True
        )
    assert [item.method for item in writes(server)] == ["POST"] * 4 + ["PATCH"] * 2
    [made], [script] = stored(server).values(), stored(server, resources.CONFIG_MAP).values()
    assert result.json["uid"] == made["metadata"]["uid"] == script["metadata"]["ownerReferences"][0]["uid"]


def test_losing_the_race_for_a_name_leaves_nothing(cluster, tmp_path):
    server = cluster(*cube(1))

    def land_first(request):
        if request.path.endswith("jobsets") and "dryRun" not in request.query:
            server.kube.create(changed(json.loads(request.body), {("metadata", "annotations"): None}))

    (tmp_path / "run.py").write_text("print(1)\n")
    with server.proxy(before=land_first) as proxy:
        result = proxy.run("submit", "--topology", "2x2x1", "--script", tmp_path / "run.py")
    assert (result.code, len(stored(server)), stored(server, resources.CONFIG_MAP)) == (1, 1, {})


def test_companions_are_made_once_and_never_changed(cluster):
    server = cluster(*cube(1))
    service = resources.SERVICE.manifest("peers", spec={"clusterIP": "None", "selector": {"a": "b"}})
    secret = resources.SECRET.manifest("token", stringData={"key": "s3cret"})
    server.load([resources.SECRET.manifest("token", "default", data={"key": "czNjcmV0"})])
    generated = changed(job(), {("metadata", "name"): None, ("metadata", "generateName"): "run-"})
    first = server.run(
        "submit", "-f-", "-ojson", stdin=to_yaml(generated, service, secret, job("a")), check=True
    )
    assert [item["name"][:4] for item in first.json] == ["run-", "a"]
    assert [item.path.rpartition("/")[2] for item in writes(server)] == ["services", "jobs", "jobs"]
    server.run("submit", "-f-", stdin=to_yaml(service, job("b")), check=True)
    other = server.run("submit", "-f-", stdin=to_yaml(job("c"), secret | {"stringData": {"key": "s3cret2"}}))
    assert other.code == 1
    assert "Secret token already exists in namespace default with other content" in other.err
    assert "s3cret" not in other.err
    assert len(writes(server)) == 4
    assert stored(server, resources.JOB)["a"]["metadata"]["labels"][QUEUE] == "lq"


def test_each_kind_of_failure_has_its_exit_code(tpuctl, cluster, small_server):
    command = ("submit", "--topology", "2x2x1")
    bare, server = small_server(), cluster()
    results = [tpuctl(*command), bare.run(*command)]
    for status in (401, 403):
        server.fault("kube-errors", status=status)
        results.append(server.run(*command))
        server.fault("kube-recover")
    assert [result.code for result in results] == [4, 1, 4, 4]
    assert "tpuctl setup" in results[1].err
    assert not any("Unexpected" in result.err for result in results)
