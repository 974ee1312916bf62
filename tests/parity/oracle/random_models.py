"""Models with random weights, made by transformers, of any size."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

QWEN_SPECIALS = [
    f"<|{name}|>" for name in "endoftext im_start im_end vision_start vision_end vision_pad image_pad video_pad".split()
]
# The layout of Qwen's published templates.
QWEN_TEMPLATE = (
    "<|im_start|>system\nYou are helpful.<|im_end|>\n{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt else '' }}"
)


def train_tokenizer(text: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(text, trainers.BpeTrainer(vocab_size=370, initial_alphabet=alphabet))
    return tokenizer


def qwen_tokenizer(text: list[str], vocabulary: int = 0) -> Any:
    """Filled up with words that no text is split into, if a size is given."""
    learned = json.loads(train_tokenizer(text).to_str())["model"]
    words = learned["vocab"] | {f"Ġw{n}": n for n in range(len(learned["vocab"]), vocabulary - len(QWEN_SPECIALS))}
    words |= {name: len(words) + index for index, name in enumerate(QWEN_SPECIALS)}
    merges = [tuple(pair) for pair in learned["merges"]]
    return transformers.Qwen2Tokenizer(
        words, merges, eos_token="<|im_end|>", extra_special_tokens=QWEN_SPECIALS, chat_template=QWEN_TEMPLATE
    )


def randomise(model: Any) -> Any:
    """Fresh biases are 0 and gains 1, which would hide a mistake in either."""
    for name, weights in model.named_parameters():
        gain = float(("norm" in name or "ln_q" in name) and name.endswith("weight"))
        weights.data = gain + torch.randn_like(weights) * (weights[0].numel() ** -0.5 if weights.dim() > 1 else 0.2)
    return model


def write_qwen(
    folder: Path, kind: str, settings: dict[str, Any], tokenizer: Any, device: str = "cpu", **saving: Any
) -> None:
    """`kind` is Qwen2_5_VL or Qwen3VL."""
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{role}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for role, name in names.items()}
    ends = {"bos_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = getattr(transformers, f"{kind}Config")(**settings | {"text_config": settings["text_config"] | ends}, **ids)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, tokenizer.pad_token_id]
    randomise(model).save_pretrained(folder, **saving)

    pictures = {
        "patch_size": config.vision_config.patch_size,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.5, 0.3, 0.4],
    }
    videos = transformers.Qwen3VLVideoProcessor if kind == "Qwen3VL" else transformers.Qwen2VLVideoProcessor
    processor = getattr(transformers, f"{kind}Processor")(
        transformers.Qwen2VLImageProcessor(**pictures), tokenizer, videos(**pictures), chat_template=QWEN_TEMPLATE
    )
    processor.save_pretrained(folder)
    Tokenizer.from_file(str(folder / "tokenizer.json")).save(str(folder / "tokenizer.json"), pretty=False)


def published_qwen(size: str) -> dict[str, Any]:
    """The shape of Qwen2.5-VL 3B or 7B, or a toy with the same heads and patches."""
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size".split()
    sizes = {
        "3B": [2048, 11008, 36, 16, 2, 151936],
        "7B": [3584, 18944, 28, 28, 4, 152064],
        "toy": [256, 512, 2, 2, 1, 4096],
    }[size]
    tower = {"hidden_size": 80, "num_heads": 1, "depth": 2} if size == "toy" else {"hidden_size": 1280}
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    return {
        "text_config": dict(zip(names, sizes, strict=True)) | {"rope_parameters": rope, "rms_norm_eps": 1e-6},
        "vision_config": tower | {"out_hidden_size": sizes[0], "tokens_per_second": 2},
        "tie_word_embeddings": size == "3B",
    }
