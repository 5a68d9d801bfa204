"""How the larger results look."""
