"""Tests whether the Visual Evidence Reward makes correct answers cite true evidence. See docs/video-ver.md.

Usage: evidence.py REELPROOF FOLDER
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from runs import lines, run_file, write_manifest

SEEDS = (1, 2, 3)
TEMPERATURES = (0, 1)
COLOURS = {"red", "green", "blue", "yellow", "purple", "orange"}
ARMS = {"sft": "After SFT", "plain": "GRPO without VER", "ver": "GRPO with VER"}


def phases() -> list[dict[str, Any]]:
    """The demo's settings. Both GRPO arms start from one SFT, and get the same rows and random numbers."""
    common = {"prompt": "plain", "maxGradNorm": 1}
    judge = common | {"data": [{"uri": "judge.jsonl"}], "batchSize": 4, "learningRate": 4e-4, "schedule": "constant"}
    training = common | {"data": [{"uri": "train.jsonl"}], "batchSize": 2, "steps": 60}
    grpo = training | {"learningRate": 1e-4, "sampling": {"maxNewTokens": 32}}
    rewards = {"visualEvidence": {"judge": {"model": "phase://judge"}}}
    all_phases: list[dict[str, Any]] = [
        {"name": "judge", "model": "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "seed": 1, "sft": judge},
        {"name": "sft", "sft": training | {"learningRate": 5e-4}},
        {"name": "plain", "model": "phase://sft", "grpo": grpo},
        {"name": "ver", "model": "phase://sft", "grpo": grpo | {"rewards": rewards}},
    ]
    held_out = {"benchmarks": [{"name": "custom", "uri": "held-out.jsonl"}], "prompts": ["plain"]}
    for arm in ARMS:
        for temperature in TEMPERATURES:
            settings = held_out | {"sampling": {"temperature": temperature, "maxNewTokens": 32}}
            all_phases.append({"name": f"{arm}-{temperature}", "model": f"phase://{arm}", "eval": settings})
    return all_phases


def cites(prediction: dict[str, Any]) -> bool:
    """Whether the reasoning names the true colour, which the clip was drawn from, and no other."""
    reasoning = prediction["output"].split("<answer>")[0].lower()
    return COLOURS & set(re.findall("[a-z]+", reasoning)) == {prediction["answer"]}


def cell(output: Path) -> str:
    correct = [one for one in lines(output / "predictions.jsonl") if one["score"] == 1]
    return f"{sum(map(cites, correct)) / max(len(correct), 1):.0%} of {len(correct)}"


def main() -> None:
    reelproof, folder = sys.argv[1], Path(sys.argv[2])
    subprocess.run([reelproof, "demo", "--inputs-only", "--folder", folder], check=True, stdout=subprocess.DEVNULL)
    print(f"| Seed | Temperature | {' | '.join(ARMS.values())} |\n{'| --- ' * (len(ARMS) + 2)}|")
    for seed in SEEDS:
        outputs = run_file(reelproof, write_manifest(folder, phases(), seed))
        for temperature in TEMPERATURES:
            cells = [cell(outputs[f"{arm}-{temperature}"]) for arm in ARMS]
            print(f"| {seed} | {temperature} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
