"""A small in-memory Kubernetes API server: no schemas, no RBAC, nothing on disk."""
