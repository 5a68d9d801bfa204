"""What a sandbox is called, and how large and how quick it is."""

from dataclasses import dataclass
from pathlib import Path

from tpuctl.errors import UsageError

PROJECT = "sandbox-project"
LOCATION = "us-central1"
ZONE = "us-central1-c"
CLUSTER = "sandbox"
RESERVATION = "sandbox-reservation"
CONTEXT = f"gke_{PROJECT}_{LOCATION}_{CLUSTER}"


@dataclass(frozen=True)
class SandboxOptions:
    blocks: int = 1
    sub_blocks: int = 16
    pool_seconds: float = 1.0
    slice_seconds: float = 1.0
    kubeconfig: Path | None = None
    real_controllers: bool = False
    gpu_nodes: int = 0
    context: str | None = None

    def __post_init__(self) -> None:
        if (self.real_controllers or self.context) and not self.kubeconfig:
            option = "--real-controllers" if self.real_controllers else "--context"
            raise UsageError(f"{option} needs a real API server.", fix="Pass --kubeconfig FILE too.")
