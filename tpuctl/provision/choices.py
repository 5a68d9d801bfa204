"""What the user asked of setup. None means: as the cluster has it, or else the default."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuctl.errors import UsageError
from tpuctl.kube.records import quantity
from tpuctl.provision.installation.components import ADD_ONS, at_least
from tpuctl.provision.installation.sizing import Size

_NAME = r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?"


@dataclass(frozen=True)
class Choices:
    namespace: str = "default"
    queue: str | None = None
    cluster_queue: str | None = None
    quota: str | None = None
    """`unlimited`, `healthy` or a number of chips."""
    spare_cubes: int | None = None
    priority_classes: bool = False
    migrate_queue: bool = False
    researchers: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, Size] = field(default_factory=dict)
    """Both by component key."""
    slice_controller_image: str | None = None
    reuse: bool | None = None
    adopt: bool = False
    reset_pool_options: bool = False

    def __post_init__(self) -> None:
        self._check_quota()
        self._check_versions()
        for name in (self.queue, self.cluster_queue):
            if name is not None and not re.fullmatch(_NAME, name):
                raise UsageError(
                    f"{name!r} is not a queue name.", fix="Use lower-case letters, digits, hyphens."
                )
        for size in self.sizes.values():
            for name, amount in size.items():
                if quantity(amount) < (2**20 if name == "memory" else 0.001):
                    raise UsageError(f"{amount} is too little {name}.", fix="Write it like 4 or 16Gi.")
        if self.slice_controller_image is not None and not re.fullmatch(r"\S+", self.slice_controller_image):
            raise UsageError(
                "That is not an image.", fix="Write it like REGISTRY/kueue-slice-controller:v0.10."
            )

    def _check_quota(self) -> None:
        if self.quota is not None and not re.fullmatch("unlimited|healthy|[0-9]{1,9}", self.quota):
            raise UsageError(
                f"{self.quota!r} is not a quota.", fix="Give unlimited, healthy or a number of chips."
            )
        if self.spare_cubes is not None and self.quota not in (None, "healthy"):
            raise UsageError("--spare-cubes goes with --quota healthy only.", fix="Drop one of the two.")

    def _check_versions(self) -> None:
        for component in ADD_ONS:
            if (version := self.versions.get(component.key)) is None:
                continue
            if not re.fullmatch(r"v[0-9]+\.[0-9]+\.[0-9]+(-rc\.[0-9]+)?", version):
                fix = f"Write it like {component.version}."
                raise UsageError(f"{version!r} is not a version of {component.title}.", fix=fix)
            if not at_least(version, floor := component.for_super_slices):
                raise UsageError(
                    f"{component.title} {version} cannot run slices.", fix=f"Use {floor} or later."
                )
