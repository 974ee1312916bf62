"""transformers' side of every comparison: the model in f32, and its inputs for a row."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import load_video

PARITY = Path(__file__).parent.parent
FIXTURES, EXPECTED = PARITY / "fixtures", PARITY / "expected"
TINY, REAL = str(FIXTURES / "tiny-smolvlm"), "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
ROWS = json.loads((FIXTURES / "rows.json").read_text())
FRAMES, FRAMES_IN_A_FIXTURE = 4, 8


class Reference:
    def __init__(self, name: str) -> None:
        self.model: Any = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        self.processor: Any = AutoProcessor.from_pretrained(name)
        self.processor.image_processor.do_image_splitting = False

    def set_side(self, side: int) -> None:
        config = self.model.config
        for part in (self.processor.image_processor, self.processor.video_processor):
            part.max_image_size = {"longest_edge": side}
        self.processor.image_seq_len = (side // config.vision_config.patch_size // config.scale_factor) ** 2

    def inputs(self, row: dict[str, Any], reply: str | None = None, video: tuple[Any, Any] | None = None) -> Any:
        """For the plain prompt. With a reply, they run through its stop token."""
        media, parts, arguments = row.get("media", ""), [], dict[str, Any]()
        if media.endswith(".png"):
            parts, arguments = [{"type": "image"}], {"images": [[Image.open(FIXTURES / media)]]}
        elif media or video:
            frames, metadata = video or load_video(str(FIXTURES / media), backend="pyav", sample_indices_fn=middles)
            parts = [{"type": "video"}]
            arguments = {"videos": [[frames]], "video_metadata": [metadata], "do_sample_frames": False}
        question = "\n".join([row["question"], *row.get("options", [])])
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}]
        if reply is not None:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
        text = self.processor.apply_chat_template(messages, add_generation_prompt=reply is None)
        return self.processor(text=[text.removesuffix("\n")], return_tensors="pt", **arguments)

    def sft_loss(self) -> torch.Tensor:
        total, count = torch.zeros(()), 0
        for row in ROWS:
            inputs, start = self.inputs(row, target(row)), self.inputs(row)["input_ids"].shape[1]
            labels = inputs["input_ids"].clone()
            labels[:, :start] = -100
            total = total + self.model(**inputs, labels=labels).loss * (labels.shape[1] - start)
            count += labels.shape[1] - start
        return total / count


def target(row: dict[str, Any]) -> str:
    return (
        f"<think>{row['reasoning']}</think>\n<answer>{row['answer']}</answer>" if "reasoning" in row else row["answer"]
    )


def middles(metadata: Any, **_: Any) -> np.ndarray:
    total = FRAMES_IN_A_FIXTURE  # Matroska headers hold no count
    metadata.total_num_frames, metadata.duration = total, total / metadata.fps
    return ((np.arange(FRAMES) + 0.5) * total / FRAMES).astype(int)
