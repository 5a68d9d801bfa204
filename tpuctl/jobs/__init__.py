"""Submitting, checking, explaining and following jobs."""
