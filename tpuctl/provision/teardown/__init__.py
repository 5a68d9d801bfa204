"""Undoing setup without touching other people's work."""
