"""Run TPU7x fleets on GKE with dynamic slicing."""

__version__ = "0.1.0"
