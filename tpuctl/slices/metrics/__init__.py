"""Slice metrics from Cloud Monitoring and from the Kueue slice controller."""
