# vLLM servers for ../video-ver.yaml, on 80 GB GPUs. They ask for no key, so any pod in the cluster may use them.
# A gated model needs the Secret hub-token, with HF_TOKEN.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: teacher}
spec:
  selector:
    matchLabels: &labels {app: teacher}
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args:
            - --model=Qwen/Qwen2.5-VL-72B-Instruct
            - --tensor-parallel-size=4
            - --max-model-len=16384
            - '--limit-mm-per-prompt={"image": 16, "video": 0}'
          env: [{name: VLLM_NO_USAGE_STATS, value: "1"}]
          envFrom: [{secretRef: {name: hub-token, optional: true}}]
          resources: {limits: {nvidia.com/gpu: 4}}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
---
apiVersion: v1
kind: Service
metadata: {name: teacher}
spec:
  selector: {app: teacher}
  ports: [{port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: judge}
spec:
  selector:
    matchLabels: &labels {app: judge}
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args:
            - --model=meta-llama/Llama-3.1-70B-Instruct
            - --tensor-parallel-size=4
            - --max-model-len=8192
          env: [{name: VLLM_NO_USAGE_STATS, value: "1"}]
          envFrom: [{secretRef: {name: hub-token, optional: true}}]
          resources: {limits: {nvidia.com/gpu: 4}}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
---
apiVersion: v1
kind: Service
metadata: {name: judge}
spec:
  selector: {app: judge}
  ports: [{port: 8000}]
