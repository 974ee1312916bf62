"""Runs the peers' baseline.py, in its own bf16 or with f32 in its place.

Usage: peer.py FOLDER bf16|f32 ARGUMENT...
On a CPU without bf16 instructions PyTorch is several times faster in f32, which is then the peer to beat.
"""

import importlib
import sys
import types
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


def main() -> None:
    folder, precision = sys.argv.pop(1), sys.argv.pop(1)
    sys.dont_write_bytecode = True
    sys.path.insert(0, folder)
    baseline: Any = importlib.import_module("baseline")
    if precision == "f32":
        baseline.torch = TorchInF32("torch")
        baseline.SFTConfig, baseline.GRPOConfig = without_bf16(baseline.SFTConfig), without_bf16(baseline.GRPOConfig)
    # It times bf16 products whatever ran, which takes a minute where they are slow.
    baseline.gemm_gflops = lambda: 0
    baseline.main()


if __name__ == "__main__":
    main()
