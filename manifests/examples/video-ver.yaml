# The Video-VER recipe at the paper's settings; see docs/video-ver.md. Replace the bucket and the files, and start the
# teacher and the judge of servers/video-ver.yaml.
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
  video: {maxFrames: 16, fps: 2, maxPixelsPerFrame: 100352}
  phases:
    - name: sft
      sft:
        data: [{uri: s3://ml/video-r1/Video-R1-COT-165k.json}]
        tuning: {full: {}}
        epochs: 1
        learningRate: 1e-6
    - name: reversal
      resources: {gpus: 0}
      curate:
        data: [{uri: s3://ml/rtime/train.json, mediaRoot: s3://ml/rtime/videos}]
        reversal: {}
    - name: evidence
      resources: {gpus: 0}
      curate:
        data:
          - {uri: s3://ml/video-r1/Video-R1-260k.json, limit: 14000}
          - {uri: phase://reversal, limit: 1000} # each is a pair of questions
        evidence:
          teacher: {endpoint: http://teacher:8000/v1, name: Qwen/Qwen2.5-VL-72B-Instruct, concurrency: 32, timeoutSeconds: 300}
    - name: grpo
      model: phase://sft
      grpo:
        data: [{uri: phase://evidence}]
        tuning: {full: {}}
        steps: 2000
        batchSize: 8
        groupSize: 8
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
      video: {maxFrames: 32, maxPixelsPerFrame: 200704}
      eval:
        benchmarks:
          - {name: mvbench, uri: s3://ml/benchmarks/MVBench}
          - {name: video-mme, uri: s3://ml/benchmarks/Video-MME}
          - {name: videommmu, uri: s3://ml/benchmarks/VideoMMMU}
          - {name: mmvu, uri: s3://ml/benchmarks/MMVU, subset: multiple-choice}
          - {name: videohallucer, uri: s3://ml/benchmarks/VideoHallucer}
          - {name: eventhallusion, uri: s3://ml/benchmarks/EventHallusion}
          - {name: vsi-bench, uri: s3://ml/benchmarks/VSI-Bench, metric: videoR1}
          - {name: tempcompass, uri: s3://ml/benchmarks/TempCompass}
          - {name: tvbench, uri: s3://ml/benchmarks/TVBench}
          - {name: vinoground, uri: s3://ml/benchmarks/Vinoground, video: {fps: 4}}
        baseline: {model: hf://Qwen/Qwen2.5-VL-7B-Instruct}
        sampling: {temperature: 0.01}
        prompts: [cot, direct]
