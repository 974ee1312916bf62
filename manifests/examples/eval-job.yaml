# One job alone, with its data and its storage on a volume.
apiVersion: reelproof.io/v1alpha1
kind: EvalJob
metadata:
  name: baseline
spec:
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  storage: {uri: /data/reelproof}
  pod:
    volumes: [{mountPath: /data, claimName: videos}]
  benchmarks: [{name: custom, uri: /data/held-out.jsonl}]
  prompts: [direct]
