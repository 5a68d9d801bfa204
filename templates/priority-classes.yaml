# Added by `tpuctl setup --priority-classes`. A job that names no class has priority 0,
# so `normal` never preempts it and `low` yields to it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: low
value: -1000
description: Fills idle cubes, and yields to every other job.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: normal
value: 0
description: The same as naming no class.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: high
value: 1000
description: Preempts every other job when there is no room.
