"""list, describe, delete and explain, on a cluster whose state is written down here."""

import pytest

from tests.classes.manifests import (
    compute_class,
    condition,
    namespace,
    pod,
    requiring,
    rules_of,
    selecting,
    text,
    workload,
)
from tests.harness import recordings
from tpuctl.kube import resources
from tpuctl.tpu import labels

HEALTHY = condition("Health", "True", "Health")
CRD = recordings.crd("cloud.google.com/v1", "ComputeClass", "computeclasses", "Cluster")


def judged(name, *conditions, **status):
    rules = ({"machineFamily": "n2", "priorityScore": 1}, {"machineFamily": "n4", "priorityScore": 9})
    return compute_class(name, *rules) | {"status": {"conditions": list(conditions), **status}}


def node(name, owner, index):
    notes = {labels.CLASS_RULE_INDEX: index} if index else {}
    return resources.NODE.manifest(name, labels=selecting(owner), annotations=notes)


def replica(name, deployment):
    manifest = pod(name, "team", nodeSelector=selecting("batch"), nodeName="n0")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{deployment}-5d9", "uid": "1"}
    manifest["metadata"] |= {"labels": {"pod-template-hash": "5d9"}, "ownerReferences": [owner]}
    return manifest


@pytest.fixture(scope="module")
def server(small_server):
    resting = [
        {"identifier": "1", "conditions": [condition("ProvisioningSuspended", "True", "QuotaExceeded")]}
    ]
    waiting = pod("waiting", affinity=requiring(labels.COMPUTE_CLASS, "batch"))
    waiting["metadata"]["uid"] = "w"
    unschedulable = condition("PodScheduled", "False", "Unschedulable", "0/5 nodes are available.")
    return small_server(
        [
            CRD,
            namespace("team", {labels.DEFAULT_CLASS_NON_DAEMONSET: "batch"}),
            namespace("both", {labels.DEFAULT_CLASS: "batch", labels.DEFAULT_CLASS_NON_DAEMONSET: "gone"}),
            judged(
                "batch",
                HEALTHY,
                condition("CrdMisconfigured", "False", "Fine"),
                priorityStatuses=resting,
                resourceInfo=[{"name": "cpu", "currentUtilizationPercentage": 40}, {}],
            ),
            judged(
                "broken",
                condition("Health", "False", "Health"),
                condition("CrdMisconfigured", "True", "Novel"),
            ),
            judged("loose", HEALTHY, condition("NodepoolMisconfigured", "True", "NoRuleMatching")),
            compute_class("fresh"),
            compute_class("nightly"),
            compute_class("default"),
            compute_class("autopilot"),
            *(
                node(f"n{n}", "batch", index)
                for n, index in enumerate(["1", "0", "0", "ccc_scale_up_anyway", ""])
            ),
            node("idle", "loose", "ccc_no_rule_matching"),
            workload(resources.DEPLOYMENT, "web", "team"),
            replica("web-5d9-a", "web"),
            replica("web-5d9-b", "web"),
            pod("older", "team", nodeName="n0"),
            pod("lost", nodeSelector=selecting("gone"), schedulingGates=[{"name": "kueue"}]),
            pod("done", nodeSelector=selecting("fresh")) | {"status": {"phase": "Succeeded"}},
            resources.CRON_JOB.manifest(
                "report",
                "default",
                spec={"jobTemplate": workload(resources.JOB, "j", nodeSelector=selecting("nightly"))},
            ),
            waiting | {"status": {"phase": "Pending", "conditions": [unschedulable]}},
            resources.EVENT.manifest(
                "e",
                "default",
                involvedObject={"kind": "Pod", "name": "waiting", "uid": "w"},
                reason="NotTriggerScaleUp",
                message="no.scale.up.nap.ccc.pod.incompatible",
            ),
        ]
    )


def test_list_reads_health_the_right_way_round_and_counts_fallbacks(server):
    found = {item["name"]: item for item in server.run("classes", "list", "-o", "json", check=True).json}
    assert {name: (found[name]["health"], rules_of(found[name]["problems"])) for name in list(found)[:5]} == {
        "batch": ("healthy", ["QuotaExceeded"]),
        "broken": ("unhealthy", ["Novel"]),
        "default": ("unknown", []),
        "fresh": ("unknown", []),
        "loose": ("healthy", ["NoRuleMatching"]),
    }
    assert [name for name, item in found.items() if item["built_in"]] == ["autopilot"]
    batch = found["batch"]
    assert [(rule["index"], rule["nodes"], rule["state"]) for rule in batch["rules"]] == [
        (1, 1, "resting"),
        (0, 2, None),
    ]
    assert (batch["nodes"], batch["fallback_nodes"]) == (5, 3)
    assert batch["other_nodes"] == {"scale-up-anyway": 1, "not-evaluated": 1}
    assert batch["utilization"] == {"cpu": 40}
    assert batch["namespaces"] == ["both", "team"]
    assert [tuple(user.values()) for user in batch["workloads"]] == [
        ("Deployment", "team", "web", 2),
        ("Pod", "default", "waiting", 1),
    ]


def test_tables(server):
    assert "autopilot (built-in)" in server.run("classes", "list", check=True).out
    described = server.run("classes", "describe", "batch", check=True).out
    assert "Deployment team/web (2 pods)" in described
    assert described.index("family n4") < described.index("family n2")
    missing = server.run("classes", "describe", "bacth")
    assert (missing.code, "Did you mean batch?" in missing.err) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("fresh", "batch", "--force"), "in use by namespace both, namespace team, Deployment team/web"),
        (("nightly", "--force"), "in use by CronJob default/report"),
        (("autopilot", "--force"), "built into GKE"),
        (("default", "--force"), "may be the cluster's default"),
        (("loose",), "still has 1 node"),
        (("fresh",), "not made by tpuctl"),
    ],
)
def test_delete_refuses(server, arguments, said):
    result = server.run("classes", "delete", *arguments, "--yes")
    assert (result.code, said in result.err) == (1, True), result.err
    assert not [request for request in server.requests if request.method == "DELETE"]


def test_nothing_is_deleted_when_use_is_unknown(server):
    server.fault("kube-errors", status=403, path="statefulsets")
    try:
        assert server.run("classes", "describe", "fresh", "-o", "json").json["workloads"] is None
        assert server.run("classes", "delete", "fresh", "--force", "--yes").code == 4
        assert server.run("classes", "default", "fresh", "-n", "both", "--yes").code == 4
    finally:
        server.fault("kube-recover")


def explain(server, *arguments, **options):
    return server.run("classes", "explain", *arguments, "-o", "json", check=True, **options).json


def test_explain_says_why_a_pod_waits(server):
    waiting = explain(server, "waiting")
    assert (waiting["compute_class"], waiting["source"]) == ("batch", "own")
    assert [rule["index"] for rule in waiting["rules"]] == [1, 0]
    assert "stay Pending" in waiting["if_all_fail"]
    assert rules_of(waiting["findings"]) == ["NotTriggerScaleUp", "QuotaExceeded", "pod-unschedulable"]
    assert "No rule makes a node that fits" in waiting["findings"][-1]["fix"]
    assert rules_of(explain(server, "lost")["findings"]) == ["class-missing", "pod-gated"]


def test_explain_follows_the_precedence(server):
    assert explain(server, "web-5d9-a", "-n", "team")["source"] == "namespace"
    older = explain(server, "older", "-n", "team")
    assert (older["source"], rules_of(older["findings"])) == ("unknown", ["default-new-pods"])
    stream = text(
        workload(resources.DEPLOYMENT, "own", "team", nodeSelector=selecting("Balanced")),
        workload(resources.DEPLOYMENT, "inherits", "team"),
        workload(resources.DAEMON_SET, "skipped", "team"),
        workload(resources.DEPLOYMENT, "torn", "both"),
        workload(resources.DAEMON_SET, "agent", "both"),
    )
    results = explain(server, "-f", "-", stdin=stream)
    assert [(item["compute_class"], item["source"]) for item in results] == [
        ("Balanced", "own"),
        ("batch", "namespace"),
        ("default", "unknown"),
        (None, "unknown"),
        ("batch", "namespace"),
    ]
    assert results[0]["findings"] == []


def test_defaults_are_shown_without_google(server):
    shown = server.run("classes", "default", "-o", "json", check=True).json
    assert (shown["cluster"]["switch"], shown["cluster"]["class_exists"]) == ("unknown", True)
    assert shown["namespaces"][1] == {"namespace": "team", "all_pods": None, "non_daemonset": "batch"}
    assert rules_of(shown["findings"]) == ["class-missing", "default-ambiguous"]


def test_a_cluster_without_the_api_says_so(small_server):
    result = small_server().run("classes", "create", "a", "--rule", "spot")
    assert (result.code, "has no ComputeClasses" in result.err) == (3, True)
