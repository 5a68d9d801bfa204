"""A stand-in for Kueue, as far as its recorded behaviour shows it."""
