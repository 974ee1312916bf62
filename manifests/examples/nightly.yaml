# Each night, evaluates the newest checkpoint of video-ver.yaml, and keeps the best one; see docs/schedules.md.
apiVersion: reelproof.io/v1alpha1
kind: EvalSchedule
metadata:
  name: nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Europe/Berlin
  promote: {metric: score, to: s3://ml/models/video-ver-best}
  template:
    model: run://video-ver/grpo?checkpoint=latest
    storage:
      uri: s3://ml/reelproof
      secretRef: {name: s3-credentials}
    resources: {gpus: 1}
    video: {maxFrames: 32, maxPixelsPerFrame: 200704}
    benchmarks:
      - {name: tempcompass, uri: s3://ml/benchmarks/TempCompass, subset: multi-choice}
      - {name: videohallucer, uri: s3://ml/benchmarks/VideoHallucer}
    prompts: [cot, direct]
