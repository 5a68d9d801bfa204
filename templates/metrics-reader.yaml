# The identity with which `tpuctl metrics` reads the slice controller's metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tpuctl-metrics-reader
  namespace: slice-controller-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tpuctl-metrics-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slice-controller-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: tpuctl-metrics-reader, namespace: slice-controller-system}
