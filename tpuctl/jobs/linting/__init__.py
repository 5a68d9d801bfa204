"""Offline checks of job manifests."""
