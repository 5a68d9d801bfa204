"""Where the Kueue slice controller serves its metrics, and who may read them."""

NAMESPACE = "slice-controller-system"
POD_LABELS = {"app.kubernetes.io/name": "slice-controller", "control-plane": "controller-manager"}
PORT = 8443
PATH = "/metrics"
READER = "tpuctl-metrics-reader"
