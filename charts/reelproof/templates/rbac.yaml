{{- $name := include "reelproof.name" . }}
{{- $role := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) }}
{{- $where := ternary "" (printf ", namespace: %q" .Values.watchNamespace) (empty .Values.watchNamespace) }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
# No Secrets, and no writes to a Job once it is made.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata: {name: {{ $name }}{{ $where }}}
rules:
  - {apiGroups: [reelproof.io], resources: [evalschedules], verbs: [get, list, watch]}
  - {apiGroups: [reelproof.io], resources: [trainingruns], verbs: [list, watch, delete]}
  - {apiGroups: [reelproof.io], resources: [{{ include "reelproof.jobs" . }}], verbs: [list, watch, create, update, delete]}
  - apiGroups: [reelproof.io]
    # Some clusters ask for the right to finalizers of whoever sets an owner.
    resources:
      {{- range list "trainingruns" "evalschedules" | concat (include "reelproof.jobs" . | splitList ", ") }}
      - {{ . }}/status
      - {{ . }}/finalizers
      {{- end }}
    verbs: [update]
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {name: {{ $name }}{{ $where }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-lease, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-lease, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
