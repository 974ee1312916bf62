# vLLM servers for ../video-dpl.yaml, on 80 GB GPUs. They ask for no key, so any pod in the cluster may use them.
# A gated model needs the Secret hub-token, with HF_TOKEN.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: writer}
spec:
  selector:
    matchLabels: &labels {app: writer}
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args:
            - --model=Qwen/Qwen2.5-72B-Instruct
            - --tensor-parallel-size=4
            - --max-model-len=16384
          env: [{name: VLLM_NO_USAGE_STATS, value: "1"}]
          envFrom: [{secretRef: {name: hub-token, optional: true}}]
          resources: {limits: {nvidia.com/gpu: 4}}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
---
apiVersion: v1
kind: Service
metadata: {name: writer}
spec:
  selector: {app: writer}
  ports: [{port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: verifier}
spec:
  selector:
    matchLabels: &labels {app: verifier}
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args:
            - --model=Qwen/Qwen2.5-7B-Instruct
            - --tensor-parallel-size=1
            - --max-model-len=8192
            - --served-model-name=verifier
          env: [{name: VLLM_NO_USAGE_STATS, value: "1"}]
          envFrom: [{secretRef: {name: hub-token, optional: true}}]
          resources: {limits: {nvidia.com/gpu: 1}}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
---
apiVersion: v1
kind: Service
metadata: {name: verifier}
spec:
  selector: {app: verifier}
  ports: [{port: 8000}]
