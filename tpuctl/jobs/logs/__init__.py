"""Logs of any number of pods, over a bounded number of connections and without keeping them."""
