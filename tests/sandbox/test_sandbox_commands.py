"""`tpuctl sandbox run|up|down|fault`, as processes."""

import base64
import json
import os
import pty
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3
from aiohttp import web

from tests.harness import background
from tests.harness.background import eventually
from tests.harness.process import Shell
from tests.harness.servers import Server
from tpuctl.kube import resources
from tpuctl.sandbox.environment import write_kubeconfig
from tpuctl.sandbox.options import CLUSTER, CONTEXT, LOCATION, PROJECT
from tpuctl.sandbox.pki import Authority
from tpuctl.sandbox.serving import listening

NAMESPACES = "/api/v1/namespaces"
PRODUCTION = {
    "TPUCTL_CLUSTER": "production",
    "TPUCTL_KUBECONFIG": "production",
    "GOOGLE_APPLICATION_CREDENTIALS": "production.json",
    "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT": "production",
    "CLOUDSDK_AUTH_ACCESS_TOKEN": "production",
    "KUBERNETES_SERVICE_HOST": "production",
    "KUBECONFIG": "production",
}


@pytest.fixture
def shell(tpuctl, tmp_path):
    """Its temporary directory is its own, so it sees no other sandbox, and must be left empty."""
    shell = Shell(tpuctl.env | {"TMPDIR": str(tmp_path)})
    yield shell
    if list(tmp_path.glob("*/daemon.log")):
        shell("sandbox", "down")
        pytest.fail("a sandbox was left up")
    background.eventually(lambda: not list(tmp_path.iterdir()), seconds=30)


def test_run_seals_the_environment_and_passes_the_status_on(shell):
    script = "env; tpuctl --version >&2; cat; exit 7"
    result = shell("sandbox", "run", "sh", "-c", script, stdin="typed", env=PRODUCTION | {"KEPT": "1"})
    assert result.code == 7
    assert result.err.startswith("tpuctl ")
    assert result.out.endswith("typed")
    assert "KEPT=1" in result.out
    assert "production" not in result.out


def test_a_kubeconfig_set_again_inside_the_sandbox_leads_to_no_other_machine(shell):
    elsewhere = Path(shell.env["HOME"], "elsewhere")
    write_kubeconfig(elsewhere, "https://cluster.invalid", b"", "token", "production")
    result = shell("sandbox", "run", "--", "env", f"KUBECONFIG={elsewhere}", "tpuctl", "slices", "list")
    assert (result.code, "production is not on this machine" in result.err) == (2, True)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 42), (signal.SIGKILL, -signal.SIGKILL)])
def test_run_passes_signals_on_and_leaves_nothing_running(shell, number, status):
    script = "trap 'exit 42' INT; sleep 600 & echo ready; wait"
    process = shell.popen("sandbox", "run", "--", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    # The pipes close only once `sleep`, which holds them too, is gone.
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == status


def test_run_gives_its_command_the_terminal(shell):
    keyboard, terminal = pty.openpty()
    take_terminal = (
        "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execvp('tpuctl', sys.argv)"
    )
    argv = [
        sys.executable,
        "-c",
        take_terminal,
        "sandbox",
        "run",
        "sh",
        "-c",
        "read word; echo $word; exec sleep 600",
    ]
    process = subprocess.Popen(
        argv, stdin=terminal, stdout=subprocess.PIPE, env=shell.env, start_new_session=True
    )
    os.write(keyboard, b"hello\n")
    assert process.stdout.readline() == b"hello\n"
    os.write(keyboard, b"\x03")
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGINT
    os.close(keyboard)
    os.close(terminal)


def test_up_serves_until_down_and_then_leads_nowhere(shell):
    script = """
        exports=$(tpuctl sandbox up --sub-blocks 1); eval "$exports"; env
        tpuctl sandbox fault -o json > "$HOME/faults"
        tpuctl sandbox down; tpuctl sandbox down
        tpuctl slices list
    """
    result = shell.program("sh", "-ec", script, env=PRODUCTION)
    assert "production" not in result.out
    assert result.err.index("The sandbox is stopped.") < result.err.index("No sandbox is running.")
    assert (result.code, "No cluster is selected" in result.err) == (4, True)
    assert "expire-watches" in [
        each["name"] for each in json.loads(Path(shell.env["HOME"], "faults").read_text())
    ]


def test_down_finds_a_lone_sandbox_without_its_environment(shell):
    started = shell("sandbox", "up", "-o", "json", env={"TPUCTL_QUEUE": "mine"}, check=True).json
    try:
        assert started["unset"] == ["TPUCTL_QUEUE"]
        assert Server(shell.env | started["env"]).request("GET", NAMESPACES).status == 200
        assert Path(started["env"]["TPUCTL_SANDBOX"]).stat().st_mode & 0o077 == 0
    finally:
        assert shell("sandbox", "down", "-o", "json").json == {"stopped": True}
    assert shell("sandbox", "fault").code == 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "--", "no-such-program"], "Cannot run no-such-program"),
        (["run", "--real-controllers", "true"], "needs a real API server"),
        (["run", "--sub-blocks=0", "true"], "--sub-blocks"),
        (["up", "-ojson", "--kubeconfig=missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_usage_starts_nothing(shell, arguments, complaint):
    result = shell("sandbox", *arguments)
    assert (result.code, result.out) == (2, "")
    assert complaint in result.err


@pytest.mark.parametrize(("context", "expected"), [("gke_prod_us-east5_big", []), ("renamed", ["/version"])])
def test_gke_is_refused(shell, context, expected):
    asked = []

    async def version(request):
        asked.append(request.path)
        return web.json_response({"gitVersion": "v1.35.2-gke.1842000"})

    authority, application = Authority(), web.Application()
    application.router.add_route("*", "/{path:.*}", version)
    with background.entered(listening(application, authority.server_context())) as url:
        kubeconfig = write_kubeconfig(
            Path(shell.env["HOME"], context), url, authority.ca_pem, "secret", context
        )
        result = shell("sandbox", "run", "--kubeconfig", kubeconfig, "--", "echo", "ran")
    assert (result.code, result.out, asked) == (2, "", expected)
    assert "is a GKE cluster" in result.err


def test_a_client_certificate_serves_as_well_as_a_token(shell, lab, tool):
    tool("kube-apiserver")
    with lab.apiserver() as server:
        server.user("tpuctl sandbox", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
        config, pem = (
            json.loads(server.kubeconfig.read_text()),
            base64.b64encode(server.authority.issue()).decode(),
        )
        config["users"][0]["user"] = {"client-certificate-data": pem, "client-key-data": pem}
        del config["current-context"]
        server.kubeconfig.write_text(json.dumps(config))
        options = ("--kubeconfig", server.kubeconfig, "--context", server.context, "--real-controllers")
        result = shell(
            "sandbox", "run", *options, "--", tool("kubectl"), "auth", "whoami", "-ojson", check=True
        )
    assert result.json["status"]["userInfo"]["username"] == "tpuctl sandbox"


def test_one_token_opens_every_door_and_none_is_open_without_it(sandbox):
    token = {"Authorization": f"Bearer {sandbox.env['CLOUDSDK_AUTH_ACCESS_TOKEN']}"}
    gke = sandbox.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER"]
    url = f"{gke}v1/projects/{PROJECT}/locations/{LOCATION}/clusters/{CLUSTER}"
    cluster = urllib3.request("GET", url, headers=token).json()
    authority = base64.b64decode(cluster["masterAuth"]["clusterCaCertificate"]).decode()
    kube = urllib3.PoolManager(ssl_context=ssl.create_default_context(cadata=authority))
    namespaces = f"https://{cluster['endpoint']}{NAMESPACES}"

    assert sandbox.context == CONTEXT
    assert kube.request("GET", namespaces, headers=token).status == 200
    assert kube.request("GET", namespaces).status == 401
    assert urllib3.request("GET", url).status == 401


def test_the_mirror_serves_only_under_its_secret_path(small_sandbox):
    mirror = small_sandbox.env["TPUCTL_MIRROR"]
    asset = "/kubernetes-sigs/jobset/releases/download/v0.12.0/manifests.yaml"
    assert urllib3.request("GET", mirror + asset).status == 200
    assert urllib3.request("GET", mirror.rpartition("/")[0] + asset).status == 404


def test_with_real_controllers_releases_are_the_users_and_logs_skip_the_server(lab, small_server):
    server = small_server()
    options = {"kubeconfig": server.kubeconfig, "real_controllers": True, "sub_blocks": 1}
    with lab.sandbox("controllers", {"TPUCTL_MANIFESTS_DIR": "/releases"}, **options) as sandbox:
        assert (sandbox.env["TPUCTL_MANIFESTS_DIR"], sandbox.env.get("TPUCTL_MIRROR")) == ("/releases", None)
        sandbox.run("pools", "create", "--yes", check=True)
        node = server.kube.list(resources.NODE, into=dict)[0]["metadata"]["name"]
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "x"}]}
        server.kube.create(resources.POD.manifest("one", "default", spec=spec))
        log = resources.POD.path("one", "default", "log")
        eventually(lambda: b"[sandbox]" in sandbox.request("GET", log).data)
    assert log not in [request.path for request in server.requests]


def test_faults_reach_clients_of_either_server(sandbox):
    sandbox.fault("kube-errors", status=429, count=2, path="namespaces")
    assert sandbox.request("GET", "/api/v1/nodes").status == 200
    assert [sandbox.request("GET", NAMESPACES).status for _ in range(3)] == [429, 429, 200]

    watch = sandbox.request("GET", f"{NAMESPACES}?watch=1&resourceVersion=0", preload_content=False)
    assert sandbox.fault("expire-watches") == "Watches expired: 1"
    with pytest.raises(urllib3.exceptions.HTTPError):
        watch.read()
    assert sandbox.request("GET", f"{NAMESPACES}?watch=1&resourceVersion=0").json()["object"]["code"] == 410


def test_a_bad_fault_is_explained_and_down_spares_a_run(small_sandbox):
    assert small_sandbox.run("sandbox", "down").code == 2
    for arguments, hint in [
        (["nope"], "drop-watches"),
        (["kube-errors", "code=1"], "status"),
        (["x", "y"], "KEY"),
    ]:
        result = small_sandbox.run("sandbox", "fault", *arguments)
        assert (result.code, hint in result.err) == (2, True)


@pytest.mark.parametrize("mistake", ["--no-such-option", "--sub-blocks 999", "--real-controllers"])
def test_a_failed_up_leaves_the_shell_with_no_cluster(small_server, mistake):
    real = small_server()
    script = f'eval "$(tpuctl sandbox up {mistake})"; echo "eval $?"; tpuctl slices list; echo "list $?"'
    assert real.program("bash", "-c", script).out.splitlines() == ["eval 1", "list 4"]
    assert not real.requests
