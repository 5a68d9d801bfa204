"""Typed, joined views of a cluster, shared by the features."""
