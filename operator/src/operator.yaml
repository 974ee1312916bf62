apiVersion: v1
kind: Namespace
metadata:
  name: reelproof-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reelproof-operator, namespace: reelproof-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reelproof-operator}
rules:
  - apiGroups: [reelproof.io]
    resources: [trainingruns, evalschedules]
    verbs: [get, list, watch]
  - apiGroups: [reelproof.io]
    resources: [sftjobs, grpojobs, orpojobs, evaljobs, datajobs]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [reelproof.io]
    resources:
      [trainingruns/status, evalschedules/status, sftjobs/status, grpojobs/status, orpojobs/status, evaljobs/status, datajobs/status]
    verbs: [update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reelproof-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reelproof-operator}
subjects: [{kind: ServiceAccount, name: reelproof-operator, namespace: reelproof-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reelproof-operator, namespace: reelproof-system}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: reelproof-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reelproof-operator}
    spec:
      serviceAccountName: reelproof-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: OPERATOR_IMAGE
          args: [--worker-image=WORKER_IMAGE]
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
