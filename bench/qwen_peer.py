"""The baseline's tuned loops on Qwen2.5-VL, whose positions have three axes."""

import json
from pathlib import Path
from typing import Any

import baseline
import torch
from qwen_vl_utils import smart_resize
from suites import SUITES
from torchvision.transforms.v2.functional import InterpolationMode, resize
from transformers import AutoModelForImageTextToText, AutoProcessor

SUITE = SUITES["qwen"]


class Peer(baseline.Peer):
    def __init__(self, questions: Path, _compiled: bool) -> None:
        self.rows = [row | {"path": str(questions.parent / row["path"])} for row in json.loads(questions.read_text())]
        self.model = AutoModelForImageTextToText.from_pretrained(baseline.MODEL, dtype=baseline.torch.bfloat16)
        self.processor = AutoProcessor.from_pretrained(baseline.MODEL)
        self.model.model.text_model = self.decode
        self.positions = torch.zeros(3, 1, 0)

    def decode(self, inputs_embeds: torch.Tensor, past_key_values: Any = None, use_cache: bool = True) -> Any:
        """Text goes on from the prompt's largest position."""
        first, (rows, count, _) = past_key_values.get_seq_length() if past_key_values else 0, inputs_embeds.shape
        text = self.positions.max() + 1 + torch.arange(first + count).expand(3, 1, -1)
        positions = torch.cat([self.positions, text], 2)[..., first : first + count].expand(3, rows, -1)
        settings = {"position_ids": positions, "past_key_values": past_key_values, "use_cache": use_cache}
        return self.model.model.language_model(inputs_embeds=inputs_embeds, **settings)

    @torch.no_grad()
    def prompt_embeddings(self, row: dict[str, Any]) -> torch.Tensor:
        frames, metadata = self.frames(row)
        most = SUITE.video["maxPixelsPerFrame"]
        size = smart_resize(frames.shape[1], frames.shape[2], 28, most, most)
        video = resize(torch.from_numpy(frames).permute(0, 3, 1, 2), size, InterpolationMode.BICUBIC)
        content = [{"type": "video"}, {"type": "text", "text": baseline.question(row)}]
        text = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        settings = {"do_resize": False, "do_sample_frames": False, "return_tensors": "pt"}
        inputs = self.processor(text=[text], videos=[video], video_metadata=[metadata], **settings)
        self.positions, _ = self.model.model.get_rope_index(**inputs)
        features = self.model.get_video_features(inputs["pixel_values_videos"], inputs["video_grid_thw"])
        embeddings = self.embed(inputs["input_ids"])
        embeddings[inputs["input_ids"] == self.model.config.video_token_id] = features.pooler_output[0]
        return embeddings


def take_over() -> None:
    baseline.Peer, baseline.FRAMES, baseline.NEW_TOKENS = Peer, SUITE.video["maxFrames"], SUITE.new_tokens
    baseline.LORA.target_modules = baseline.LORA.target_modules.replace("text_model", "language_model")
