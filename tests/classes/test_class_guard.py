"""The guard of the class `default`, tried by other users of a real API server."""

from tests.classes.manifests import compute_class
from tests.harness import recordings
from tests.harness.background import eventually
from tpuctl.kube.resources import COMPUTE_CLASS

ALL, DEFAULT = COMPUTE_CLASS.path(), COMPUTE_CLASS.path("default")
MERGE = {"Content-Type": "application/merge-patch+json"}
EVERY_VERB = {
    "apiGroups": ["cloud.google.com"],
    "resources": ["computeclasses", "computeclasses/status"],
    "verbs": ["create", "*"],
}


def test_only_admins_can_write_the_default_class(apiserver):
    crd = recordings.crd("cloud.google.com/v1", "ComputeClass", "computeclasses", "Cluster")
    apiserver.load([crd, compute_class("default")])
    # Bob's role allows everything, so only the policy can stop him. Alice has no role but the guard's.
    bob, alice = apiserver.user("bob", [EVERY_VERB]), apiserver.user("alice")

    def edit(user, query=""):
        return user.request("PATCH", DEFAULT + query, {"spec": {"description": "mine"}}, MERGE)

    def guard(*arguments):
        return apiserver.run("classes", "guard", *arguments, "--yes", "-o", "json", check=True).json

    assert (edit(bob, "?dryRun=All").status, edit(alice).status) == (200, 403)
    admins = (
        "--admin",
        "user:alice",
        "--admin",
        "group:o'neil\"s\\é",
        "--admin",
        "serviceaccount:ci/deployer",
    )
    first = guard(*admins)
    assert [change["action"] for change in first["changes"]] == ["created"] * 4
    assert "bob" in next(item["message"] for item in first["findings"] if item["rule"] == "guard-refuses")
    eventually(lambda: edit(bob, "?dryRun=All").status == 403)
    assert {change["action"] for change in guard(*admins)["changes"]} == {"unchanged"}

    for refused in (edit(bob), bob.request("DELETE", DEFAULT), bob.request("DELETE", ALL)):
        assert refused.status == 403
        assert "may change this class" in refused.json()["message"]
    assert bob.request("POST", ALL, compute_class("other")).status == 201
    assert bob.request("PATCH", f"{DEFAULT}/status", {"status": {}}, MERGE).status == 200
    assert edit(alice).status == 200
    assert alice.request("DELETE", COMPUTE_CLASS.path("other")).status == 403
    assert alice.request("DELETE", DEFAULT).status == 200
    recreated = bob.run("classes", "create", "default", "--rule", "spot", "--yes")
    assert (recreated.code, "may change this class" in recreated.err) == (1, True)

    assert [change["action"] for change in guard("--remove")["changes"]] == ["deleted"] * 4
    again = apiserver.run("classes", "guard", "--remove", check=True)
    assert (again.out, "no guard to remove" in again.err) == ("", True)
    eventually(lambda: bob.request("POST", ALL, compute_class("default")).status == 201)
