"""The Kubernetes side of setup: controllers, queues and access."""
