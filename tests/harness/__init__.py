"""Servers and processes for tests and benchmarks. Nothing here imports pytest."""
