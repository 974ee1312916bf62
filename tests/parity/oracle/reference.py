"""transformers' side of every comparison: the model in f32, and its inputs for a row."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from qwen_vl_utils.vision_process import smart_nframes, smart_resize
from torchvision.transforms.v2.functional import InterpolationMode, resize
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import load_video

PARITY = Path(__file__).parent.parent
FIXTURES, EXPECTED = PARITY / "fixtures", PARITY / "expected"
TINY, REAL = str(FIXTURES / "tiny-smolvlm"), "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
ROWS = json.loads((FIXTURES / "rows.json").read_text())
FRAMES, FRAMES_IN_A_FIXTURE = 4, 8


class SmolVlm:
    """How one family's media are sized, and which of its tokens are visual."""

    visual: tuple[str, ...] = ("<image>", "<fake_token_around_image>", "<global-img>", "<row_")

    def __init__(self, config: Any, processor: Any) -> None:
        self.config, self.processor, self.pixels = config, processor, 0

    def limit(self, pixels: int) -> None:
        side = math.isqrt(pixels)
        for part in (self.processor.image_processor, self.processor.video_processor):
            part.max_image_size = {"longest_edge": side}
        self.processor.image_seq_len = (side // self.config.vision_config.patch_size // self.config.scale_factor) ** 2

    def indices(self, total: int, _fps: float) -> np.ndarray:
        return ((np.arange(FRAMES) + 0.5) * total / FRAMES).astype(int)

    def image(self, image: Image.Image) -> dict[str, Any]:
        return {"images": [[image]], "do_image_splitting": False}

    def video(self, frames: np.ndarray) -> dict[str, Any]:
        return {"videos": [[frames]]}


class Qwen(SmolVlm):
    """Frames are counted and sized by qwen-vl-utils, as Qwen's model cards have it."""

    visual = ("<|vision_", "<|image_pad|>", "<|video_pad|>")

    def limit(self, pixels: int) -> None:
        self.pixels = pixels

    def indices(self, total: int, fps: float) -> np.ndarray:
        count = smart_nframes({"max_frames": FRAMES}, total, fps)
        return np.asarray(torch.linspace(0, total - 1, count).round().long())

    def image(self, image: Image.Image) -> dict[str, Any]:
        own = self.processor.image_processor.size
        return {
            "images": [image],
            "size": {"shortest_edge": own.shortest_edge, "longest_edge": self.pixels or own.longest_edge},
        }

    def video(self, frames: np.ndarray) -> dict[str, Any]:
        token = 2 * self.config.vision_config.patch_size
        least, most = self.pixels or 128 * token**2, self.pixels or 768 * token**2
        size = smart_resize(frames.shape[1], frames.shape[2], token, min(least, 128 * token**2), most)
        # The call that transformers' processors make.
        resized = resize(torch.from_numpy(frames).permute(0, 3, 1, 2), size, InterpolationMode.BICUBIC, antialias=True)
        return {"videos": [resized], "do_resize": False}


class Reference:
    def __init__(self, name: str) -> None:
        self.model: Any = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        self.processor: Any = AutoProcessor.from_pretrained(name)
        self.family = (SmolVlm if self.model.config.model_type == "smolvlm" else Qwen)(
            self.model.config, self.processor
        )

    def choose_frames(self, metadata: Any, **_: Any) -> np.ndarray:
        total = FRAMES_IN_A_FIXTURE  # Matroska headers hold no count
        metadata.total_num_frames, metadata.duration = total, total / metadata.fps
        return self.family.indices(total, metadata.fps)

    def inputs(self, row: dict[str, Any], reply: str | None = None, video: tuple[Any, Any] | None = None) -> Any:
        """For the plain prompt. With a reply, they run through its stop token."""
        media, parts, arguments = row.get("media", ""), [], dict[str, Any]()
        if media.endswith(".png"):
            parts, arguments = [{"type": "image"}], self.family.image(Image.open(FIXTURES / media))
        elif media or video:
            frames, metadata = video or load_video(
                str(FIXTURES / media), backend="pyav", sample_indices_fn=self.choose_frames
            )
            parts = [{"type": "video"}]
            arguments = self.family.video(frames) | {"video_metadata": [metadata], "do_sample_frames": False}
        question = "\n".join([row["question"], *row.get("options", [])])
        turns = [*row.get("earlier", []), ("user", question)]
        messages: list[Any] = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns]
        next(message for message in messages if message["role"] == "user")["content"][:0] = parts
        if reply is not None:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
        text = self.processor.apply_chat_template(messages, add_generation_prompt=reply is None)
        return self.processor(
            text=[text if reply is None else text.removesuffix("\n")], return_tensors="pt", **arguments
        )

    def sft_loss(self, rows: list[dict[str, Any]] = ROWS) -> torch.Tensor:
        total, count = torch.zeros(()), 0
        for row in rows:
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
