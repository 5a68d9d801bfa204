"""Real programs that tests run: found where the user put them, or installed once."""

import asyncio
import functools
import os
import shutil
from pathlib import Path

import filelock
import platformdirs

_KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd")
_PACKAGES = {
    "kube-apiserver": ("kubernetes", _KUBERNETES),
    "kube-controller-manager": ("kubernetes", _KUBERNETES),
    "kubectl": ("kubernetes", _KUBERNETES),
    "etcd": ("kubernetes", _KUBERNETES),
    "gcloud": ("gcloud", ("google-cloud-sdk",)),
    "promtool": ("prometheus", ("prometheus",)),
}
# Read now: tests later replace the environment, the home directory and proxies included.
_ASSETS = os.environ.get("KUBEBUILDER_ASSETS")
_CACHE = platformdirs.user_cache_path("tpuctl-tests")


class ToolMissingError(Exception):
    pass


@functools.cache
def find_tool(name: str) -> Path:
    group, specs = _PACKAGES[name]
    # A stray etcd or kube-apiserver on PATH may be of any version; the other programs may be too.
    search = _ASSETS if group == "kubernetes" else os.environ["PATH"]
    if found := shutil.which(name, path=search or ""):
        return Path(found)
    prefix = _CACHE / group
    _CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(_CACHE / f"{group}.lock"):
        if not (prefix / "installed").exists():
            try:
                asyncio.run(_install(specs, prefix))
            except Exception as error:
                raise ToolMissingError(f"cannot install {name}: {error}") from error
            (prefix / "installed").touch()
    return prefix / "bin" / name


async def _install(specs, prefix):
    import rattler

    platform = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=platform)
    await rattler.install(records, prefix, show_progress=False)
