"""From options or files to a job on the cluster."""
