# Video-DPL: the model first says what it sees and when, and a trained evaluator checks each statement.
# It asks a writer on an OpenAI-compatible server, such as vLLM; name yours below.
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: my-dpl
spec:
  # Also hf://Qwen/Qwen2.5-VL-3B-Instruct, Qwen3-VL, a folder, or an adapter.
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  # Time grows with the frames and their size. The papers take 16 frames.
  video: {maxFrames: 8, maxPixelsPerFrame: 65536}

  # Here, outputs go to reelproof-storage beside this file. A cluster needs these, and the data on S3:
  # storage: {uri: s3://my-bucket/reelproof, secretRef: {name: s3-credentials}}
  # resources: {gpus: 1}

  phases:
    # Makes a false caption for each true one. A row of this file has `video` and `caption`.
    - name: pairs
      curate:
        data: [{uri: captions.csv, holdOut: {share: 0.2, by: video}}]
        pairs:
          writer: &writer  # or `model: hf://…`, to run one in the job itself
            endpoint: http://localhost:8000/v1
            name: Qwen/Qwen2.5-72B-Instruct

    # The Factual-Aware Evaluator learns to tell them apart.
    - name: fae
      orpo:
        data: [{uri: phase://pairs}]

    # Writes reasoning with perception units for each question, and keeps what the evaluator believes.
    - name: traces
      curate:
        data:
          # A row has a question, an answer, a video's path, and perhaps options. `reelproof rows FILE` shows them.
          - uri: train.csv
            # A fifth of the videos is never trained on. The evaluation names the same split, and gets that part.
            holdOut: &split {share: 0.2, by: video}
            # mediaRoot: videos  # a folder or an archive; by default the data file's folder
            # columns: {question: text, options: [o1, o2, o3], answer: label, firstIndex: 0}  # here and below
        coldStart:
          writer: *writer
          evaluator: {model: phase://fae}
    - name: sft
      sft:
        data: [{uri: phase://traces}]
        prompt: dpl

    - name: grpo
      model: phase://sft
      grpo:
        data:
          - uri: train.csv
            holdOut: *split
        prompt: dpl
        beta: 0.01
        rewards:
          accuracy: {}
          format: {}
          antiHallucination:  # the evaluator's belief in each unit, given that part of the video
            evaluator: {model: phase://fae}
          consistency: {}  # whether the units alone lead to the answer

    # Writes report.html, with each score beside that of the model before training.
    - name: eval
      model: phase://grpo
      eval:
        benchmarks:
          - name: custom
            uri: train.csv
            holdOut: *split
        prompts: [dpl]
        baseline:
          model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
