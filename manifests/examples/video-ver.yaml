# SFT, GRPO with the Visual Evidence Reward, and an evaluation. Replace the bucket, the files and the judge.
#   kubectl create secret generic s3-credentials --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: video-ver
spec:
  model: hf://Qwen/Qwen2.5-VL-7B-Instruct
  storage:
    uri: s3://ml/reelproof
    secretRef: {name: s3-credentials}
  resources: {gpus: 8}
  video: {maxFrames: 16, maxPixelsPerFrame: 100352}
  phases:
    - name: sft
      sft:
        data: [{uri: s3://ml/data/traces.json}]
        tuning: {full: {}}
    - name: grpo
      model: phase://sft
      grpo:
        data: [{uri: s3://ml/data/questions-with-evidence.jsonl, limit: 2000}]
        tuning: {full: {}}
        rewards:
          accuracy: {}
          format: {}
          length: {minTokens: 320, maxTokens: 512}
          visualEvidence:
            weight: 0.3
            judge: {endpoint: http://judge:8000/v1, name: meta-llama/Llama-3.1-70B-Instruct}
    - name: eval
      model: phase://grpo
      resources: {gpus: 1}
      eval:
        benchmarks: [{name: custom, uri: s3://ml/data/held-out.jsonl}]
        prompts: [cot, direct]
