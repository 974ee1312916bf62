"""Writes SmolVLM2-256M as the two files that llama.cpp serves.

Usage: make_gguf.py FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import torch
from reference import REAL
from transformers import AutoModelForImageTextToText, AutoTokenizer

TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def finish(writer: Any, architecture: Any, layers: int, tensors: dict[str, torch.Tensor]) -> None:
    names = gguf.get_tensor_name_map(architecture, layers)
    for name, tensor in tensors.items():
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_decoder(path: Path, model: Any) -> None:
    config, tokenizer = model.config.text_config, AutoTokenizer.from_pretrained(REAL)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    kinds = [gguf.TokenType.NORMAL, gguf.TokenType.CONTROL]
    added = set(tokenizer.added_tokens_decoder)
    writer.add_token_types([kinds[token in added] for token in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    tensors = model.model.text_model.state_dict(prefix="model.") | model.lm_head.state_dict(prefix="lm_head.")
    for name, tensor in tensors.items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring values, not a head's two halves
            tensors[name] = tensor.view(-1, 2, config.head_dim // 2, config.hidden_size).transpose(1, 2).flatten(0, 2)
    finish(writer, gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers, tensors)


def write_tower(path: Path, model: Any) -> None:
    config, writer = model.config.vision_config, gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_image_size(config.image_size)
    writer.add_vision_preproc_image_size(config.image_size)
    writer.add_vision_patch_size(config.patch_size)
    writer.add_vision_embedding_length(config.hidden_size)
    writer.add_vision_feed_forward_length(config.intermediate_size)
    writer.add_vision_block_count(config.num_hidden_layers)
    writer.add_vision_head_count(config.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(config.layer_norm_eps)
    writer.add_vision_projection_dim(model.config.text_config.hidden_size)
    writer.add_vision_projector_scale_factor(model.config.scale_factor)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    tensors = {name: one for name, one in model.state_dict().items() if "vision_model" in name or "connector" in name}
    finish(writer, gguf.MODEL_ARCH.MMPROJ, config.num_hidden_layers, tensors)


if __name__ == "__main__":
    smolvlm = AutoModelForImageTextToText.from_pretrained(REAL, dtype=torch.float32)
    write_decoder(Path(sys.argv[1]) / "decoder.gguf", smolvlm)
    write_tower(Path(sys.argv[1]) / "tower.gguf", smolvlm)
