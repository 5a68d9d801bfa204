"""Reservations, and the node pools that stand on them."""
