# The Video-DPL recipe at laptop size. `reelproof demo --recipe dpl` writes it with the files that it names, and runs it.
# Edit that copy and use `reelproof run`: only the phases that an edit affects run again.
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: demo-dpl
spec:
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  seed: 1
  video: {maxFrames: 4, maxPixelsPerFrame: 65536}
  phases:
    - name: stock-fae-eval
      video: &segments {maxFrames: 2}
      eval: &pairs
        benchmarks: [{name: custom, uri: held-out-pairs.jsonl}]
        prompts: [direct]

    # The Factual-Aware Evaluator learns to tell true captions of a segment from false ones.
    - name: fae
      video: *segments
      orpo:
        data: [{uri: pairs.jsonl}]
        batchSize: 4
        learningRate: 2e-4
        maxGradNorm: 1
    - name: fae-eval
      model: phase://fae
      video: *segments
      eval: *pairs

    # The control: an evaluator that reads the video fails when each pair has another's clip.
    - name: swapped-eval
      model: phase://fae
      video: *segments
      eval:
        benchmarks: [{name: custom, uri: swapped-pairs.jsonl}]
        prompts: [direct]

    - name: sft
      sft:
        data: [{uri: train.jsonl}]
        prompt: dpl
        batchSize: 2
        steps: 60
        learningRate: 5e-4
        maxGradNorm: 1
    - name: sft-eval
      model: phase://sft
      eval: &held-out
        benchmarks: [{name: custom, uri: held-out.jsonl}]
        prompts: [dpl]
        sampling: {maxNewTokens: 80}

    - name: grpo
      model: phase://sft
      grpo:
        data: [{uri: train.jsonl}]
        prompt: dpl
        batchSize: 2
        steps: 40
        beta: 0.01
        learningRate: 1e-4
        maxGradNorm: 1
        sampling: {maxNewTokens: 80}
        rewards:
          accuracy: {}
          format: {}
          antiHallucination:
            evaluator: {model: phase://fae}
    - name: grpo-eval
      model: phase://grpo
      eval: *held-out
