"""Capacity, Slices and their metrics."""
