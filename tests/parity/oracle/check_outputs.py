"""Loads reelproof's outputs with PEFT and transformers, and compares the loss that both sides compute with each.

TensorBoard reads their curves, and a validator our JSON Schema.

Usage: check_outputs.py REELPROOF
"""

import json
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import jsonschema
import torch
import yaml
from peft import PeftModel
from reference import FIXTURES, FRAMES, Reference
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TURNS = [("system", "Be brief."), ("user", "Who?"), ("assistant", "A cat."), ("user", "Why?"), ("assistant", "Food.")]


def phase(
    name: str, model: str, tuning: dict[str, Any], steps: int = 5, rows: Path = FIXTURES / "rows.json"
) -> dict[str, Any]:
    data = [{"uri": str(rows), "mediaRoot": str(FIXTURES)}]
    return {
        "name": name,
        "model": model,
        "sft": {"data": data, "prompt": "plain", "tuning": tuning, "steps": steps, "learningRate": 0.003},
    }


def reelproof(*arguments: Any) -> Any:
    done = subprocess.run([sys.argv[1], *map(str, arguments), "-o", "json"], capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def curve_error(output: Path) -> float:
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    points = EventAccumulator(str(output)).Reload().Scalars("loss")
    return float(
        max(
            abs(point.value / line["loss"] - 1) + abs(point.step - line["step"])
            for point, line in zip(points, lines, strict=True)
        )
    )


def check_schema() -> None:
    schema = reelproof("schema")
    jsonschema.Draft7Validator.check_schema(schema)
    validator, manifests = jsonschema.Draft7Validator(schema), Path(__file__).parents[3] / "manifests"
    for file in [*manifests.glob("examples/*.yaml"), *manifests.glob("recipes/*.yaml")]:
        # PyYAML takes 1e-4 for a text, as YAML 1.1 does.
        manifest = yaml.safe_load(re.sub(r": (\d)e-", r": \1.0e-", file.read_text()))
        validator.validate(manifest)
        manifest["spec"]["modle"] = "m"
        assert not validator.is_valid(manifest), file


def errors(model: Path, folder: Path) -> dict[str, float]:
    """A phase's first loss is that of the output that it starts from."""
    messages = [{"role": role, "content": text} for role, text in TURNS]
    (folder / "chat.json").write_text(json.dumps([{"videos": ["first.mkv"], "messages": messages}]))
    phases = [
        phase("chat", str(model), {}, steps=1, rows=folder / "chat.json"),
        phase("full", str(model), {"full": {"trainVision": True}}),
        phase("lower", "phase://full", {"lora": {"rank": 4, "alpha": 7}}),
        phase("stacked", "phase://lower", {"lora": {"rank": 3, "alpha": 7}}),
        phase("last", "phase://stacked", {}, steps=1),
    ]
    spec = {"precision": "f32", "video": {"maxFrames": FRAMES}, "phases": phases}
    resource = {"apiVersion": "reelproof.io/v1alpha1", "kind": "TrainingRun", "metadata": {"name": "a"}, "spec": spec}
    (folder / "run.json").write_text(json.dumps(resource))
    chat, full, lower, stacked, last = (
        Path(one["output"]) for one in reelproof("run", folder / "run.json")["status"]["phases"]
    )
    reelproof("export", stacked, "--out", folder / "merged", "--precision", "f32")

    def error(reference: Reference, starts_from_it: Path, *rows: list[dict[str, Any]]) -> float:
        ours = json.loads((starts_from_it / "metrics.jsonl").read_text().splitlines()[0])["loss"]
        return float(abs(reference.sft_loss(*rows).item() / ours - 1))

    reference = Reference(str(full))
    found = {"full tuning": error(reference, lower), "export": error(Reference(str(folder / "merged")), last)}
    turns = [
        {"media": "first.mkv", "earlier": TURNS[:at], "question": TURNS[at][1], "answer": TURNS[at + 1][1]}
        for at in (1, 3)
    ]
    found |= {"conversation": error(Reference(str(model)), chat, turns), "TensorBoard": curve_error(full)}
    reference.model = PeftModel.from_pretrained(reference.model, stacked)
    return found | {"stacked adapter": error(reference, last)}


def main() -> None:
    # PEFT only warns of factors that it doesn't find.
    warnings.filterwarnings("error", message=".*missing adapter keys.*")
    check_schema()
    worst = 0.0
    for name in ["tiny-smolvlm", "tiny-qwen2.5-vl", "tiny-qwen3-vl"]:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            for output, error in errors(FIXTURES / name, Path(folder)).items():
                print(f"{name}, {output}: the losses differ by {error:.0e}")
                worst = max(error, worst)
    sys.exit(not worst < 1e-4)


if __name__ == "__main__":
    main()
