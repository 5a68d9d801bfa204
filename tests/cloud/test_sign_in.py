"""Each way of signing in, and the kubeconfig entry. Every token comes from a server that the test runs."""

import itertools
import json
import os
import stat
import sys
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth._cloud_sdk import CLOUD_SDK_CLIENT_ID

from tests.cloud.tap import NAMED, tapped
from tpuctl.cloud.failures import translate

SANDBOX_OPTIONS = {"sub_blocks": 1}
NO_TOKEN = {"CLOUDSDK_AUTH_ACCESS_TOKEN": None}
BLOCKS = ("reservations", "blocks", "-v")
ROBOT = "robot@sandbox-project.iam.gserviceaccount.com"


def api_tokens(tap):
    return [call.token for call in tap.calls if "/projects/sandbox-project/" in call.path]


def program(folder, name, code):
    (folder / name).write_text(f"#!{sys.executable}\n{code}\n")
    (folder / name).chmod(0o700)


@pytest.fixture
def gcloud_login(small_sandbox, tmp_path):
    """A stand-in for a signed-in gcloud, whose reply has the shape of `config config-helper`'s."""
    (tmp_path / "legacy_credentials").mkdir()
    reply = {"credential": {"access_token": "from-gcloud", "token_expiry": "2999-01-01T00:00:00Z"}}
    program(tmp_path, "gcloud", f"print({json.dumps(reply)!r})")
    path = os.pathsep.join([str(tmp_path), small_sandbox.env["PATH"]])
    return NO_TOKEN | {"CLOUDSDK_CONFIG": tmp_path, "PATH": path}


def test_no_credentials_is_exit_4_with_the_command_to_run(small_sandbox, tmp_path):
    broken = tmp_path / "key.json"
    broken.write_text('{"type": "service_account", "private_key": "s3cret"}')
    for env, words in (
        ({}, "Run `gcloud auth login`"),
        ({"CLOUDSDK_AUTH_ACCESS_TOKEN": "s3cret"}, "did not accept your credentials"),
        ({"CLOUDSDK_AUTH_ACCESS_TOKEN": "s3cret\nmore"}, "not one line"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": broken}, "is not a Google credentials file"),
    ):
        result = small_sandbox.run("pools", "list", "-v", env=NO_TOKEN | env)
        assert (result.code, words in result.err, "s3cret" in result.err) == (4, True, False), result.err


def test_a_users_file_without_a_quota_project_draws_no_library_warning(small_sandbox, tmp_path):
    # With no refresh token, the library gives up before it calls Google.
    info = {
        "type": "authorized_user",
        "client_id": CLOUD_SDK_CLIENT_ID,
        "client_secret": "s",
        "refresh_token": None,
    }
    (tmp_path / "application_default_credentials.json").write_text(json.dumps(info))
    result = small_sandbox.run("pools", "list", env=NO_TOKEN | {"CLOUDSDK_CONFIG": tmp_path})
    assert (result.code, "application-default login" in result.err) == (4, True)
    assert "Warning" not in result.err


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("USER_PROJECT_DENIED", "set-quota-project"),
        ("ACCESS_TOKEN_SCOPE_INSUFFICIENT", "cloud-platform scope"),
    ],
)
def test_a_refusal_that_no_role_would_mend_names_its_own_fix(reason, words):
    body = json.dumps({"error": {"details": [{"reason": reason}]}}).encode()
    assert words in translate(403, body, service="the GKE API").fix


def test_reading_with_a_token_imports_no_google_library(small_sandbox):
    result = small_sandbox.run("pools", "create", "--dry-run", env={"PYTHONPROFILEIMPORTTIME": 1}, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "tpuctl.cloud.client" in imported
    assert not imported & {"google.auth", "google.cloud.container_v1", "google.cloud.compute_v1"}


def test_a_key_file_is_exchanged_and_renewed_before_it_expires(small_sandbox, tmp_path):
    numbers = itertools.count()

    def answer(call):
        if call.path == "/token":
            assert "assertion" in parse_qs(call.content.decode())
            number = next(numbers)
            return 200, {"access_token": f"minted-{number}", "expires_in": 3600 if number else 30}
        return None

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with tapped(small_sandbox, answer) as tap:
        info = {"type": "service_account", "client_email": ROBOT}
        info |= {"private_key": key.decode(), "token_uri": f"{tap.url}/token"}
        (tmp_path / "application_default_credentials.json").write_text(json.dumps(info))
        result = small_sandbox.run(
            *BLOCKS,
            env=tap.env | NO_TOKEN | {"CLOUDSDK_CONFIG": tmp_path, "GOOGLE_CLOUD_QUOTA_PROJECT": "payer"},
            check=True,
        )
    assert sorted(api_tokens(tap)) == ["minted-0", "minted-1", "minted-1", "minted-1"]
    assert tap.calls[-1].headers["X-Goog-User-Project"] == "payer"
    assert "minted" not in result.err


def test_a_refused_token_file_is_read_again(small_sandbox, tmp_path):
    file = tmp_path / "token"
    file.write_text("old\r\n")

    def answer(call):
        if call.token == "old":
            (tmp_path / str(id(call))).write_text("new")
            (tmp_path / str(id(call))).replace(file)
            return 401, {}
        return None

    with tapped(small_sandbox, answer) as tap:
        env = tap.env | NO_TOKEN | {"CLOUDSDK_AUTH_ACCESS_TOKEN_FILE": file}
        small_sandbox.run("reservations", "list", env=env, check=True)
    assert api_tokens(tap) == ["old", "new"]


def test_a_machines_own_account(small_sandbox):
    issued = {"access_token": "from-machine", "expires_in": 3599}
    with tapped(small_sandbox, lambda call: call.path.endswith("/default/token") and (200, issued)) as tap:
        machine = {"NO_GCE_CHECK": None, "GCE_METADATA_HOST": tap.url.removeprefix("http://")}
        small_sandbox.run("reservations", "list", env=tap.env | NO_TOKEN | machine, check=True)
    assert api_tokens(tap) == ["from-machine"]


def test_a_gcloud_login_can_impersonate(small_sandbox, gcloud_login):
    acting = ("pools", "list", "--impersonate-service-account", f"hop@p.iam.gserviceaccount.com,{ROBOT}")
    with tapped(small_sandbox) as tap:
        small_sandbox.run(*acting, env=tap.env | gcloud_login, check=True)
        small_sandbox.fault("deny-permission", "name=iam.serviceAccounts.getAccessToken")
        refused = small_sandbox.run(*acting, env=tap.env | gcloud_login)
        small_sandbox.fault("google-recover")
    exchange, read = tap.calls[:2]
    assert (exchange.token, read.token) == ("from-gcloud", small_sandbox.env["CLOUDSDK_AUTH_ACCESS_TOKEN"])
    assert exchange.path == f"/v1/projects/-/serviceAccounts/{ROBOT}:generateAccessToken"
    assert exchange.body["delegates"] == ["projects/-/serviceAccounts/hop@p.iam.gserviceaccount.com"]
    assert (refused.code, "serviceAccountTokenCreator" in refused.err) == (4, True)


OTHERS = """\ufeff# my clusters\r
apiVersion: v1\r
kind: Config\r
current-context: lab\r
clusters:\r
- name: lab  # the one under the desk\r
  cluster: {server: "https://lab.invalid", extensions: [{name: note, extension: {keep: "007"}}]}\r
contexts:\r
- name: lab\r
  context: {cluster: lab, user: lab}\r
users: null\r
"""


def test_credentials_keeps_the_rest_of_the_file_and_works_without_gcloud(small_sandbox, tmp_path, tool):
    real, link = tmp_path / "real", tmp_path / "config"
    real.write_bytes(OTHERS.encode())
    real.chmod(0o640)
    link.symlink_to(real)
    env = {"KUBECONFIG": f"{link}{os.pathsep}{tmp_path / 'absent'}"}

    def write(*options):
        return small_sandbox.run("credentials", *NAMED, "-o", "json", *options, env=env, check=True).json

    first = write("--no-switch", "-n", "team-a")
    assert (first["action"], first["current"], first["plugin"]) == ("created", False, "tpuctl")
    assert [write()["action"], write()["action"]] == ["configured", "unchanged"]

    text = real.read_text()
    after, before = yaml.safe_load(text), yaml.safe_load(OTHERS)
    assert after["clusters"][0] == before["clusters"][0]
    assert [entry["context"].get("namespace") for entry in after["contexts"]] == [None, "team-a"]
    assert all(comment in text for comment in ("# my clusters", "# the one under the desk"))
    assert small_sandbox.env["CLOUDSDK_AUTH_ACCESS_TOKEN"] not in text
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config", "real"]
    assert (
        "kube-system" in small_sandbox.program(tool("kubectl"), "get", "namespaces", env=env, check=True).out
    )


def test_with_gcloud_the_entry_is_the_one_gcloud_writes(small_sandbox, gcloud_login, tmp_path):
    recordings = json.loads((Path(__file__).parents[1] / "recordings" / "gcloud-requests.json").read_text())
    theirs = yaml.safe_load(next(run["kubeconfig"] for run in recordings if "--dns-endpoint" in run["argv"]))
    program(tmp_path, "gke-gcloud-auth-plugin", "")
    file = tmp_path / "new" / "config"
    with tapped(small_sandbox) as tap:
        options = ("--kubeconfig", file, "--endpoint", "dns")
        small_sandbox.run("credentials", *NAMED, *options, env=tap.env | gcloud_login, check=True)
    ours = yaml.safe_load(file.read_text())
    plugins = [config["users"][0]["user"]["exec"] | {"installHint": ""} for config in (ours, theirs)]
    assert plugins[0] == plugins[1]
    assert ours["clusters"][0]["cluster"].keys() == theirs["clusters"][0]["cluster"].keys()
    assert (ours["current-context"], stat.S_IMODE(file.stat().st_mode)) == (small_sandbox.context, 0o600)


def test_a_damaged_kubeconfig_is_left_alone(small_sandbox, tmp_path):
    file = tmp_path / "config"
    for text in ("clusters: 7\n", "a: [\n", "kind: Config\n---\nkind: Config\n"):
        file.write_text(text)
        result = small_sandbox.run("credentials", *NAMED, "--kubeconfig", file)
        assert (result.code, file.read_text()) == (2, text), result.err


def test_a_cluster_without_ip_endpoints_is_reached_by_its_dns_name(box, tmp_path):
    box.fault("gke-cluster", ip_endpoints="false")
    (tmp_path / "roots.pem").write_bytes(box.ca_pem)
    env = {"KUBECONFIG": tmp_path / "none"}
    trusted = box.run("pools", "list", *NAMED, "-v", env=env | {"SSL_CERT_FILE": tmp_path / "roots.pem"})
    assert ("/api/v1/nodes" in trusted.err, "unknown" in trusted.err) == (True, False)
    assert "Cannot trust the Kubernetes API at localhost" in box.run("pools", "list", *NAMED, env=env).err
    assert box.run("pools", "list", *NAMED, "--endpoint", "ip", env=env).code == 2
