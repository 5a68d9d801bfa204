"""The local stand-in for GKE."""
