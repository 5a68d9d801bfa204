# Added by `tpuctl setup --researcher`, which also fills in the subjects and the namespace.
# In one namespace: run, follow and stop jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpuctl-researcher
rules:
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ray.io]
    resources: [rayjobs, rayclusters]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get, list, watch]}
  # A script travels in a ConfigMap, and a manifest often brings its headless Service.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, serviceaccounts], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tpuctl-researcher
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tpuctl-researcher}
subjects: []
---
# Across the cluster: see the fleet and the queues. Other namespaces' Workloads stay hidden,
# because a Workload holds a copy of its job's environment.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpuctl-fleet-viewer
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [cloud.google.com], resources: [computeclasses], verbs: [get, list, watch]}
  - {apiGroups: [accelerator.gke.io], resources: [slices], verbs: [get, list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, topologies, admissionchecks, workloadpriorityclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tpuctl-fleet-viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tpuctl-fleet-viewer}
subjects: []
