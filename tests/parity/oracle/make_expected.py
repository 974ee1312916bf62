"""Writes what transformers and PEFT compute for the fixtures, with the tiny model and the real one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from reference import EXPECTED, REAL, ROWS, TINY, Reference, target
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

TARGETS = r".*text_model.*\.(q|k|v|o|gate|up|down)_proj"
ORDER = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The first and last are equal, and the third has no stop token.
COMPLETIONS = [
    " <think>Red is first.</think><answer>A</answer>",
    " B",
    " It is",
    " <think>Red is first.</think><answer>A</answer>",
]
REWARDS, BETA, TEMPERATURE = [2.3, 0.0, 1.0, 2.3], 0.4, 0.8


def noise(count: int, seed: int) -> torch.Tensor:
    """Values within ±1 from a formula that the Rust tests repeat, so that no adapter has to be stored."""
    bits = (np.arange(count, dtype=np.uint32) + np.uint32(seed * 1_000_003 % 2**32)) * np.uint32(2_654_435_761)
    bits = (bits ^ (bits >> 15)) * np.uint32(2_246_822_519)
    return torch.from_numpy((bits >> 8).astype(np.float32) / 2**23 - 1)


class Oracle(Reference):
    def __init__(self, name: str, rank: int, kept: int) -> None:
        super().__init__(name)
        self.kept, self.found = kept, dict[str, torch.Tensor]()
        self.model = get_peft_model(self.model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=TARGETS))
        named = [(name, weights) for name, weights in self.model.named_parameters() if weights.requires_grad]
        named.sort(key=lambda item: (int(item[0].split(".")[5]), ORDER.index(item[0].split(".")[7]), item[0]))
        self.factors = [weights for _, weights in named]

    def set_adapter(self, seed: int) -> None:
        for index, weights in enumerate(self.factors):
            weights.data, weights.grad = noise(weights.numel(), seed + index).view_as(weights) * 0.03, None

    def sample(self, values: torch.Tensor) -> torch.Tensor:
        """Up to `kept` values, evenly spaced by an odd stride."""
        return values[:: len(values) // self.kept | 1][: self.kept]

    def keep(self, name: str, tensors: list[torch.Tensor]) -> None:
        flat = [tensor.detach().flatten() for tensor in tensors]
        self.found[f"{name}.lengths"] = torch.stack([values.double().norm().float() for values in flat])
        self.found[f"{name}.values"] = torch.cat([self.sample(values) for values in flat])

    def keep_gradients(self, name: str, loss: torch.Tensor) -> None:
        loss.backward()
        self.found[f"{name}.loss"] = loss.detach().view(1)
        self.keep(f"{name}.gradients", [weights.grad for weights in self.factors])

    def prompts(self, name: str) -> None:
        self.set_adapter(0)
        for index, row in enumerate(ROWS):
            inputs = self.inputs(row)
            self.found[f"{name}.{index}.tokens"] = inputs["input_ids"][0]
            self.found[f"{name}.{index}.reply"] = self.inputs(row, target(row))["input_ids"][
                0, inputs["input_ids"].shape[1] :
            ]
            with torch.no_grad():
                self.keep(f"{name}.{index}.logits", [self.model(**inputs).logits[0, -1]])

    def sft(self) -> None:
        self.set_adapter(0)
        self.keep_gradients("sft", self.sft_loss())

        self.set_adapter(0)
        optimiser = torch.optim.AdamW(self.factors, 1e-3, weight_decay=0.5)
        schedule, losses = get_cosine_schedule_with_warmup(optimiser, 2, 10), []
        for _ in range(10):
            losses.append(self.sft_loss())
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(self.factors, 0.5)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        self.found["trace"] = torch.stack(losses).detach()

    def grpo(self) -> None:
        """Each completion is run whole, with the video, as TRL runs it."""
        tokenizer, prompt = self.processor.tokenizer, self.inputs(ROWS[0])
        visual = ("<image>", "<fake_token_around_image>", "<global-img>", "<row_")
        banned = torch.tensor(
            [index for token, index in tokenizer.get_added_vocab().items() if token.startswith(visual)]
        )
        completions = [tokenizer.encode(text) + [tokenizer.eos_token_id] * (text != " It is") for text in COMPLETIONS]

        def log_probs(tokens: list[int]) -> torch.Tensor:
            ids = torch.cat([prompt["input_ids"], torch.tensor([tokens])], 1)
            logits = self.model(**{**prompt, "input_ids": ids, "attention_mask": torch.ones_like(ids)}).logits
            logits = (logits[0, -len(tokens) - 1 : -1] / TEMPERATURE).index_fill(1, banned, -torch.inf)
            return logits.log_softmax(-1)[range(len(tokens)), tokens]

        self.set_adapter(5000)
        with torch.no_grad():
            anchors = [log_probs(tokens) for tokens in completions]
        self.set_adapter(0)
        rewards, losses = torch.tensor(REWARDS), []
        for index, advantage in enumerate((rewards - rewards.mean()) / (rewards.std() + 1e-4)):
            policy = log_probs(completions[index])
            ratio, gap = (policy - policy.detach()).exp(), (anchors[index] - policy).clamp(-10, 10)
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            losses.append((BETA * (gap.exp() - gap - 1) - gain).mean())
            self.found[f"grpo.{index}.tokens"] = torch.tensor(completions[index])
        self.keep_gradients("grpo", torch.stack(losses).mean())


def vision_model(name: str, rank: int, kept: int, side: int) -> dict[str, torch.Tensor]:
    oracle = Oracle(name, rank, kept)
    oracle.prompts("native")
    oracle.set_side(side)
    oracle.prompts("reduced")
    oracle.sft()
    oracle.grpo()
    return oracle.found


def text_model() -> dict[str, torch.Tensor]:
    tokenizer: Any = AutoTokenizer.from_pretrained(JUDGE)
    messages = [{"role": "user", "content": ROWS[2]["question"]}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(JUDGE, dtype=torch.float32)(**inputs).logits[0, -1]
    return {"tokens": inputs["input_ids"][0], "logits": logits[::97]}


FILES: dict[str, Callable[[], dict[str, torch.Tensor]]] = {
    "tiny": lambda: vision_model(TINY, rank=4, kept=4096, side=48),
    "real": lambda: vision_model(REAL, rank=16, kept=64, side=256),
    "text": text_model,
}

if __name__ == "__main__":
    for file, compute in FILES.items():
        save_file({name: tensor.contiguous() for name, tensor in compute().items()}, EXPECTED / f"{file}.safetensors")
