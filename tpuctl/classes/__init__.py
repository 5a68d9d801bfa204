"""GKE ComputeClasses."""
