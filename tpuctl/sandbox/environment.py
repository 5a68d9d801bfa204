"""The variables and files that point every tool at a sandbox, and at nothing else."""

import base64
import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from tpuctl.sandbox.options import CONTEXT, PROJECT
from tpuctl.settings import LOOPBACK_ONLY

DIRECTORY_VARIABLE = "TPUCTL_SANDBOX"
OFFLINE = {
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_METRICS_ENVIRONMENT": "tpuctl-sandbox",  # unset, gcloud asks the metadata server
    "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
    "NO_GCE_CHECK": "true",
}
NO_CLUSTER = {"KUBECONFIG": os.devnull, "TPUCTL_CONFIG": os.devnull}
METADATA_VARIABLES = ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT")

_RELEASE_SOURCES = ("TPUCTL_MIRROR", "TPUCTL_MANIFESTS_DIR")
_FOREIGN_PREFIXES = ("TPUCTL_", "CLOUDSDK_", "GOOGLE_", "GCLOUD_", "GCE_", "KUBERNETES_")
_NEEDED_TO_RUN_GCLOUD = ("CLOUDSDK_PYTHON", "CLOUDSDK_ROOT_DIR")


def variables(
    directory: Path, *, token: str, google: str, mirror: str | None, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Without a `mirror`, releases come from where the user gets them."""
    own_sources = {name: inherited[name] for name in _RELEASE_SOURCES if name in inherited}
    bypassed = inherited.get("no_proxy") or inherited.get("NO_PROXY")
    no_proxy = ",".join(filter(None, [bypassed, "127.0.0.1,localhost"]))
    return {
        DIRECTORY_VARIABLE: str(directory),
        "TPUCTL_CONFIG": os.devnull,
        LOOPBACK_ONLY: "true",  # a shell's start-up file may set KUBECONFIG again
        "TPUCTL_CACHE_DIR": str(directory / "cache"),
        **({"TPUCTL_MIRROR": mirror} if mirror else own_sources),
        "KUBECONFIG": str(directory / "kubeconfig"),
        "KUBECACHEDIR": str(directory / "cache" / "kubectl"),
        "CLOUDSDK_CONFIG": str(directory / "gcloud"),
        "CLOUDSDK_CORE_PROJECT": PROJECT,
        "CLOUDSDK_AUTH_ACCESS_TOKEN": token,
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{google}/compute/v1/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER": f"{google}/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING": f"{google}/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER": f"{google}/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS": f"{google}/",
        **OFFLINE,
        **dict.fromkeys(METADATA_VARIABLES, google.removeprefix("http://")),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), no_proxy),
    }


def is_foreign(name: str) -> bool:
    """Whether an inherited variable could lead a tool to a real project or cluster."""
    return name.startswith(_FOREIGN_PREFIXES) and not name.startswith(_NEEDED_TO_RUN_GCLOUD)


def without_foreign(inherited: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in inherited.items() if not is_foreign(name)}


def write_kubeconfig(path: Path, server: str, ca_pem: bytes, token: str, context: str = CONTEXT) -> Path:
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(ca_pem).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": {"token": token}}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))
    return path


def write_launcher(directory: Path) -> Path:
    """Makes a directory for PATH that holds this very tpuctl and shadows nothing else."""
    launcher = directory / "bin" / "tpuctl"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m tpuctl "$@"\n')
    launcher.chmod(0o700)
    return launcher.parent
