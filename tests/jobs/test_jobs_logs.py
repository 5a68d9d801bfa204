"""Logs from a kubelet that the test controls."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.harness import background, servers
from tests.jobs.scenes import Scene, condition, exited, pod
from tpuctl.jobs.logs.following import MOST_CONNECTIONS
from tpuctl.kube import resources
from tpuctl.sandbox.serving import listening


class Kubelet:
    """Every pod's log starts with `hello`. All lines fall in one second, so any resumed read repeats them."""

    def __init__(self):
        self.logs = defaultdict(lambda: [b"hello"])
        self.open = self.most_open = self.cuts = 0

    async def serve(self, request):
        if "broken" in request.match_info["container"]:
            raise web.HTTPBadRequest(text="no log file")
        lines, cuts = self.logs[request.match_info["pod"]], self.cuts
        sent = max(0, len(lines) - int(request.query.get("tailLines", len(lines))))
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            response = web.StreamResponse()
            await response.prepare(request)
            while request.transport and cuts == self.cuts:
                for sent in range(sent + 1, len(lines) + 1):  # noqa: B020
                    await response.write(b"2027-01-01T00:00:00.%09dZ %s\n" % (sent // 2, lines[sent - 1]))
                if "follow" not in request.query:
                    break
                await asyncio.sleep(0.05)
            return response
        finally:
            self.open -= 1

    @asynccontextmanager
    async def running(self):
        application = web.Application()
        application.add_routes([web.get("/containerLogs/{namespace}/{pod}/{container}", self.serve)])
        async with listening(application, servers._authority().server_context()) as url:
            yield int(url.rpartition(":")[2])


@pytest.fixture
def cluster(lab):
    kubelet, scene = Kubelet(), Scene("life-3-admitted")
    scene.remove("Node")
    scene.group["replicas"] = 8
    with background.entered(kubelet.running()) as port, lab.small_server(scene.objects) as server:
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        server.load([resources.NODE.manifest("node", status=status)])
        server.kubelet = kubelet
        server.add = lambda *pods: server.load([p | {"spec": p["spec"] | {"nodeName": "node"}} for p in pods])
        yield server


def finish(server):
    status = {"status": {"conditions": [condition("Completed")]}}
    server.kube.patch(resources.JOBSET, "train", "default", status, subresource="status")


def test_choosing_workers(cluster):
    def logs(*options):
        return cluster.run("jobs", "logs", "train", *options)

    assert logs().code == 3
    cluster.add(pod(0), pod(2), pod(10), pod(65, "Failed", exited(1)), pod(0, attempt=1))
    cluster.kubelet.logs["train-worker-0-0-a1"] += [
        b"\x1b[31mred\x1b[0m \x1b]0;title\x07 \xc2\x9b \xff [b]x\r"
    ]
    cluster.kubelet.logs["train-worker-1-1-a0"] += [b"Traceback"]
    assert logs().out == "hello\nred \\x1b]0;title\\x07 \\x9b \ufffd [b]x\n"
    assert logs("--worker", "10,1-2").out == "[train-worker-0-2-a0] hello\n[train-worker-0-10-a0] hello\n"
    line = logs("--failed", "--tail", "1", "-o", "json").json
    assert (line["worker"], line["text"]) == (65, "Traceback")
    for bad in ("--worker 512", "--worker 3-1", "-c nope", "-c nope --all -f"):
        assert logs(*bad.split()).code == 2
    assert logs("--pod", "train-worker-0-2-a0").out == "hello\n"
    for follow in ((), ("-f", "--timeout", "30s")):
        typo = logs("--pod", "train-worker-0-2", *follow)
        assert (typo.code, "Choose from: train-worker-0-0-a0" in typo.err) == (3, True)


def test_one_unreadable_pod_does_not_hide_the_rest(cluster):
    broken = pod(0)
    broken["spec"]["containers"][0]["name"] = "broken"
    cluster.add(broken, pod(1))
    result = cluster.run("jobs", "logs", "train", "--all")
    assert (result.code, result.out) == (1, "[train-worker-0-1-a0] hello\n")
    assert "train-worker-0-0-a0" in result.err


def test_following_gives_each_line_once_across_a_drop_and_a_restart(cluster):
    log = cluster.kubelet.logs["train-worker-0-0-a0"]
    log += [b"same", b"same"]
    cluster.add(pod(0))
    with cluster.popen("jobs", "logs", "train", "-f", "--tail", "2", "--timeout", "200s") as process:
        assert [process.stdout.readline() for _ in range(2)] == ["same\n"] * 2
        cluster.kubelet.cuts += 1
        log.append(b"after the drop")
        assert process.stdout.readline() == "after the drop\n"
        cluster.kubelet.logs["train-worker-0-0-a1"] += [b"2", b"3"]
        cluster.add(pod(0, attempt=1))
        assert [process.stdout.readline() for _ in range(3)] == ["hello\n", "2\n", "3\n"]
        cluster.kubelet.logs["train-worker-0-0-a1"].append(b"last")
        finish(cluster)
        assert (process.stdout.read(), process.wait()) == ("last\n", 0)


def test_following_ends_when_kueue_gives_up_on_the_job(cluster):
    cluster.add(pod(0))
    with cluster.popen("jobs", "logs", "train", "-f", "--timeout", "60s") as process:
        assert process.stdout.readline() == "hello\n"
        [name] = (item["metadata"]["name"] for item in cluster.kube.list(resources.WORKLOAD, into=dict))
        status = {"status": {"admissionChecks": [{"name": "slices", "state": "Rejected"}]}}
        cluster.kube.patch(resources.WORKLOAD, name, "default", status, subresource="status")
        assert process.wait() == 0


def test_following_512_pods_keeps_few_connections_and_admits_what_it_missed(cluster):
    cluster.add(*map(pod, range(512)))
    with cluster.popen("jobs", "logs", "train", "--all", "-f", "-o", "json", "--timeout", "250s") as process:
        lines = [process.stdout.readline() for _ in range(512)]
        assert cluster.kubelet.most_open <= MOST_CONNECTIONS
        cluster.request(
            "DELETE", resources.POD.path("train-worker-7-63-a0", "default"), {"gracePeriodSeconds": 0}
        )
        assert "1 container went away" in process.stderr.readline()
        for log in cluster.kubelet.logs.values():
            log.append(b"bye")
        # A pod that is being deleted does not wait for its turn, which would come last.
        cluster.request(
            "DELETE", resources.POD.path("train-worker-7-61-a0", "default"), {"gracePeriodSeconds": 600}
        )
        while (line := json.loads(lines[-1]))["worker"] != 509 or line["text"] != "bye":
            lines.append(process.stdout.readline())
        assert len(lines) < 512 + 450
        # A worker's old pod is read to its end, although a new one has taken its number.
        cluster.add(pod(510, "Pending", {"waiting": {}}, attempt=1))
        finish(cluster)
        lines += process.stdout.readlines()
        assert process.wait() == 0
    seen = Counter((line["worker"], line["text"]) for line in map(json.loads, lines))
    assert seen == {(worker, text): 1 for worker in range(511) for text in ("hello", "bye")} | {
        (511, "hello"): 1
    }
