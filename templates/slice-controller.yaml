# The Kueue slice controller: it turns each admitted Workload into Slices.
# `tpuctl setup` sets the requests and the two reuse arguments, and adds the webhooks last.
apiVersion: v1
kind: Namespace
metadata:
  name: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slice-controller-controller-manager
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
---
# Empty on purpose: the controller writes and rotates its own certificate here.
apiVersion: v1
kind: Secret
metadata:
  name: slice-controller-webhook-server-cert
  namespace: slice-controller-system
  labels: {control-plane: controller-manager}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slice-controller-webhook-secrets-role
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slice-controller-webhook-secrets-rolebinding
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slice-controller-webhook-secrets-role}
subjects:
  - {kind: ServiceAccount, name: slice-controller-controller-manager, namespace: slice-controller-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slice-controller-leader-election-role
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, patch, delete]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slice-controller-leader-election-rolebinding
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slice-controller-leader-election-role}
subjects:
  - {kind: ServiceAccount, name: slice-controller-controller-manager, namespace: slice-controller-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slice-controller-manager-role
  labels: {control-plane: controller-manager}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - apiGroups: [accelerator.gke.io]
    resources: [slices]
    verbs: [create, delete, get, list, patch, update, watch]
  - {apiGroups: [accelerator.gke.io], resources: [slices/finalizers], verbs: [update]}
  - {apiGroups: [accelerator.gke.io], resources: [slices/status], verbs: [get, patch, update]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [get, list, update, watch]
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch, update, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch, update, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch, update, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks], verbs: [get, list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [get, patch, update]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, get, list, patch, update, watch]}
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, patch, update, watch]
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, patch, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slice-controller-manager-rolebinding
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slice-controller-manager-role}
subjects:
  - {kind: ServiceAccount, name: slice-controller-controller-manager, namespace: slice-controller-system}
---
# Lets the controller check who is asking for its metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slice-controller-metrics-auth-role
  labels: {control-plane: controller-manager}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slice-controller-metrics-auth-rolebinding
  labels: {control-plane: controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slice-controller-metrics-auth-role}
subjects:
  - {kind: ServiceAccount, name: slice-controller-controller-manager, namespace: slice-controller-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slice-controller-metrics-reader
  labels: {control-plane: controller-manager}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: v1
kind: Service
metadata:
  name: slice-controller-controller-manager-metrics-service
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
spec:
  selector: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
  ports:
    - {name: https, port: 8443, targetPort: 8443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: slice-controller-webhook-service
  namespace: slice-controller-system
  labels: {control-plane: controller-manager}
spec:
  selector: {control-plane: controller-manager}
  ports:
    - {port: 443, targetPort: 9443, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slice-controller-controller-manager
  namespace: slice-controller-system
  labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slice-controller, control-plane: controller-manager}
      annotations: {kubectl.kubernetes.io/default-container: manager}
    spec:
      serviceAccountName: slice-controller-controller-manager
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: cert, secret: {secretName: slice-controller-webhook-server-cert, defaultMode: 420}}
      containers:
        - name: manager
          image: tpuongke/kueue-slice-controller:v0.10
          command: [/manager]
          args:
            - --metrics-bind-address=:8443
            - --leader-elect
            - --health-probe-bind-address=:8081
            - --zap-log-level=3
            - --feature-gates=UseRetryMechanismForSliceCreation=true
            - --activation-timeout=60m
            - --kube-api-qps=100
            - --kube-api-burst=200
            - --default-slice-health-node-affinity=HEALTHY_AND_DEGRADED
            - --reuse-slices=true
            - --add-preferred-node-affinity=true
          resources:
            requests: {cpu: "8", memory: 16Gi}
            limits: {cpu: "12", memory: 32Gi}
          ports:
            - {name: webhook-server, containerPort: 9443, protocol: TCP}
          volumeMounts:
            - {name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
          readinessProbe: {httpGet: {path: /readyz, port: 8081}, initialDelaySeconds: 5, periodSeconds: 10}
          livenessProbe: {httpGet: {path: /healthz, port: 8081}, initialDelaySeconds: 15, periodSeconds: 20}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
# These fail closed in every namespace: while the controller is down, nobody can create a Job.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: slice-controller-mutating-webhook-configuration
  labels: {control-plane: controller-manager}
webhooks:
  - name: mjob.kb.io
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
    clientConfig:
      service:
        name: slice-controller-webhook-service
        namespace: slice-controller-system
        path: /mutate-batch-v1-job
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: mjobset.kb.io
    rules:
      - {operations: [CREATE], apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets]}
    clientConfig:
      service:
        name: slice-controller-webhook-service
        namespace: slice-controller-system
        path: /mutate-jobset-x-k8s-io-v1alpha2-jobset
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: mleaderworkerset.kb.io
    rules:
      - {operations: [CREATE], apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets]}
    clientConfig:
      service:
        name: slice-controller-webhook-service
        namespace: slice-controller-system
        path: /mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: mraycluster.kb.io
    rules:
      - {operations: [CREATE], apiGroups: [ray.io], apiVersions: [v1], resources: [rayclusters]}
    clientConfig:
      service:
        name: slice-controller-webhook-service
        namespace: slice-controller-system
        path: /mutate-ray-io-v1-raycluster
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: mrayjob.kb.io
    rules:
      - {operations: [CREATE], apiGroups: [ray.io], apiVersions: [v1], resources: [rayjobs]}
    clientConfig:
      service:
        name: slice-controller-webhook-service
        namespace: slice-controller-system
        path: /mutate-ray-io-v1-rayjob
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
