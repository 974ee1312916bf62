# The Video-DPL recipe at the paper's settings; see docs/video-dpl.md. Replace the bucket and the files, and start the
# writer and the verifier of servers/video-dpl.yaml.
#   kubectl create secret generic s3-credentials --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: video-dpl
spec:
  model: hf://Qwen/Qwen2.5-VL-7B-Instruct
  storage:
    uri: s3://ml/reelproof
    secretRef: {name: s3-credentials}
  resources: {gpus: 1}
  video: {maxFrames: 16, maxPixelsTotal: 940800}
  phases:
    # The Factual-Aware Evaluator.
    - name: captions
      curate:
        data: [&activities {uri: s3://ml/activitynet/train.json, mediaRoot: s3://ml/activitynet/videos}]
        captions:
          writer: &writer {endpoint: http://writer:8000/v1, name: Qwen/Qwen2.5-72B-Instruct, concurrency: 32, timeoutSeconds: 300}
    - name: pairs
      resources: {gpus: 0}
      curate:
        data: [{uri: phase://captions}]
        pairs: {writer: *writer}
    - name: debias
      resources: {gpus: 0}
      curate:
        data: [{uri: phase://pairs}]
        debias: {}
    - name: preferences
      curate:
        data: [{uri: phase://debias}]
        preferences: {}
    - name: fae
      orpo:
        data: [{uri: phase://preferences}]
        tuning: {lora: {rank: 16}}
        epochs: 1
        learningRate: 1e-4
        lambda: 0.5
    - name: haven
      resources: {gpus: 0}
      curate:
        data: [{uri: s3://ml/haven/test_data.json, mediaRoot: s3://ml/haven/videos}]
        claims: {writer: *writer}
    - name: fae-eval
      model: phase://fae
      video: {maxPixelsTotal: 1881600}
      eval:
        benchmarks: [{name: custom, uri: phase://haven}]
        prompts: [direct, cot]

    # The reasoning model.
    - name: traces
      curate:
        data:
          - {uri: s3://ml/nextqa/train.csv, mediaRoot: s3://ml/nextqa/videos, limit: 12000}
          - {<<: *activities, limit: 6000}
        coldStart:
          writer: *writer
          evaluator: {model: phase://fae}
    - name: sft
      resources: {gpus: 8}
      video: &training {maxFrames: 64, maxPixelsTotal: 1605632}
      sft:
        data: [{uri: phase://traces}, {uri: s3://ml/reason-rft/cot.jsonl, prompt: cot, limit: 20000}]
        prompt: dpl
        tuning: {full: {}}
        learningRate: 1e-6
    - name: reordering
      resources: {gpus: 0}
      curate:
        data: [*activities]
        reordering: {}
    - name: grpo
      model: phase://sft
      resources: {gpus: 8}
      video: *training
      grpo:
        data: [{uri: s3://ml/dpl/questions.jsonl}, {uri: phase://reordering, limit: 500}]
        prompt: dpl
        tuning: {full: {}}
        batchSize: 7
        beta: 0.01
        learningRate: 1e-6
        rewards:
          accuracy:
            verifier: {endpoint: http://verifier:8000/v1, name: verifier}
          format: {}
          antiHallucination:
            evaluator: {model: phase://fae}
          consistency: {}
    - name: eval
      model: phase://grpo
      video: {maxFrames: 64, maxPixelsTotal: 4704000}
      eval:
        benchmarks:
          - {name: video-holmes, uri: s3://ml/benchmarks/Video-Holmes}
          - {name: mmvu, uri: s3://ml/benchmarks/MMVU, subset: multiple-choice}
          - {name: vcr-bench, uri: s3://ml/benchmarks/VCR-Bench}
          - {name: video-tt, uri: s3://ml/benchmarks/Video-TT}
          - {name: tvg-bench, uri: s3://ml/benchmarks/TVG-Bench}
        prompts: [dpl]
