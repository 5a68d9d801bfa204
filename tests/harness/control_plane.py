"""A real kube-apiserver and its etcd on loopback, with RBAC and no controllers."""

import base64
import json
import secrets
import socket
import subprocess
from contextlib import ExitStack

import urllib3
from aiohttp import web

from tests.harness import background
from tests.harness.egress import loopback_tunnel
from tests.harness.tools import find_tool
from tpuctl.sandbox.environment import write_kubeconfig
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import LOOPBACK, listening
from tpuctl.sandbox.workspace import Workspace

# The server looks after these itself.
_NOT_RESET = (b"/registry/apiregistration.k8s.io/", b"/registry/ranges/", b"/registry/masterleases/")


class ControlPlane:
    def __init__(self):
        self._stack = ExitStack()
        self._workspace = self._stack.enter_context(Workspace())
        self.directory = self._workspace.directory
        self._process_group = 0
        self.authority = Authority()
        self.token, self._login_prefix = secrets.token_hex(), secrets.token_hex()
        self._etcd, self._peer, self._port = _free_ports(3)
        self.url = f"https://{LOOPBACK}:{self._port}"
        self._http = urllib3.PoolManager(ssl_context=self.authority.client_context(), retries=False)

    def __enter__(self):
        with self._stack as stack:
            stack.enter_context(background.entered(loopback_tunnel(self.directory / "egress")))
            self._write_configuration(stack.enter_context(background.entered(self._logins())))
            self._spawn("etcd", self._etcd_flags())
            self.start()
            background.eventually(self._bootstrapped)
            self._pristine = self._keys()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        self._server = self._spawn("kube-apiserver", self._server_flags())
        background.eventually(self._ready, seconds=240)

    def stop(self):
        self._server.kill()
        self._server.wait()

    def reset(self):
        """Back to a new cluster, by editing etcd: no finalizer or webhook can get in the way."""
        if self._server.poll() is not None:
            self.start()
        now = self._keys()
        added = [{"requestDeleteRange": {"key": key}} for key in now.keys() - self._pristine.keys()]
        restored = [
            {"requestPut": {"key": key, "value": value}}
            for key, value in self._pristine.items()
            if now.get(key) != value
        ]
        self._etcd_call("txn", {"success": added + restored})
        background.eventually(self._custom_apis_gone)

    def kubeconfig(self, user, context):
        token = self.token if user == "admin" else self._login_prefix + user.encode().hex()
        path = self.directory / f"kubeconfig-{secrets.token_hex(4)}"
        return write_kubeconfig(path, self.url, self.authority.ca_pem, token, context)

    def request(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self._http.request(method, self.url + path, json=body, headers=headers)

    def _logins(self):
        """A token webhook, so that a test can be any user without a restart."""

        async def review(request):
            asked = await request.json()
            _, known, name = asked["spec"]["token"].partition(self._login_prefix)
            name = bytes.fromhex(name).decode()
            verdict = {"authenticated": bool(known), "user": {"username": name}}
            return web.json_response(asked | {"status": verdict})

        application = web.Application()
        application.router.add_post("/", review)
        return listening(application, self.authority.server_context())

    def _ready(self):
        if self._server.poll() is not None:
            raise RuntimeError((self.directory / "kube-apiserver.log").read_text()[-4000:])
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _bootstrapped(self):
        """Pods need this account, and no controller manager is here to make it."""
        account = {"metadata": {"name": "default"}}
        return all(
            self.request("POST", f"/api/v1/namespaces/{name}/serviceaccounts", account).status in (201, 409)
            for name in ("default", "kube-system", "kube-public", "kube-node-lease")
        )

    def _custom_apis_gone(self):
        services = self.request("GET", "/apis/apiregistration.k8s.io/v1/apiservices").json()
        leftovers = [
            service["metadata"]
            for service in services["items"]
            if "onstart" not in service["metadata"].get("labels", {}).values()
        ]
        for metadata in leftovers:
            if "kube-aggregator.kubernetes.io/automanaged" not in metadata.get("labels", {}):  # not a CRD's
                path = f"/apis/apiregistration.k8s.io/v1/apiservices/{metadata['name']}"
                self.request("DELETE", path)
        return not leftovers

    def _keys(self):
        bounds = {"key": b"/registry/", "range_end": b"/registry0"}
        found = self._etcd_call("range", {k: base64.b64encode(v).decode() for k, v in bounds.items()})
        return {
            pair["key"]: pair["value"]
            for pair in found["kvs"]
            if not base64.b64decode(pair["key"]).startswith(_NOT_RESET)
        }

    def _etcd_call(self, verb, body):
        answer = urllib3.request("POST", f"http://{LOOPBACK}:{self._etcd}/v3/kv/{verb}", json=body)
        assert answer.status == 200, answer.data
        return answer.json()

    def _spawn(self, name, flags):
        argv = [find_tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                argv,
                cwd=self.directory,
                env={"GOGC": "400"},
                stdout=log,
                stderr=log,
                process_group=self._process_group,
            )
        self._process_group = self._process_group or process.pid
        self._workspace.kill_at_exit(-self._process_group)  # even if the test run is killed
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _write_configuration(self, logins):
        write_kubeconfig(self.directory / "logins", logins, self.authority.ca_pem, "none")
        tunnel = {"uds": {"udsName": str(self.directory / "egress")}}
        connection = {"proxyProtocol": "HTTPConnect", "transport": tunnel}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [
                {"name": name, "connection": connection} for name in ("cluster", "controlplane")
            ],
        }
        (self.directory / "egress.json").write_text(json.dumps(egress))
        (self.directory / "ca.pem").write_bytes(self.authority.ca_pem)
        (self.directory / "server.pem").write_bytes(self.authority.issue())
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

    def _etcd_flags(self):
        client, peer = (f"http://{LOOPBACK}:{port}" for port in (self._etcd, self._peer))
        return {
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 10,
            "election-timeout": 100,
            "unsafe-no-fsync": "true",
            "max-txn-ops": 1_000_000,
            "max-request-bytes": 2**25,
        }

    def _server_flags(self):
        return {
            "etcd-servers": f"http://{LOOPBACK}:{self._etcd}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.99.0.0/16",
            "egress-selector-config-file": "egress.json",
            "kubelet-preferred-address-types": "InternalIP",
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.pem",
            "service-account-key-file": "server.pem",
            "service-account-signing-key-file": "server.pem",
            "service-account-issuer": "https://kubernetes.default.svc",
            "client-ca-file": "ca.pem",
            "token-auth-file": "tokens.csv",
            "authentication-token-webhook-config-file": "logins",
            "authentication-token-webhook-version": "v1",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "enable-priority-and-fairness": "false",
            "max-requests-inflight": 0,
            "max-mutating-requests-inflight": 0,
            "profiling": "false",
        }


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
