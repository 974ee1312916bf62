# Fine-tunes a model on your questions, and measures it on videos that it hasn't seen.
# After an edit, only the phases that it affects run again.
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: my-run
spec:
  # Also hf://Qwen/Qwen2.5-VL-3B-Instruct, Qwen3-VL, a folder, or an adapter.
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  # Time grows with the frames and their size. The papers take 16 frames.
  video: {maxFrames: 8, maxPixelsPerFrame: 65536}

  # Here, outputs go to reelproof-storage beside this file. A cluster needs these, and the data on S3:
  # storage: {uri: s3://my-bucket/reelproof, secretRef: {name: s3-credentials}}
  # resources: {gpus: 1}

  phases:
    - name: sft
      sft:
        data:
          # A row has a question, an answer, a video's path, and perhaps options. `reelproof rows FILE` shows them.
          - uri: train.csv
            # A fifth of the videos is never trained on. The evaluation names the same split, and gets that part.
            holdOut: &split {share: 0.2, by: video}
            # mediaRoot: videos  # a folder or an archive; by default the data file's folder
            # columns: {question: text, options: [o1, o2, o3], answer: label, firstIndex: 0}  # here and below
        tuning: {lora: {rank: 16}}  # or {full: {}}
        epochs: 3
        batchSize: 4
        learningRate: 2e-4
        validation: {everySteps: 50}  # adds heldOutLoss to the metrics and to TensorBoard's curves

    # Writes report.html, with each score beside that of the model before training.
    - name: eval
      model: phase://sft
      eval:
        benchmarks:
          - name: custom
            uri: train.csv
            holdOut: *split
        prompts: [direct]  # cot if the rows have reasoning, plain if they are conversations
        baseline:
          model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
        sampling: {maxNewTokens: 128}
