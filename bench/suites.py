"""The models that are timed, our job for each kind of work, and the peers that do the same."""

from dataclasses import dataclass
from typing import Any

TRAINING = {"prompt": "plain", "tuning": {"lora": {"rank": 16, "alpha": 32}}, "batchSize": 1, "learningRate": 1e-4}
EVAL = {"prompts": ["plain"], "sampling": {"temperature": 0, "minNewTokens": 3, "maxNewTokens": 3}}
GROUP, RANK, BETA = 8, 16, 0.04


@dataclass
class Suite:
    model: str
    video: dict[str, int]
    new_tokens: int
    # Ours takes the difference over this many rows, and a peer the mean of this many steps.
    rows: int
    peer_steps: int
    # For each kind of work, with "-seen" for clips whose features are at hand.
    peers: dict[str, list[str]]
    # Kinds of work that are timed three times on each side, in turn. Each side's median counts.
    repeated: tuple[str, ...] = ()

    def job(self, work: str, files: list[str], epochs: int) -> tuple[str, dict[str, Any]]:
        sampling = {"temperature": 1, "topP": 1, "minNewTokens": self.new_tokens, "maxNewTokens": self.new_tokens}
        training = {"data": [{"uri": file} for file in files], "epochs": epochs, **TRAINING}
        exam = {"benchmarks": [{"name": "custom", "uri": file} for file in files * epochs], **EVAL}
        jobs: dict[str, tuple[str, dict[str, Any]]] = {
            "eval": ("EvalJob", exam),
            "sample": ("EvalJob", exam | {"votes": GROUP, "sampling": sampling}),
            "sft": ("SFTJob", training),
            "orpo": ("ORPOJob", training),
            "grpo": ("GRPOJob", training | {"groupSize": GROUP, "beta": BETA, "sampling": sampling}),
        }
        kind, fields = jobs[work]
        model = self.model if self.model.startswith("/") else f"hf://{self.model}"
        return kind, {"model": model, "video": self.video, **fields}


FOUR_FRAMES = {"maxFrames": 4, "maxPixelsPerFrame": 512 * 512}
SMALL = Suite(
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    FOUR_FRAMES,
    new_tokens=64,
    rows=16,
    peer_steps=4,
    peers={
        "grpo": ["grpo-trl", "grpo-tuned", "grpo-tuned --compile"],
        "grpo-seen": ["grpo-tuned-cached"],
        "sft": ["sft-trl", "sft-tuned", "sft-tuned --compile"],
        "sft-seen": ["sft-tuned-cached"],
        "orpo": ["orpo-plain", "orpo-tuned --compile"],
        "eval": ["eval-tuned", "eval-tuned --compile"],
        "sample-seen": ["sample-generate", "sample-tuned"],
        "start": ["start-trl"],
    },
    repeated=("grpo", "sft", "sft-seen", "eval", "start"),
)
TUNED = {work: [f"{work}-tuned"] for work in ["grpo", "sft", "eval"]}
SUITES = {
    "256m": SMALL,
    "500m": Suite("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", FOUR_FRAMES, 64, 6, 2, TUNED),
    "avx2": Suite(SMALL.model, FOUR_FRAMES, 64, 4, 2, TUNED),
    # `random_qwen.py` makes its model.
    "qwen": Suite(
        "",
        {"maxFrames": 16, "maxPixelsPerFrame": 100352},
        new_tokens=256,
        rows=2,
        peer_steps=1,
        peers=TUNED | {work: [f"{work}-tuned", f"{work}-swift"] for work in ["grpo", "sft"]},
    ),
}
