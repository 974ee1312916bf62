"""Trains two stacked adapters with reelproof, loads the result with PEFT, and compares the loss that both compute.

Usage: check_adapter.py REELPROOF
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from reference import FIXTURES, FRAMES, TINY, Reference


def phase(name: str, model: str, rank: int, steps: int) -> dict[str, Any]:
    tuning = {"lora": {"rank": rank, "alpha": 7}}
    data = [{"uri": str(FIXTURES / "rows.json")}]
    return {
        "name": name,
        "model": model,
        "sft": {"data": data, "prompt": "plain", "tuning": tuning, "steps": steps, "learningRate": 0.01},
    }


def main() -> None:
    # The last phase's first loss is that of the second phase's output.
    phases = [phase("one", TINY, 4, 5), phase("two", "phase://one", 3, 5), phase("three", "phase://two", 2, 1)]
    spec = {"precision": "f32", "video": {"maxFrames": FRAMES}, "phases": phases}
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder) / "run.json"
        manifest.write_text(
            json.dumps(
                {
                    "apiVersion": "reelproof.io/v1alpha1",
                    "kind": "TrainingRun",
                    "metadata": {"name": "peft"},
                    "spec": spec,
                }
            )
        )
        ran = subprocess.run([sys.argv[1], "run", str(manifest), "-o", "json"], check=True, stdout=subprocess.PIPE)
        _, two, three = json.loads(ran.stdout)["status"]["phases"]
        reference = Reference(TINY)
        # PEFT only warns of factors that it doesn't find.
        warnings.filterwarnings("error", message=".*missing adapter keys.*")
        reference.model = PeftModel.from_pretrained(reference.model, two["output"])
    with torch.no_grad():
        loss = reference.sft_loss().item()
    print(f"loss with PEFT {loss:.6f}, with reelproof {three['metrics']['loss']:.6f}")
    sys.exit(abs(loss / three["metrics"]["loss"] - 1) > 1e-4)


if __name__ == "__main__":
    main()
