# Video-VER: rewards reasoning that cites what the video shows.
# It asks a teacher and a judge on an OpenAI-compatible server, such as vLLM; name yours below.
apiVersion: reelproof.io/v1alpha1
kind: TrainingRun
metadata:
  name: my-ver
spec:
  # Also hf://Qwen/Qwen2.5-VL-3B-Instruct, Qwen3-VL, a folder, or an adapter.
  model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  # Time grows with the frames and their size. The papers take 16 frames.
  video: {maxFrames: 8, maxPixelsPerFrame: 65536}

  # Here, outputs go to reelproof-storage beside this file. A cluster needs these, and the data on S3:
  # storage: {uri: s3://my-bucket/reelproof, secretRef: {name: s3-credentials}}
  # resources: {gpus: 1}

  phases:
    # Teaches the form of a reasoned reply. Rows need `reasoning`; remove this phase if the model has that form.
    - name: sft
      sft:
        data:
          # A row has a question, an answer, a video's path, and perhaps options. `reelproof rows FILE` shows them.
          - uri: train.csv
            # A fifth of the videos is never trained on. The evaluation names the same split, and gets that part.
            holdOut: &split {share: 0.2, by: video}
            # mediaRoot: videos  # a folder or an archive; by default the data file's folder
            # columns: {question: text, options: [o1, o2, o3], answer: label, firstIndex: 0}  # here and below
        prompt: cot

    # A teacher watches each video, and lists the facts that the answer rests on. Rows that have `evidence` keep it.
    - name: evidence
      curate:
        data:
          - uri: train.csv
            holdOut: *split
        evidence:
          teacher:  # or `model: hf://…`, to run one in the job itself
            endpoint: http://localhost:8000/v1
            name: Qwen/Qwen2.5-VL-72B-Instruct

    - name: grpo
      model: phase://sft
      grpo:
        data: [{uri: phase://evidence}]
        groupSize: 8  # replies sampled for each question
        rewards:
          accuracy: {}
          format: {}
          visualEvidence:  # a bonus for a right answer whose reasoning cites the facts
            weight: 0.3
            judge:  # reads text only
              endpoint: http://localhost:8000/v1
              name: Qwen/Qwen2.5-VL-72B-Instruct

    # Writes report.html, with each score beside that of the model before training.
    - name: eval
      model: phase://grpo
      eval:
        benchmarks:
          - name: custom
            uri: train.csv
            holdOut: *split
        prompts: [cot, direct]
        baseline:
          model: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
