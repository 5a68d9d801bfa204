"""The small API server, held to a real one: every test runs on both."""

import base64
import json
import secrets

import aiohttp
import pytest
from aiohttp import web

from tests.harness import background, recordings
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
CHANNELS = "v4.channel.k8s.io"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@pytest.fixture(scope="module", params=["small", "real"])
def server(request):
    if request.param == "small":
        started = request.getfixturevalue("small_server")()
    else:
        started = request.getfixturevalue("apiserver")
    crd = recordings.crd("example.com/v1", "Widget", "widgets")
    state = {"name": "State", "type": "string", "jsonPath": '.spec.parts[?(@.type=="main")].state'}
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = [state]
    started.load([crd])
    return started


@pytest.fixture
def api(server):
    """Sends a request, expects `code`, and decodes the reply. `NS` stands for a new namespace."""

    def call(method, path, body=None, media="application/json", code=None, **headers):
        path = path.replace("/NS", f"/namespaces/{call.namespace}")
        answer = server.request(method, path, body, {"Content-Type": media} | headers)
        assert answer.status == code if code else answer.status < 300, answer.data
        return answer.json()

    call.namespace = f"test-{secrets.token_hex(4)}"
    call("POST", "/api/v1/namespaces", named(call.namespace))
    call("POST", "/api/v1/NS/serviceaccounts", named("default"))
    return call


def named(name, **metadata):
    return {"metadata": {"name": name, **metadata}}


def widget(name, spec=None, **metadata):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "spec": spec or {}} | named(name, **metadata)


def pod(name, node=None, **metadata):
    containers = [{"name": "main", "image": "image"}]
    return named(name, **metadata) | {"spec": {"nodeName": node, "containers": containers}}


def node(name, address, port):
    kubelet = {"daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
    return named(name) | {"status": {"addresses": [{"type": "InternalIP", "address": address}]} | kubelet}


def names(listing):
    return [item["metadata"]["name"] for item in listing["items"]]


def test_refusals_are_worded_alike(server, api):
    maps = "/api/v1/NS/configmaps"
    first = api("POST", maps, named("one"))
    api("PUT", f"{maps}/one", first | {"data": {"a": "1"}})

    missing = api("GET", "/apis/example.com/v1/NS/widgets/none", code=404)
    assert missing["message"] == 'widgets.example.com "none" not found'
    assert missing["details"] == {"name": "none", "group": "example.com", "kind": "widgets"}
    taken = api("POST", maps, named("one"), code=409)
    assert (taken["reason"], taken["message"]) == ("AlreadyExists", 'configmaps "one" already exists')
    stale = api("PUT", f"{maps}/one", first | {"data": {"a": "2"}}, code=409)
    assert stale["message"].startswith('Operation cannot be fulfilled on configmaps "one": the object has')
    homeless = api("POST", "/api/v1/namespaces/nowhere/configmaps", named("one"), code=404)
    assert homeless["message"] == 'namespaces "nowhere" not found'
    assert api("POST", maps, named("Not_A_Name"), code=422)["reason"] == "Invalid"
    assert api("POST", maps, named("long", labels={"a": "x" * 64}), code=422)["reason"] == "Invalid"
    api("POST", maps, named("odd", labels=["a"]), code=400)
    api("GET", f"{maps}?labelSelector=a%20in", code=400)
    api("GET", maps, code=401, Authorization="Bearer wrong")
    no_api = server.request("GET", "/apis/none.example.com/v1/things")
    assert (no_api.status, no_api.data) == (404, b"404 page not found\n")


def test_lists_select_and_page(api):
    pods = "/api/v1/NS/pods"
    for name, host, labels in [("a", "n1", {"x": "1"}), ("b", "n2", {"x": "2"}), ("c", None, {})]:
        api("POST", pods, pod(name, host, labels=labels))
    api("POST", f"{pods}?dryRun=All", pod("d"))

    for query, expected in {
        "labelSelector=x": "ab",
        "labelSelector=!x": "c",
        "labelSelector=x!=1": "bc",
        "labelSelector=x in (1, 2),x notin (2)": "a",
        "fieldSelector=spec.nodeName=n2": "b",
        "fieldSelector=spec.nodeName!=,status.phase=Pending": "ab",
    }.items():
        assert "".join(names(api("GET", f"{pods}?{query}"))) == expected, query
    first = api("GET", f"{pods}?limit=2")
    rest = api("GET", f"{pods}?limit=2&continue={first['metadata']['continue']}")
    assert (names(first), names(rest), rest["metadata"].get("continue")) == (["a", "b"], ["c"], None)
    partial = api("GET", pods, Accept="application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
    assert names(partial) == ["a", "b", "c"]
    assert "spec" not in partial["items"][0]
    generated = api("POST", pods, pod(None, generateName="e-"))["metadata"]["name"]
    assert (generated[:2], len(generated)) == ("e-", 7)


def test_a_watch_resumes_and_follows_its_selector(server, api):
    maps = f"/api/v1/namespaces/{api.namespace}/configmaps"
    since = api("POST", maps, named("early", labels={"x": "1"}))["metadata"]["resourceVersion"]
    api("POST", maps, named("late"))
    for patch in [{"x": "1"}, {"y": "1"}, {"y": "1"}, {"x": None}]:
        api("PATCH", f"{maps}/late", named("late", labels=patch), MERGE)
    path = f"{maps}?watch=true&labelSelector=x&resourceVersion={since}"
    stream = server.request("GET", path, preload_content=False)
    api("DELETE", f"{maps}/early")

    events = [json.loads(line) for _, line in zip(range(4), stream, strict=False)]
    stream.close()
    seen = [(event["type"], event["object"]["metadata"]["name"]) for event in events]
    assert seen == [("ADDED", "late"), ("MODIFIED", "late"), ("DELETED", "late"), ("DELETED", "early")]
    present = server.request("GET", f"{maps}?watch=1&resourceVersion=0&timeoutSeconds=1").json()
    assert (present["type"], present["object"]["metadata"]["name"]) == ("ADDED", "late")


def test_the_small_server_forgets_old_revisions(small_server):
    server = small_server({"apiVersion": "v1", "kind": "Node"} | named(f"n{index}") for index in range(3000))
    event = server.request("GET", "/api/v1/nodes?watch=1&resourceVersion=10").json()
    assert (event["type"], event["object"]["reason"], event["object"]["code"]) == ("ERROR", "Expired", 410)


def test_status_and_spec_are_written_apart(api):
    one = "/apis/example.com/v1/NS/widgets/one"
    created = api("POST", one.removesuffix("/one"), widget("one", {"size": 1}) | {"status": {"ok": 0}})
    assert "status" not in created

    both = {"spec": {"size": 2}, "status": {"ok": 1}}
    after = api("PATCH", f"{one}/status", both, MERGE)
    assert (after["spec"], after["status"], after["metadata"]["generation"]) == ({"size": 1}, {"ok": 1}, 1)
    after = api("PATCH", one, both | {"status": {"ok": 2}}, MERGE)
    assert (after["spec"], after["status"], after["metadata"]["generation"]) == ({"size": 2}, {"ok": 1}, 2)
    guarded = [{"op": "test", "path": "/spec/size", "value": 2}, {"op": "remove", "path": "/spec/size"}]
    assert api("PATCH", one, guarded, JSON_PATCH)["spec"] == {}
    api("PATCH", one, guarded, JSON_PATCH, code=422)
    api("PATCH", one, both, STRATEGIC, code=415)
    api("PATCH", one, named("one", resourceVersion=created["metadata"]["resourceVersion"]), MERGE, code=409)


def test_apply_tracks_who_owns_what(api):
    path = "/apis/apps/v1/NS/deployments/web"

    def apply(image, *, code=None, query="", **labels):
        template = {
            "metadata": {"labels": {"app": "web"}},
            "spec": {"containers": [{"name": "main", "image": image}]},
        }
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec} | named("web", labels=labels)
        return api("PATCH", f"{path}?fieldManager=ours{query}", manifest, APPLY, code)

    def edit(*containers):
        patch = {"spec": {"template": {"spec": {"containers": containers}}}}
        return api("PATCH", f"{path}?fieldManager=theirs", patch, STRATEGIC)

    def images(deployment):
        return {each["name"]: each["image"] for each in deployment["spec"]["template"]["spec"]["containers"]}

    apply("v1", code=201, kept="1", dropped="1")
    edited = edit({"name": "side", "image": "car"})
    assert apply("v1", kept="1", dropped="1")["metadata"] == edited["metadata"]
    after = apply("v2", kept="1")
    assert (images(after), after["metadata"]["labels"]) == ({"main": "v2", "side": "car"}, {"kept": "1"})
    managers = {(entry["manager"], entry["operation"]) for entry in after["metadata"]["managedFields"]}
    assert managers == {("ours", "Apply"), ("theirs", "Update")}

    edit({"name": "main", "image": "patched"})
    assert apply("v2", code=409)["message"] == (
        'Apply failed with 1 conflict: conflict with "theirs" using apps/v1: '
        '.spec.template.spec.containers[name="main"].image'
    )
    assert images(apply("v2", query="&force=true&dryRun=All"))["main"] == "v2"
    assert images(api("GET", path))["main"] == "patched"
    apply("v2", query="&force=true")
    assert images(edit({"name": "side", "$patch": "delete"})) == {"main": "v2"}


def test_deletion_waits_for_finalizers_and_kubelets(api):
    widgets, pods = "/apis/example.com/v1/NS/widgets", "/api/v1/NS/pods"
    api("POST", widgets, widget("held", finalizers=["example.com/hold"]))
    api("DELETE", f"{widgets}/held", {"preconditions": {"uid": "another"}}, code=409)
    assert "deletionTimestamp" in api("DELETE", f"{widgets}/held")["metadata"]
    api("PATCH", f"{widgets}/held", named("held", finalizers=None), MERGE)
    api("GET", f"{widgets}/held", code=404)

    api("POST", widgets, widget("parent"))
    parent = api("DELETE", f"{widgets}/parent", {"propagationPolicy": "Foreground"})
    assert parent["metadata"]["finalizers"] == ["foregroundDeletion"]

    for name in ("bound", "unbound"):
        api("POST", pods, pod(name))
    api("POST", f"{pods}/bound/binding", named("bound") | {"target": {"name": "node"}})
    api("DELETE", pods)
    assert names(api("GET", pods)) == ["bound"]
    api("DELETE", f"{pods}/bound", {"gracePeriodSeconds": 0})
    assert names(api("GET", pods)) == []

    api("DELETE", f"/api/v1/namespaces/{api.namespace}")
    assert api("GET", "/api/v1/NS")["status"]["phase"] == "Terminating"


def test_a_crd_brings_its_api_and_takes_it_away(server, api):
    gadgets = "/apis/gadgets.example.com/v1/gadgets"
    crd = recordings.crd("gadgets.example.com/v1", "Gadget", "gadgets", "Cluster")
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v2", "storage": False})
    server.load([crd])
    gadget = {"apiVersion": "gadgets.example.com/v1", "kind": "Gadget"} | named("one")
    background.eventually(lambda: server.request("POST", gadgets, gadget).status == 201)
    assert api("GET", gadgets.replace("v1", "v2"))["items"][0]["apiVersion"] == "gadgets.example.com/v2"
    conditions = api("GET", f"{CRDS}/gadgets.gadgets.example.com")["status"]["conditions"]
    assert ("Established", "True") in [(each["type"], each["status"]) for each in conditions]

    api("DELETE", f"{CRDS}/gadgets.gadgets.example.com")
    background.eventually(lambda: server.request("GET", gadgets).status == 404)


def test_webhooks_mutate_deny_and_fail_closed(server, api):
    async def review(request):
        asked = await request.json()
        patch = json.dumps([{"op": "add", "path": "/spec/seen", "value": True}]).encode()
        verdict = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        if asked["request"]["name"] == "bad":
            verdict = {"allowed": False, "status": {"message": "no", "code": 403}}
        return web.json_response(asked | {"response": verdict | {"uid": asked["request"]["uid"]}})

    widgets = f"/apis/example.com/v1/namespaces/{api.namespace}/widgets"
    authority, application = Authority(), web.Application()
    application.router.add_post("/review", review)
    api(
        "POST",
        "/api/v1/NS/services",
        named("hook") | {"spec": {"type": "ExternalName", "externalName": "localhost"}},
    )
    with background.entered(
        listening(application, authority.server_context(f"hook.{api.namespace}.svc"))
    ) as url:
        service = {
            "name": "hook",
            "namespace": api.namespace,
            "path": "/review",
            "port": int(url.split(":")[2]),
        }
        rule = {
            "operations": ["CREATE"],
            "apiGroups": ["example.com"],
            "apiVersions": ["*"],
            "resources": ["*"],
        }
        webhook = {
            "name": "hook.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": service, "caBundle": base64.b64encode(authority.ca_pem).decode()},
            "rules": [rule],
            "objectSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}},
        }
        api("POST", WEBHOOKS, named(api.namespace) | {"webhooks": [webhook]})
        background.eventually(lambda: api("POST", f"{widgets}?dryRun=All", widget("a"))["spec"].get("seen"))
        denied = api("POST", widgets, widget("bad"), code=403)
        assert denied["message"] == 'admission webhook "hook.example.com" denied the request: no'
    assert (
        'failed calling webhook "hook.example.com"' in api("POST", widgets, widget("b"), code=500)["message"]
    )
    assert api("POST", widgets, widget("c", labels={"exempt": ""}))["spec"] == {}


def test_logs_exec_and_port_forward_reach_the_kubelet(server, api):
    async def echo_address(request):
        if request.path.startswith("/containerLogs"):
            return web.Response(text=request.path_qs)
        socket = web.WebSocketResponse(protocols=[CHANNELS])
        await socket.prepare(request)
        await socket.send_bytes(await socket.receive_bytes() + request.path_qs.encode())
        return socket

    async def converse(path):
        headers = {"Authorization": f"Bearer {server.token}"}
        async with (
            aiohttp.ClientSession(headers=headers) as client,
            client.ws_connect(server.url + path, protocols=[CHANNELS], ssl=server.tls) as socket,
        ):
            await socket.send_bytes(b"at ")
            return (await socket.receive_bytes()).decode()

    kubelet, one = web.Application(), f"/api/v1/namespaces/{api.namespace}/pods/one"
    kubelet.router.add_get("/{path:.*}", echo_address)
    with background.entered(listening(kubelet, server.authority.server_context())) as url:
        api("POST", "/api/v1/nodes", node("near", "127.0.0.1", int(url.split(":")[2])))
        api("POST", "/api/v1/NS/pods", pod("one", "near"))
        log = server.request("GET", f"{one}/log?tailLines=3").data.decode()
        executed = background.run(converse(f"{one}/exec?command=ls&command=-l&stdout=true"))
        forwarded = background.run(converse(f"{one}/portforward?ports=8443"))
    assert log == f"/containerLogs/{api.namespace}/one/main?tailLines=3"
    assert executed == f"at /exec/{api.namespace}/one/main?command=ls&command=-l&output=1"
    assert forwarded == f"at /portForward/{api.namespace}/one?port=8443"


def test_no_server_dials_a_node_beyond_loopback(api):
    api("POST", "/api/v1/nodes", node("far", "127.0.0.2", 1))  # stands for any address but our own
    api("POST", "/api/v1/NS/pods", pod("one", "far"))
    assert "only loopback" in api("GET", "/api/v1/NS/pods/one/log", code=500)["message"]


def test_tokens_and_reviews(api):
    token = api("POST", "/api/v1/NS/serviceaccounts/default/token", {"spec": {}})["status"]["token"]
    review = api(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, Authorization=f"Bearer {token}"
    )
    assert review["status"]["userInfo"]["username"] == f"system:serviceaccount:{api.namespace}:default"
    question = {"spec": {"resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    assert api("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question)["status"][
        "allowed"
    ]


def test_kubectl_applies_gets_and_deletes(server, api, tool):
    tool("kubectl")

    def kubectl(*args, **options):
        result = server.kubectl("-n", api.namespace, *args, check=True, **options)
        assert result.err == ""
        return result.out

    def apply(value):
        settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {value: value}} | named("one")
        return kubectl("apply", "-f-", stdin=json.dumps(settings) + json.dumps(widget("one", {value: 1})))

    assert apply("old") == "configmap/one created\nwidget.example.com/one created\n"
    assert apply("new") == "configmap/one configured\nwidget.example.com/one configured\n"
    assert kubectl("get", "cm,widgets", "-o=jsonpath={..data}{..spec}") == '{"new":"new"}{"new":1}'
    parts = [{"type": "spare", "state": "idle"}, {"type": "main", "state": "busy"}]
    api("POST", "/apis/example.com/v1/NS/widgets", widget("two", {"parts": parts}))
    assert kubectl("get", "widgets").split() == ["NAME", "STATE", "one", "two", "busy"]
    kubectl("create", "namespace", f"{api.namespace}-2")
    kubectl("create", "secret", "generic", "key", f"--from-literal=long={'x' * 300}")
    assert api("GET", "/api/v1/NS/secrets/key")["data"] == {"long": base64.b64encode(b"x" * 300).decode()}
    kubectl("create", "configmap", "two", "--from-literal=a=1", "--from-literal=b=2")
    assert api("GET", "/api/v1/NS/configmaps/two")["data"] == {"a": "1", "b": "2"}
    assert kubectl("auth", "can-i", "list", "pods") == "yes\n"
    kubectl("delete", "widget", "two", "one")
    assert names(api("GET", "/apis/example.com/v1/NS/widgets")) == []
