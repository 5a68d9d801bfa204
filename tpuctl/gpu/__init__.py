"""GPUs shared through Koordinator."""
