images:
  # Each gets the chart's version as its tag, unless it names a tag or a digest.
  operator: localhost/reelproof-operator
  worker: localhost/reelproof
  # For pods with GPUs, built with CUDA. Default: the worker's.
  gpuWorker: ""
imagePullSecrets: []

# One works, and the others stand by.
replicas: 2
# Watches only this namespace, and gets no rights outside it. Default: all.
watchNamespace: ""

crds:
  # They are upgraded with the chart, and stay when it is uninstalled. Turn this off in all releases but one.
  install: true
# ClusterRoles that add reelproof's resources to the built-in roles view, edit and admin.
userRoles: true

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""

networkPolicy:
  enabled: true
  # Who may read metrics, as NetworkPolicy peers. Default: any pod.
  metricsFrom: [{namespaceSelector: {}}]
  # In these, only the operator, other workers and metricsFrom may reach workers.
  workerNamespaces: []

# PodMonitors for the Prometheus Operator, and a ConfigMap for Grafana's dashboard sidecar.
podMonitors: false
dashboard: false
