"""Writes a random Qwen2.5-VL-3B, and transformers' logits in f32 for the first parity row.

Usage: full_size.py FOLDER
"""

import sys
from pathlib import Path

import torch
from random_models import published_qwen, qwen_tokenizer, write_qwen
from reference import ROWS, Reference
from safetensors.torch import save_file

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_qwen(folder, "Qwen2_5_VL", published_qwen("3B"), qwen_tokenizer([ROWS[0]["question"]]), max_shard_size="4GB")
    reference = Reference(str(folder))
    inputs = reference.inputs(ROWS[0])
    with torch.no_grad():
        logits = reference.model(**inputs, logits_to_keep=1).logits[0, -1]
    save_file({"tokens": inputs["input_ids"][0], "logits": logits}, folder / "expected.safetensors")
