apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ include "reelproof.name" . }}, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "reelproof.labels" . }}
  template:
    metadata:
      labels: {{ include "reelproof.labels" . }}
    spec:
      serviceAccountName: {{ include "reelproof.name" . }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "reelproof.labels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "reelproof.image" (list . .Values.images.operator) | quote }}
          args:
            - --lease={{ include "reelproof.name" . }}
            - {{ include "reelproof.image" (list . .Values.images.worker) | print "--worker-image=" | quote }}
            {{- with .Values.images.gpuWorker }}
            - {{ include "reelproof.image" (list $ .) | print "--gpu-worker-image=" | quote }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
          ports: [{name: metrics, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
