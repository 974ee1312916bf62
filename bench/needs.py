"""The least time that a step of SmolVLM2 could take: the operations and bytes that it needs, at the machine's rates.

Only matrix products count. A prompt is computed once for all its replies, and its last block only as far as its keys.
"""

from dataclasses import dataclass
from typing import Any

from suites import GROUP, RANK, Suite
from transformers import AutoConfig


@dataclass
class Tokens:
    prompt: float
    reply: float


class Needs:
    def __init__(self, suite: Suite, tokens: Tokens) -> None:
        config: Any = AutoConfig.from_pretrained(suite.model)
        text, tower, self.tokens, self.new_tokens = config.text_config, config.vision_config, tokens, suite.new_tokens
        self.layers, self.width, wide = text.num_hidden_layers, text.hidden_size, text.intermediate_size
        self.keys = 2 * text.num_key_value_heads * self.width // text.num_attention_heads
        self.block = self.width * (2 * self.width + self.keys + 3 * wide)
        self.factors = RANK * (9 * self.width + self.keys + 3 * wide)
        self.head = self.width * text.vocab_size
        patches, side = (tower.image_size // tower.patch_size) ** 2, tower.hidden_size
        blocks = tower.num_hidden_layers * side * (4 * side + 2 * tower.intermediate_size + 2 * patches)
        self.tower = 2 * suite.video["maxFrames"] * patches * (blocks + side * (3 * tower.patch_size**2 + self.width))

    def forward(self, rows: float, seen: float, layers: int, trained: bool) -> float:
        """Of rows that see so many tokens each. A backward pass needs the products with weights once more, and those
        of LoRA and of attention twice."""
        products = self.block * (1 + trained) + (2 * seen * self.width + self.factors * trained) * (1 + 2 * trained)
        return float(2 * rows * layers * products)

    def passes(self, replies: int, length: float, trained: bool) -> float:
        prompt = self.forward(self.tokens.prompt, self.tokens.prompt / 2, self.layers - 1, trained)
        own = self.forward(replies * length, self.tokens.prompt + length / 2, self.layers, trained)
        return float(prompt + own + 2 * replies * length * self.head * (1 + trained))

    def seconds(self, work: str, seen: bool, gflops: float, gb_per_second: float) -> float:
        # Each sampled token reads every weight, in 16 bits.
        a_token = 2 * (self.layers * self.block + self.head) / gb_per_second
        operations, sampled = {
            # An evaluation samples for many questions at once.
            "eval": (self.passes(1, 3, False), 0),
            "sample": (self.passes(0, 0, False), self.new_tokens),
            "sft": (self.passes(1, self.tokens.reply, True), 0),
            "orpo": (self.passes(2, self.tokens.reply, True), 0),
            "grpo": (sum(self.passes(GROUP, self.new_tokens, trained) for trained in (False, True)), self.new_tokens),
        }[work]
        return float((operations + (0 if seen else self.tower)) / gflops + sampled * a_token) / 1e9
