"""Prints how far PyTorch's own bf16 is from its f32 on the parity cases: the yardstick for our bf16 tolerance."""

import torch
from make_expected import Oracle
from reference import EXPECTED, REAL
from safetensors.torch import load_file

KEPT = 64
linear = torch.nn.functional.linear


def linear_with_f32_sums(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """What bf16 hardware computes, at a bearable speed on a CPU without it."""
    return linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)


if __name__ == "__main__":
    torch.nn.functional.linear = linear_with_f32_sums
    oracle, expected = Oracle(REAL, rank=16, kept=KEPT), load_file(EXPECTED / "real.safetensors")
    for weights in oracle.model.parameters():
        if not weights.requires_grad:  # PEFT keeps the adapter in f32
            weights.data = weights.data.bfloat16()
    oracle.model.get_base_model().lm_head.register_forward_hook(lambda _, __, logits: logits.float())
    oracle.family.limit(256 * 256)
    oracle.prompts("reduced")
    oracle.sft()
    oracle.grpo()
    counts = [len(oracle.sample(weights.flatten())) for weights in oracle.factors]
    for name, got in oracle.found.items():
        if name.endswith(("values", "loss", "trace")):
            sizes = counts if "gradients" in name else KEPT if "logits" in name else 1
            pairs = zip(got.split(sizes), expected[name].split(sizes), strict=True)
            print(f"{name}: {max((ours - exact).norm() / exact.norm() for ours, exact in pairs):.1e}")
