"""Makes a random Qwen2.5-VL and its rows, or prints the seconds that transformers with PEFT takes for a step on them.

Usage: gpu_peer.py prepare|sft|grpo FOLDER GPUS NEW_TOKENS
The folder's name is the model's size.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from random_models import published_qwen, qwen_tokenizer, write_qwen
from transformers import AutoModelForImageTextToText, AutoProcessor

ROWS, FRAMES, GROUP, BETA = 4, 16, 8, 0.04
# 120 tokens for each pair of frames.
HEIGHT, WIDTH = 224, 420
QUESTION = "What happens in the video?"


def prepare(folder: Path, device: str, new_tokens: int) -> None:
    settings = published_qwen(folder.name)
    vocabulary = settings["text_config"]["vocab_size"]
    write_qwen(folder / "model", "Qwen2_5_VL", settings, qwen_tokenizer([QUESTION], vocabulary), device)
    for row in range(ROWS):
        (folder / str(row)).mkdir()
        for index, frame in enumerate(np.random.default_rng(row).integers(0, 256, (FRAMES, HEIGHT, WIDTH, 3), "uint8")):
            Image.fromarray(frame).save(folder / f"{row}/{index:02}.png")
    # GRPO's answer holds enough of the vocabulary that rewards differ within every group.
    answers = {"sft": "~" * (new_tokens - 1), "grpo": " ".join(f"w{n}" for n in range(400, min(vocabulary, 3400)))}
    for work, answer in answers.items():
        rows = [{"media": str(row), "question": QUESTION, "answer": answer} for row in range(ROWS)]
        (folder / f"{work}.json").write_text(json.dumps(rows))


class Peer:
    def __init__(self, folder: Path, device: str, new_tokens: int) -> None:
        self.folder, self.device, self.new_tokens = folder, device, new_tokens
        self.processor: Any = AutoProcessor.from_pretrained(folder / "model")
        base = AutoModelForImageTextToText.from_pretrained(folder / "model", dtype=torch.bfloat16, device_map=device)
        targets = r".*language_model.*\.(q|k|v|o|gate|up|down)_proj"
        self.model: Any = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules=targets))
        self.trained = [weights for weights in self.model.parameters() if weights.requires_grad]
        self.optimiser = torch.optim.AdamW(self.trained, 1e-5, fused=True)

    def prompt(self, row: int) -> dict[str, Any]:
        frames = np.stack([Image.open(file) for file in sorted((self.folder / str(row)).iterdir())])
        messages = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": QUESTION}]}]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = self.processor(
            text=[text], videos=[frames], do_resize=False, do_sample_frames=False, return_tensors="pt"
        )
        return dict(inputs.to(self.device))

    def log_probs(self, prompt: dict[str, Any], reply: torch.Tensor) -> torch.Tensor:
        ids = torch.cat([prompt["input_ids"], reply[None]], 1)
        inputs = prompt | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "mm_token_type_ids" in prompt:
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(prompt["mm_token_type_ids"], (0, len(reply)))
        logits = self.model(**inputs, logits_to_keep=len(reply) + 1, use_cache=False).logits[0, :-1]
        return -torch.nn.functional.cross_entropy(logits.float(), reply, reduction="none")

    def sft(self, prompt: dict[str, Any]) -> None:
        (-self.log_probs(prompt, torch.randint(300, (self.new_tokens,), device=self.device)).mean()).backward()

    def grpo(self, prompt: dict[str, Any]) -> None:
        lengths = {"min_new_tokens": self.new_tokens, "max_new_tokens": self.new_tokens}
        sampled = self.model.generate(**prompt, **lengths, do_sample=True, top_k=0, num_return_sequences=GROUP)
        # Visual tokens are the last few of the vocabulary.
        replies = sampled[:, -self.new_tokens :].clamp(max=len(self.processor.tokenizer) - 9)
        for reply, advantage in zip(replies, torch.randn(GROUP), strict=True):
            with torch.no_grad(), self.model.disable_adapter():
                anchor = self.log_probs(prompt, reply)
            policy = self.log_probs(prompt, reply)
            gap = anchor - policy
            ((BETA * (gap.exp() - gap - 1) - (policy - policy.detach()).exp() * advantage).mean() / GROUP).backward()

    def seconds(self, work: str, row: int) -> float:
        start = time.perf_counter()
        with torch.autocast(self.device, torch.bfloat16):
            getattr(self, work)(self.prompt(row))
        torch.nn.utils.clip_grad_norm_(self.trained, 5.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.trained[0].sum().item()  # waits for the device
        return time.perf_counter() - start


def main() -> None:
    work, folder, device, new_tokens = (
        sys.argv[1],
        Path(sys.argv[2]),
        ["cpu", "cuda"][int(sys.argv[3])],
        int(sys.argv[4]),
    )
    if work == "prepare":
        return prepare(folder, device, new_tokens)
    peer = Peer(folder, device, new_tokens)
    # The first row warms it up.
    print(np.mean([peer.seconds(work, row) for row in range(ROWS)][1:]))


if __name__ == "__main__":
    main()
