"""What the sandbox's Google APIs know. Only the event loop changes it, faults apart."""

from dataclasses import dataclass, field

from tpuctl.sandbox import layout
from tpuctl.sandbox.google.wire import Json
from tpuctl.sandbox.options import PROJECT, SandboxOptions
from tpuctl.tpu.topology import HOSTS_PER_CUBE

VERSION = "1.36.0-gke.3712000"  # the first with sub-slices


@dataclass
class SubBlock:
    name: str
    block: str
    pool: str = ""
    """The pool that holds it, from the moment that its creation is accepted."""
    hosts_in_use: int = 0
    healthy_hosts: int = HOSTS_PER_CUBE
    used_elsewhere: bool = False
    stocked_out: bool = False
    maintenance: Json | None = None

    @property
    def degraded(self) -> bool:
        return self.healthy_hosts < HOSTS_PER_CUBE

    @property
    def used_hosts(self) -> int:
        return HOSTS_PER_CUBE if self.used_elsewhere else self.hosts_in_use


@dataclass
class Conditions:
    """Everything that a fault can set, at its sound value."""

    owner: str = PROJECT
    mode: str = "ALL_CAPACITY"
    version: str = VERSION
    channel: str = "RAPID"
    autopilot: bool = False
    pod_range: str = "10.0.0.0/9"
    image_type: str = "COS_CONTAINERD"
    ip_endpoints: bool = True
    most_operations: int = 100
    busy_until: float = 0
    flaky_percent: int = 0
    lost_replies: int = 0
    rate_limited: int = 0
    denied: set[str] = field(default_factory=set)


class World:
    def __init__(self, options: SandboxOptions) -> None:
        self.pool_seconds = options.pool_seconds
        self.conditions = Conditions()
        self.blocks = {
            block.name: [SubBlock(name, block.name) for name in block.sub_blocks]
            for block in layout.blocks(options)
        }
        self.sub_blocks = {item.name: item for items in self.blocks.values() for item in items}
        self.policies: dict[str, Json] = {}
        self.pools: dict[str, Json] = {}
