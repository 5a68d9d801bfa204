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
    "kubectl": ("kubernetes", _KUBERNETES),
    "etcd": ("kubernetes", _KUBERNETES),
    "gcloud": ("gcloud", ("google-cloud-sdk >=588",)),
    "prometheus": ("prometheus", ("prometheus",)),
}
_ASSETS = os.environ.get("KUBEBUILDER_ASSETS")
_CACHE = platformdirs.user_cache_path("tpuctl-tests")


class ToolMissingError(Exception):
    pass


@functools.cache
def find_tool(name: str) -> Path:
    """PATH is trusted only for what conda-forge lacks (promtool): its gcloud or etcd may be years old."""
    if found := shutil.which(name, path=(_ASSETS or "") if name in _PACKAGES else None):
        return Path(found).absolute()
    if name not in _PACKAGES:
        raise ToolMissingError(f"{name} is not on PATH")
    group, specs = _PACKAGES[name]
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

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)
