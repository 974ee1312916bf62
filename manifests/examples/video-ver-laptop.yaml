# The Video-VER recipe at laptop size. `reelproof demo` writes it with the files that it names, and runs it.
# Edit that copy and use `reelproof run`: only the phases that an edit affects run again.
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: demo
spec:
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  seed: 1
  video: {maxFrames: 4, maxPixelsPerFrame: 65536}
  phases:
    - name: base-eval
      eval: &held-out
        benchmarks: [{name: custom, uri: held-out.jsonl}]
        prompts: [plain]
        sampling: {maxNewTokens: 32}

    # A stock model this small judges at chance, so it is taught first.
    - name: judge
      model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
      sft:
        data: [{uri: judge.jsonl}]
        prompt: plain
        batchSize: 4
        learningRate: 4e-4
        schedule: constant
        maxGradNorm: 1

    - name: sft
      sft:
        data: [{uri: train.jsonl}]
        prompt: plain
        batchSize: 2
        steps: 60
        learningRate: 5e-4
        maxGradNorm: 1
    - name: sft-eval
      model: phase://sft
      eval: *held-out

    - name: grpo
      model: phase://sft
      grpo:
        data: [{uri: train.jsonl}]
        prompt: plain
        batchSize: 2
        steps: 60
        learningRate: 1e-4
        maxGradNorm: 1
        sampling: {maxNewTokens: 32}
        rewards:
          accuracy: {}
          format: {}
          visualEvidence:
            judge: {model: phase://judge}
    - name: grpo-eval
      model: phase://grpo
      eval: *held-out

    # The control: a model that reads the order can't answer without it.
    - name: shuffled-eval
      model: phase://grpo
      video: {shuffle: true}
      eval: *held-out
