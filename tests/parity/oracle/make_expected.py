"""Writes what transformers and PEFT compute for the fixtures.

Usage: make_expected.py [NAME...]
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from reference import EXPECTED, FIXTURES, REAL, ROWS, TINY, Reference, target
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

TARGETS = r".*(text|language)_model.*\.(q|k|v|o|gate|up|down)_proj"
ORDER = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The first and last are equal, and the third has no stop token.
COMPLETIONS = [
    " <think>Red is first.</think><answer>A</answer>",
    " B",
    " It is",
    " <think>Red is first.</think><answer>A</answer>",
]
REWARDS, BETA, TEMPERATURE, LONGEST, LAMBDA = [2.3, 0.0, 1.0, 2.3], 0.4, 0.8, 64, 1.5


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
        self.prefix = ""

    def tune_fully(self) -> None:
        """From here on, every weight of the base is trained, in the order of the names."""
        self.model, self.prefix, self.kept = self.model.unload().requires_grad_(), "full.", min(self.kept, 128)
        self.factors = [weights for _, weights in sorted(self.model.named_parameters())]
        self.start = [weights.detach().clone() for weights in self.factors]

    def reset(self) -> None:
        if not self.prefix:
            return self.set_adapter(0)
        for weights, start in zip(self.factors, self.start, strict=True):
            weights.data, weights.grad = start.clone(), None

    def set_adapter(self, seed: int, bound: float = 0.03) -> None:
        for index, weights in enumerate(self.factors):
            weights.data, weights.grad = noise(weights.numel(), seed + index).view_as(weights) * bound, None

    def sample(self, values: torch.Tensor) -> torch.Tensor:
        """Up to `kept` values, evenly spaced by an odd stride."""
        return values[:: len(values) // self.kept | 1][: self.kept]

    def keep(self, name: str, tensors: list[torch.Tensor]) -> None:
        flat = [tensor.detach().flatten() for tensor in tensors]
        self.found[f"{name}.lengths"] = torch.stack([values.double().norm().float() for values in flat])
        self.found[f"{name}.values"] = torch.cat([self.sample(values) for values in flat])

    def keep_gradients(self, name: str, loss: torch.Tensor) -> None:
        name = self.prefix + name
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

    def positions_and_greedy_text(self) -> None:
        for index, row in enumerate(ROWS):
            inputs, base = self.inputs(row), self.model.get_base_model().model
            if "mm_token_type_ids" in inputs:
                self.found[f"{index}.positions"] = base.get_rope_index(**inputs)[0][:, 0].T.flatten()
            base.rope_deltas = None
            tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=24, suppress_tokens=self.banned())
            self.found[f"{index}.greedy"] = tokens[0, inputs["input_ids"].shape[1] :]
            base.rope_deltas = None

    def banned(self) -> list[int]:
        tokenizer = self.processor.tokenizer
        visual = [index for token, index in tokenizer.get_added_vocab().items() if token.startswith(self.family.visual)]
        return visual + list(range(len(tokenizer), self.model.config.text_config.vocab_size))

    def sft(self) -> None:
        self.reset()
        self.keep_gradients("sft", self.sft_loss())

        self.reset()
        groups = [{"params": [weights], "weight_decay": 0.5 * (weights.dim() > 1)} for weights in self.factors]
        optimiser = torch.optim.AdamW(groups, 1e-3)
        schedule, losses = get_cosine_schedule_with_warmup(optimiser, 2, 10), []
        for _ in range(10):
            losses.append(self.sft_loss())
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(self.factors, 0.5)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        self.found[f"{self.prefix}trace"] = torch.stack(losses).detach()

    def log_probs(self, tokens: list[int], sampled: bool = True) -> torch.Tensor:
        """Of a reply to the first row. Each reply is run whole, with the video, as TRL runs it."""
        prompt = self.inputs(ROWS[0])
        ids = torch.cat([prompt["input_ids"], torch.tensor([tokens])], 1)
        longer = {**prompt, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "mm_token_type_ids" in prompt:
            longer["mm_token_type_ids"] = torch.nn.functional.pad(prompt["mm_token_type_ids"], (0, len(tokens)))
        logits = self.model(**longer).logits[0, -len(tokens) - 1 : -1]
        if sampled:
            logits = (logits / TEMPERATURE).index_fill(1, torch.tensor(self.banned()), -torch.inf)
        return logits.log_softmax(-1)[range(len(tokens)), tokens]

    def completions(self) -> list[list[int]]:
        tokenizer = self.processor.tokenizer
        return [tokenizer.encode(text) + [tokenizer.eos_token_id] * (text != " It is") for text in COMPLETIONS]

    def grpo(self) -> None:
        completions = self.completions()
        if not self.prefix:
            self.set_adapter(5000, 0.03 if self.model.name_or_path == REAL else 0.15)
            with torch.no_grad():
                self.anchors = [self.log_probs(tokens) for tokens in completions]
        self.reset()
        rewards, losses = torch.tensor(REWARDS), []
        for index, advantage in enumerate((rewards - rewards.mean()) / (rewards.std() + 1e-4)):
            policy = self.log_probs(completions[index])
            ratio, gap = (policy - policy.detach()).exp(), (self.anchors[index] - policy).clamp(-10, 10)
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            losses.append((BETA * (gap.exp() - gap - 1) - gain).mean())
            self.found[f"grpo.{index}.tokens"] = torch.tensor(completions[index])
        self.keep_gradients("grpo", torch.stack(losses).mean())

    def variants(self) -> None:
        """A second update on replies that the reference drew, so that some ratios are clipped."""
        for name, (low, high) in {"dapo": (0.2, 0.28), "drGrpo": (0.2, 0.2), "gspo": (3e-4, 4e-4)}.items():
            self.reset()
            rewards, losses = torch.tensor(REWARDS), []
            advantages = (rewards - rewards.mean()) / (1 if name == "drGrpo" else rewards.std() + 1e-4)
            for tokens, drawn, advantage in zip(self.completions(), self.anchors, advantages, strict=True):
                gaps = self.log_probs(tokens) - drawn
                ratio = (gaps.mean().expand_as(gaps) if name == "gspo" else gaps).exp()
                losses.append(-torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage))
            reduced = {
                "dapo": torch.cat(losses[:2] + losses[3:]).mean(),
                "drGrpo": torch.cat(losses).sum() / (len(losses) * LONGEST),
                "gspo": torch.stack([loss.mean() for loss in losses]).mean(),
            }
            self.keep_gradients(name, reduced[name])

    def orpo(self) -> None:
        self.reset()
        chosen, rejected = (self.log_probs(tokens, sampled=False).mean() for tokens in self.completions()[:2])
        odds = chosen - rejected - (torch.log1p(-chosen.exp()) - torch.log1p(-rejected.exp()))
        self.keep_gradients("orpo", -chosen - LAMBDA * torch.nn.functional.logsigmoid(odds))


def vision_model(name: str, rank: int, kept: int, pixels: int) -> dict[str, torch.Tensor]:
    oracle = Oracle(name, rank, kept)
    oracle.prompts("native")
    oracle.family.limit(pixels)
    oracle.prompts("reduced")
    if name != REAL:
        oracle.positions_and_greedy_text()
    oracle.sft()
    oracle.grpo()
    oracle.orpo()
    if name == TINY:
        oracle.variants()
    if name != REAL:
        oracle.tune_fully()
        oracle.sft()
        oracle.grpo()
        oracle.orpo()
    return oracle.found


def text_model(name: str, stride: int) -> dict[str, torch.Tensor]:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    messages = [{"role": "user", "content": ROWS[2]["question"]}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(**inputs).logits[0, -1]
    return {"tokens": inputs["input_ids"][0], "logits": logits[::stride]}


FILES: dict[str, Callable[[], dict[str, torch.Tensor]]] = {
    "tiny": lambda: vision_model(TINY, rank=4, kept=4096, pixels=48 * 48),
    "real": lambda: vision_model(REAL, rank=16, kept=64, pixels=256 * 256),
    "qwen2.5-vl": lambda: vision_model(str(FIXTURES / "tiny-qwen2.5-vl"), rank=4, kept=4096, pixels=16_000),
    "qwen3-vl": lambda: vision_model(str(FIXTURES / "tiny-qwen3-vl"), rank=4, kept=4096, pixels=16_000),
    "text": lambda: text_model(JUDGE, stride=97),
    "qwen2": lambda: text_model(str(FIXTURES / "tiny-qwen2"), stride=1),
    "llama": lambda: text_model(str(FIXTURES / "tiny-llama"), stride=1),
}

if __name__ == "__main__":
    for file in sys.argv[1:] or FILES:
        found = {name: tensor.clone().contiguous() for name, tensor in FILES[file]().items()}
        save_file(found, EXPECTED / f"{file}.safetensors")
