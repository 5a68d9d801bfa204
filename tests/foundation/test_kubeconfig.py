"""tpuctl reads kubeconfigs itself, so it is held to the Kubernetes library and to kubectl's conventions."""

import json
import os
import sys

import pytest
import yaml

from tests.harness.recordings import slicing_crds
from tpuctl.kube.client import Kube
from tpuctl.kube.config import load_kubeconfig
from tpuctl.sandbox.pki import Authority


@pytest.fixture(scope="module")
def server(small_server):
    return small_server(slicing_crds())


def write(path, cluster, user, name="c", **context):
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def reach(server, folder, user, **cluster):
    (folder / "ca.pem").write_bytes(server.ca_pem)
    entry = {"server": server.url, "certificate-authority": "ca.pem"} | cluster
    return {"KUBECONFIG": write(folder / "config", entry, user)}


def plugin(program):
    api = "client.authentication.k8s.io/v1beta1"
    return {"exec": {"apiVersion": api, "command": sys.executable, "args": ["-c", program]}}


def issuing(token):
    reply = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
    return f"print({json.dumps(reply | {'status': {'token': token}})!r})"


@pytest.mark.parametrize("user", [{"token": "abc"}, {"tokenFile": "token"}, plugin(issuing("abc"))])
def test_a_list_of_files_reads_as_the_kubernetes_library_reads_it(tmp_path, monkeypatch, user):
    from kubernetes import client, config

    (tmp_path / "token").write_text("abc")
    (tmp_path / "ca.pem").write_bytes(Authority().ca_pem)
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority": "ca.pem"}
    first = write(tmp_path / "first", cluster, user, namespace="team")
    second = write(tmp_path / "second", {"server": "https://127.0.0.1:2"}, {"token": "other"})
    paths = os.pathsep.join(map(str, (first, tmp_path / "absent", second)))
    monkeypatch.setenv("KUBECONFIG", paths)
    theirs = client.Configuration()
    config.load_kube_config(paths, client_configuration=theirs, persist_config=False)

    ours = load_kubeconfig().require_current()

    assert (ours.server.server, ours.server.certificate_authority) == (theirs.host, theirs.ssl_ca_cert)
    assert Kube(ours).identity_headers()["Authorization"] == theirs.auth_settings()["BearerToken"]["value"]
    assert ours.namespace == "team"


def test_a_refused_token_is_fetched_again(server, tmp_path):
    marker = str(tmp_path / "asked")
    program = (
        f"import os\nif os.path.exists({marker!r}): {issuing(server.token)}\n"
        f"else: open({marker!r}, 'w'); {issuing('stale')}"
    )
    result = server.run("slices", "list", "-o", "json", "-v", env=reach(server, tmp_path, plugin(program)))
    assert (result.code, result.json) == (0, [])
    assert server.token not in result.err


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("raise SystemExit('please log in')"), "please log in"),
        (plugin("print('secret-token')"), "printed no ExecCredential"),
        (
            {"exec": {"command": "no-such-plugin", "installHint": "Install the plugin."}},
            "Install the plugin.",
        ),
        ({"tokenFile": "absent"}, "cannot be read"),
        ({"auth-provider": {"name": "gcp"}}, "auth-provider"),
    ],
)
def test_broken_credentials_name_their_cause(server, tmp_path, user, cause):
    result = server.run("slices", "list", env=reach(server, tmp_path, user))
    assert result.code == 4
    assert cause in result.err
    assert "secret-token" not in result.err


def test_tls_is_verified_even_if_the_kubeconfig_says_not_to(server, tmp_path):
    env = reach(server, tmp_path, {"token": server.token}, **{"insecure-skip-tls-verify": True})
    (tmp_path / "ca.pem").write_bytes(Authority().ca_pem)
    asked = len(server.requests)
    result = server.run("slices", "list", env=env)
    assert (result.code, len(server.requests)) == (5, asked)
    assert "Cannot trust" in result.err
