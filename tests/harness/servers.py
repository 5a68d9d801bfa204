"""API servers, small and real, each with a shell that points at it."""

import asyncio
import base64
import functools
import itertools
import json
import secrets
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3
from aiohttp import web
from yarl import URL

from tests.harness import background
from tests.harness.process import Shell
from tests.harness.tools import find_tool
from tpuctl.kube.client import Kube
from tpuctl.kube.config import load_kubeconfig
from tpuctl.sandbox import environment
from tpuctl.sandbox.apiserver.gate import INTERNAL_USER, Gate
from tpuctl.sandbox.apiserver.server import ApiServer
from tpuctl.sandbox.apiserver.staging import gate_faults
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening, relay, streaming_client

LOSE_REPLY = object()
_RBAC = "rbac.authorization.k8s.io"
_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes


def _client(kubeconfig):
    return Kube(load_kubeconfig(str(kubeconfig)).require_current())


class Server(Shell):
    """Whatever the KUBECONFIG of `env` points at."""

    def __init__(self, env):
        super().__init__(env)
        self.kubeconfig = Path(env["KUBECONFIG"])
        config = json.loads(self.kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self.context = config["current-context"]
        self.url, self.token = cluster["server"], config["users"][0]["user"]["token"]
        self.ca_pem = base64.b64decode(cluster["certificate-authority-data"])
        self.tls = ssl.create_default_context(cadata=self.ca_pem.decode())
        self._http = urllib3.PoolManager(ssl_context=self.tls, retries=False, maxsize=8, timeout=90)

    @functools.cached_property
    def kube(self):
        return _client(self.kubeconfig)

    def kubectl(self, *args, **options):
        return self.program(find_tool("kubectl"), *args, **options)

    def request(self, method, path, body=None, headers=None, **options):
        """One raw request, answered with urllib3's response."""
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return self._http.request(method, self.url + path, json=body, headers=headers, **options)

    @contextmanager
    def proxy(self, before=None):
        """The same cluster through a proxy that keeps `.requests` and can stage `.fault(...)`.

        `before(request)` runs, on a thread, ahead of each request: a place to stage a race.
        If it returns LOSE_REPLY, the request is carried out and the connection then cut.
        """
        credentials = {"Authorization": f"Bearer {self.token}"}

        def backend(gate, client):
            async def handle(request):
                url = URL(self.url + request.raw_path, encoded=True)
                return await relay(request, client, url, credentials.items(), ssl=self.tls)

            return handle

        with _hosted(self.env, self.context, backend, before) as proxy:
            yield proxy


class Hosted(Server):
    """A server in this process. `.requests` is what it was asked, leaving out `.kube`'s calls."""

    def __init__(self, env, internal_kubeconfig, requests, faults):
        super().__init__(env)
        self.authority = _authority()
        self.requests, self._internal, self._faults = requests, internal_kubeconfig, faults

    @functools.cached_property
    def kube(self):
        return _client(self._internal)

    def fault(self, name, /, **arguments):
        return self._faults[name].apply({key: str(value) for key, value in arguments.items()})


@contextmanager
def small_server(env, objects=()):
    """The sandbox's API server with no controllers. `.load(objects)` keeps UIDs and status."""
    made = []

    def backend(gate, client):
        made.append(ApiServer(gate, client, _authority().client_context()))
        return made[0].handle

    with _hosted(env, "small", backend) as server:
        server.load = functools.partial(background.call, made[0].load)
        server.load(objects)
        yield server


@functools.cache
def _authority():
    return Authority()


@contextmanager
def _hosted(env, context, backend, before=None):
    token, internal, requests = secrets.token_hex(), secrets.token_hex(), []
    gate = Gate({token: "tester", internal: INTERNAL_USER})
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        serving = _serving(gate, backend, requests, before)
        url = stack.enter_context(background.entered(serving))
        outer, inner = (
            environment.write_kubeconfig(directory / name, url, _authority().ca_pem, key, context)
            for name, key in (("kubeconfig", token), ("internal", internal))
        )
        faults = background.call(gate_faults, gate)
        yield Hosted(env | {"KUBECONFIG": str(outer)}, inner, requests, faults)


@asynccontextmanager
async def _serving(gate, backend, requests, before):
    @web.middleware
    async def log(request, handler):
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if gate.users.get(token) != INTERNAL_USER:
            seen = Request(request.method, request.path, dict(request.query), await request.read())
            requests.append(seen)
            if before and await asyncio.to_thread(before, seen) is LOSE_REPLY:
                reply = await handler(request)
                request.transport.abort()
                return reply
        return await handler(request)

    async with streaming_client() as client:
        application = gate.application(backend(gate, client))
        application.middlewares.append(log)
        async with listening(application, _authority().server_context()) as url:
            yield url


class RealServer(Server):
    """A real kube-apiserver, as its administrator."""

    def __init__(self, env, plane, context="real"):
        self._plane, self.authority = plane, plane.authority
        self.stop, self.start, self.reset = plane.stop, plane.start, plane.reset
        super().__init__(env | {"KUBECONFIG": str(plane.kubeconfig("admin", context))})

    def restart(self):
        """Kill the server and start it again, on the same port and the same data."""
        self.stop()
        self.start()

    def user(self, name, rules=(), namespace=None):
        """The server as the RBAC User `name`, who is granted `rules` in `namespace` or in all."""
        user = Server(self.env | {"KUBECONFIG": str(self._plane.kubeconfig(name, self.context))})
        if rules:
            self._grant(name, list(rules), namespace)
            background.eventually(lambda: _allowed(user, rules[-1], namespace))
        return user

    def load(self, objects):
        """Create objects in order, status included. The server gives them new UIDs and times."""
        for _, alike in itertools.groupby(objects, lambda obj: (obj["apiVersion"], obj["kind"])):
            batch = list(alike)
            resource = background.eventually(functools.partial(self._resource, batch[0]))
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(functools.partial(self._create, resource), batch))

    def _resource(self, obj):
        root = f"/{'apis' if '/' in obj['apiVersion'] else 'api'}/{obj['apiVersion']}"
        answer = self.request("GET", root)
        listed = answer.json()["resources"] if answer.status == 200 else ()
        return next((each | {"root": root} for each in listed if each["kind"] == obj["kind"]), None)

    def _create(self, resource, obj):
        metadata = {key: obj["metadata"][key] for key in obj["metadata"].keys() - _SET_BY_SERVER}
        namespace = f"/namespaces/{metadata.get('namespace', 'default')}" * resource["namespaced"]
        path = f"{resource['root']}{namespace}/{resource['name']}"
        created = _checked(self.request("POST", path, obj | {"metadata": metadata}))
        path += f"/{created['metadata']['name']}"
        merge = {"Content-Type": "application/merge-patch+json"}
        if obj["kind"] == "Node":  # admission taints a new node as not ready
            taints = {"spec": {"taints": obj.get("spec", {}).get("taints")}}
            _checked(self.request("PATCH", path, taints, merge))
        elif obj["kind"] == "Namespace":
            self.request("POST", f"{path}/serviceaccounts", {"metadata": {"name": "default"}})
        elif obj["kind"] == "CustomResourceDefinition":
            background.eventually(lambda: self._backdate(path))
        elif obj.get("status"):
            _checked(self.request("PATCH", f"{path}/status", {"status": obj["status"]}, merge))

    def _backdate(self, path):
        """Whether the CRD is established. For 5 s after that, each create would be held for 2 s."""
        crd = _checked(self.request("GET", path))
        conditions = crd["status"].get("conditions") or []
        for condition in conditions:
            condition["lastTransitionTime"] = "2020-01-01T00:00:00Z"
        established = any((each["type"], each["status"]) == ("Established", "True") for each in conditions)
        return established and self.request("PUT", f"{path}/status", crd).status == 200

    def _grant(self, user, rules, namespace):
        kind = "Role" if namespace else "ClusterRole"
        name = f"{user}-{secrets.token_hex(4)}"
        common = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name, "namespace": namespace}}
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": user}],
        }
        role = common | {"kind": kind, "rules": rules}
        self.load([role, common | {"kind": f"{kind}Binding"} | binding])


def _allowed(user, rule, namespace):
    attributes = {
        "group": rule["apiGroups"][0],
        "resource": rule["resources"][0],
        "verb": rule["verbs"][0],
        "name": rule.get("resourceNames", [""])[0],
        "namespace": namespace,
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = user.request("POST", path, {"spec": {"resourceAttributes": attributes}})
    return _checked(review)["status"]["allowed"]


def _checked(answer):
    assert answer.status < 300, answer.data.decode()
    return answer.json()
