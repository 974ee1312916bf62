"""Writes the inputs of the parity tests: tiny random models, two lossless clips, an image and rows about them."""

import json
import shutil
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from random_models import qwen_tokenizer, randomise, train_tokenizer, write_qwen
from transformers import AutoConfig, AutoModelForCausalLM, SmolVLMConfig, SmolVLMForConditionalGeneration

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


TEXT = [json.dumps(ROWS), "User: You are provided the following series of four frames from a video. Frame Assistant:"]


def write_smolvlm(folder: Path) -> None:
    tokenizer = train_tokenizer(TEXT)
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
    model = randomise(SmolVLMForConditionalGeneration(config))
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


def write_qwens_and_llama() -> None:
    tokenizer = qwen_tokenizer(TEXT)
    # As published, the table is longer than the vocabulary.
    sizes = {"hidden_size": 48, "intermediate_size": 56, "num_hidden_layers": 3, "vocab_size": len(tokenizer) + 6}
    text = sizes | {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-6}
    vision = {"depth": 3, "hidden_size": 24, "num_heads": 2, "intermediate_size": 30, "out_hidden_size": 48}

    def rope(*sections: int) -> dict[str, Any]:
        return {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": list(sections)}}

    windows = {"window_size": 84, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    older = {"text_config": text | rope(2, 3, 1), "vision_config": vision | windows, "tie_word_embeddings": False}
    write_qwen(FIXTURES / "tiny-qwen2.5-vl", "Qwen2_5_VL", older, tokenizer, max_shard_size="150KB")
    deep = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 49}
    newer = {
        "text_config": text | rope(4, 2, 2) | {"head_dim": 16},
        "vision_config": vision | deep,
        "tie_word_embeddings": True,
    }
    write_qwen(FIXTURES / "tiny-qwen3-vl", "Qwen3VL", newer, tokenizer)

    scaled = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
    llama = {"rope_parameters": scaled | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}
    for kind, own in {"qwen2": {}, "llama": llama}.items():
        config = AutoConfig.for_model(
            kind, **text | own | {"num_hidden_layers": 2}, tie_word_embeddings=True, eos_token_id=tokenizer.eos_token_id
        )
        randomise(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)).save_pretrained(
            FIXTURES / f"tiny-{kind}"
        )
        tokenizer.save_pretrained(FIXTURES / f"tiny-{kind}")
        shutil.copy(FIXTURES / "tiny-qwen3-vl/tokenizer.json", FIXTURES / f"tiny-{kind}")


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
    write_smolvlm(FIXTURES / "tiny-smolvlm")
    write_qwens_and_llama()
    write_media()
    (FIXTURES / "rows.json").write_text(json.dumps(ROWS, indent=1, ensure_ascii=False) + "\n")
