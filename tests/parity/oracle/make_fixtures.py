"""Writes the inputs of the parity tests: a tiny random SmolVLM, two lossless clips, an image and rows about them."""

import json
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import SmolVLMConfig, SmolVLMForConditionalGeneration

FIXTURES = Path(__file__).parent.parent / "fixtures"
SPECIALS = [
    "<|im_start|>",
    "<global-img>",
    "<row_1_col_1>",
    "<fake_token_around_image>",
    "<image>",
    "<end_of_utterance>",
]
# The layout of SmolVLM2's published template, for messages with typed content.
TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ '' if turn.content[0].type == 'image' else ' ' }}"
    "{% for part in turn.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}"
)
ROWS = [
    {
        "media": "first.mkv",
        "question": "Which color appears first?",
        "options": ["A. red", "B. blue"],
        "reasoning": "The first frame is red.\nIt is shown for 12 seconds.",
        "answer": "A",
    },
    {"media": "image.png", "question": "What is in the café?", "reasoning": "I see squares.", "answer": "Squares"},
    {"question": "What is 2 + 30?", "type": "numerical", "answer": "32"},
]


def write_model(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    text = [
        json.dumps(ROWS),
        "User: You are provided the following series of four frames from a video. Frame Assistant:",
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(text, trainers.BpeTrainer(vocab_size=370, initial_alphabet=alphabet))
    tokenizer.add_special_tokens(SPECIALS)
    stop, vocabulary = tokenizer.token_to_id(SPECIALS[-1]), tokenizer.get_vocab_size()

    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 56}
    config = SmolVLMConfig(
        text_config={
            "model_type": "llama",
            "hidden_size": 48,
            "num_key_value_heads": 2,
            "vocab_size": vocabulary,
            **sizes,
        },
        vision_config={"hidden_size": 32, "image_size": 64, "patch_size": 8, **sizes},
        image_token_id=tokenizer.token_to_id("<image>"),
        pad_token_id=stop,
        tie_word_embeddings=False,
    )
    model = SmolVLMForConditionalGeneration(config)
    # Fresh biases are 0 and gains 1, which would hide a mistake in either.
    for name, weights in model.named_parameters():
        gain = float("norm" in name and name.endswith("weight"))
        weights.data = gain + torch.randn_like(weights) * (weights[0].numel() ** -0.5 if weights.dim() > 1 else 0.2)
    model.generation_config.eos_token_id = stop
    model.to(torch.bfloat16).save_pretrained(folder)

    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    files = {
        "tokenizer_config": {
            "tokenizer_class": "TokenizersBackend",
            "eos_token": SPECIALS[-1],
            "pad_token": SPECIALS[-1],
        },
        "chat_template": {"chat_template": TEMPLATE},
        "processor_config": {"processor_class": "SmolVLMProcessor", "image_seq_len": 16},
        "preprocessor_config": {
            "image_processor_type": "SmolVLMImageProcessor",
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.5, 0.3, 0.4],
            "size": {"longest_edge": 256},
            "max_image_size": {"longest_edge": 64},
            "video_sampling": {"fps": 1, "max_frames": 64, "video_size": {"longest_edge": 64}},
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


def squares(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    return rng.integers(0, 256, (height, width, 3), dtype=np.uint8).repeat(15, 0).repeat(15, 1)


def write_media() -> None:
    rng = np.random.default_rng(0)
    Image.fromarray(squares(rng, 7, 3)).save(FIXTURES / "image.png")
    for name in ["first", "second"]:
        with av.open(str(FIXTURES / f"{name}.mkv"), "w") as container:
            stream = container.add_stream("ffv1", rate=2)
            stream.width, stream.height, stream.pix_fmt = 90, 60, "bgr0"
            for _ in range(8):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(squares(rng, 4, 6), format="rgb24")))
            container.mux(stream.encode())


if __name__ == "__main__":
    write_model(FIXTURES / "tiny-smolvlm")
    write_media()
    (FIXTURES / "rows.json").write_text(json.dumps(ROWS, indent=1, ensure_ascii=False) + "\n")
