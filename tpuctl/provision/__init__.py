"""From a reservation to a cluster that can run slices, and back."""
