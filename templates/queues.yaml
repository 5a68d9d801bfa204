# One queue for super-slices and sub-slices.
# Kueue ignores a node that lacks any level's label, so where the cluster has no sub-slices,
# `tpuctl setup` drops the four levels between the cube and the host.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: slice-topology
spec:
  levels:
    - nodeLabel: cloud.google.com/gce-topology-block
    - nodeLabel: cloud.google.com/gke-tpu-partition-4x4x4-id
    - nodeLabel: cloud.google.com/gke-tpu-partition-2x4x4-id
    - nodeLabel: cloud.google.com/gke-tpu-partition-2x2x4-id
    - nodeLabel: cloud.google.com/gke-tpu-partition-2x2x2-id
    - nodeLabel: cloud.google.com/gke-tpu-partition-2x2x1-id
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: slice-rf
spec:
  nodeLabels:
    cloud.google.com/gke-tpu-accelerator: tpu7x
  topologyName: slice-topology
  # Kueue passes over tainted nodes. With this, a job need not spell out the toleration itself.
  tolerations:
    - {key: google.com/tpu, operator: Equal, value: present, effect: NoSchedule}
---
# Holds a job back until its Slices are active.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: slice-ac
spec:
  controllerName: accelerator.gke.io/slice
---
# Kueue never admits a job that requests a resource its queue does not cover,
# so all four are covered, in one group, with quotas that no fleet reaches.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: cq
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: slice-ac
  resourceGroups:
    - coveredResources: [google.com/tpu, cpu, memory, ephemeral-storage]
      flavors:
        - name: slice-rf
          resources:
            - {name: google.com/tpu, nominalQuota: "999999"}
            - {name: cpu, nominalQuota: "99999999"}
            - {name: memory, nominalQuota: 99999Ti}
            - {name: ephemeral-storage, nominalQuota: 99999Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: lq
  namespace: default
spec:
  clusterQueue: cq
