"""Faults that are in force but that no Kubernetes object shows."""

from dataclasses import dataclass, field


@dataclass
class Staging:
    slice_creation_error: str = ""
    hold_slices: bool = False
    no_sub_slices: bool = False
    crashed: set[str] = field(default_factory=set)

    def clear(self) -> None:
        self.slice_creation_error = ""
        self.hold_slices = self.no_sub_slices = False
        self.crashed.clear()
