"""Runs the peers' baseline.py on any of our models and with further workloads, in its own bf16 or in f32.

Usage: peer.py FOLDER bf16|f32 MODEL WORKLOAD ROWS [--compile]
On a CPU without bf16 instructions PyTorch is several times faster in f32, which is then the peer to beat.
"""

import importlib
import json
import statistics
import sys
import types
from pathlib import Path
from typing import Any

import torch


class TorchInF32(types.ModuleType):
    """torch as the baseline sees it: its model loads in f32, and its autocast does nothing."""

    bfloat16 = torch.float32

    def autocast(self, device: str, _dtype: Any) -> Any:
        return torch.autocast(device, enabled=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def without_bf16(config: Any) -> Any:
    return lambda **settings: config(**{**settings, "bf16": False})


def count_tokens(baseline: Any, rows: Path) -> dict[str, float]:
    peer = baseline.Peer(rows, False)
    return {
        "prompt": statistics.mean(peer.inputs(row)["input_ids"].shape[1] for row in peer.rows),
        "reply": statistics.mean(len(peer.processor.tokenizer.tokenize(baseline.answer(row))) for row in peer.rows),
    }


def main() -> None:
    folder, precision, model = (sys.argv.pop(1) for _ in range(3))
    sys.dont_write_bytecode = True
    sys.path.insert(0, folder)
    baseline: Any = importlib.import_module("baseline")
    baseline.MODEL = model
    baseline.WORKLOADS |= importlib.import_module("more_peers").WORKLOADS
    if model.startswith("/"):
        importlib.import_module("qwen_peer").take_over()
    if precision == "f32":
        baseline.torch = TorchInF32("torch")
        baseline.SFTConfig, baseline.GRPOConfig = without_bf16(baseline.SFTConfig), without_bf16(baseline.GRPOConfig)
        # It times bf16 products whatever ran, which takes a minute where they are slow.
        baseline.gemm_gflops = lambda: 0
    if sys.argv[1] == "tokens":
        print(json.dumps(count_tokens(baseline, Path(sys.argv[2]))))
    else:
        baseline.main()


if __name__ == "__main__":
    main()
