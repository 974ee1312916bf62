"""Writes transformers' greedy answers about real videos, given the frames that `reelproof frames` samples.

Usage: make_answers.py REELPROOF FOLDER_OF_VIDEOS
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from reference import EXPECTED, FRAMES, REAL, Reference
from transformers.video_utils import VideoMetadata, load_video

QUESTION, NEW_TOKENS = "Describe this video.", 32


def answer(reference: Reference, reelproof: str, video: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [reelproof, "frames", str(video), "--count", str(FRAMES), "--out", folder, "-o", "json"]
        listed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        frames = np.stack([np.asarray(Image.open(frame["file"])) for frame in listed])
    _, header = load_video(str(video), backend="pyav", sample_indices_fn=lambda metadata, **_: [0])
    # At 1,000 frames a second, an index is a time in milliseconds.
    times = [round(frame["seconds"] * 1000) for frame in listed]
    duration = header.duration or (listed[-1]["seconds"] + listed[0]["seconds"])
    metadata = VideoMetadata(total_num_frames=times[-1] + 1, fps=1000, duration=duration, frames_indices=times)
    inputs = reference.inputs({"question": QUESTION}, video=(frames, metadata))
    tokens = reference.model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS, use_cache=True)
    return str(reference.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)).strip()


if __name__ == "__main__":
    real = Reference(REAL)
    answers = {video.name: answer(real, sys.argv[1], video) for video in sorted(Path(sys.argv[2]).iterdir())}
    settings = {"question": QUESTION, "frames": FRAMES, "newTokens": NEW_TOKENS}
    (EXPECTED / "answers.json").write_text(json.dumps({**settings, "answers": answers}, indent=1) + "\n")
