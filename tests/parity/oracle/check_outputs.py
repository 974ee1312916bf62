"""Loads reelproof's outputs with PEFT and transformers, and compares the loss that both sides compute with each.

Usage: check_outputs.py REELPROOF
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
from reference import FIXTURES, FRAMES, Reference


def phase(name: str, model: str, tuning: dict[str, Any], steps: int = 5) -> dict[str, Any]:
    data = [{"uri": str(FIXTURES / "rows.json")}]
    return {
        "name": name,
        "model": model,
        "sft": {"data": data, "prompt": "plain", "tuning": tuning, "steps": steps, "learningRate": 0.003},
    }


def reelproof(*arguments: Any) -> Any:
    done = subprocess.run([sys.argv[1], *map(str, arguments), "-o", "json"], capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def errors(model: Path, folder: Path) -> dict[str, float]:
    """A phase's first loss is that of the output that it starts from."""
    phases = [
        phase("full", str(model), {"full": {"trainVision": True}}),
        phase("lower", "phase://full", {"lora": {"rank": 4, "alpha": 7}}),
        phase("stacked", "phase://lower", {"lora": {"rank": 3, "alpha": 7}}),
        phase("last", "phase://stacked", {}, steps=1),
    ]
    spec = {"precision": "f32", "video": {"maxFrames": FRAMES}, "phases": phases}
    resource = {"apiVersion": "reelproof.io/v1alpha1", "kind": "TrainingRun", "metadata": {"name": "a"}, "spec": spec}
    (folder / "run.json").write_text(json.dumps(resource))
    full, lower, stacked, last = (
        Path(one["output"]) for one in reelproof("run", folder / "run.json")["status"]["phases"]
    )
    reelproof("export", stacked, "--out", folder / "merged", "--precision", "f32")

    def error(reference: Reference, starts_from_it: Path) -> float:
        ours = json.loads((starts_from_it / "metrics.jsonl").read_text().splitlines()[0])["loss"]
        return float(abs(reference.sft_loss().item() / ours - 1))

    reference = Reference(str(full))
    found = {"full tuning": error(reference, lower), "export": error(Reference(str(folder / "merged")), last)}
    reference.model = PeftModel.from_pretrained(reference.model, stacked)
    return found | {"stacked adapter": error(reference, last)}


def main() -> None:
    # PEFT only warns of factors that it doesn't find.
    warnings.filterwarnings("error", message=".*missing adapter keys.*")
    worst = 0.0
    for name in ["tiny-smolvlm", "tiny-qwen2.5-vl", "tiny-qwen3-vl"]:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            for output, error in errors(FIXTURES / name, Path(folder)).items():
                print(f"{name}, {output}: the losses differ by {error:.0e}")
                worst = max(error, worst)
    sys.exit(not worst < 1e-4)


if __name__ == "__main__":
    main()
