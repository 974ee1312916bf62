"""Prints the seconds that ms-swift takes for a step of SFT or GRPO on the CPU, with the Qwen suite's settings.

Usage: swift_peer.py sft-swift|grpo-swift ROWS MODEL
"""

import json
import os
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from suites import BETA, GROUP, RANK, SUITES

VIDEO, NEW_TOKENS = SUITES["qwen"].video, SUITES["qwen"].new_tokens
os.environ |= {
    "FPS_MAX_FRAMES": str(VIDEO["maxFrames"]),
    "VIDEO_MAX_PIXELS": str(VIDEO["maxPixelsPerFrame"]),
    "USE_HF": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def record(row: dict[str, Any], folder: Path) -> str:
    turns = {
        "user": "<video>" + "\n".join([row["problem"], *row["options"]]),
        "assistant": f"{row['process']}\n{row['solution']}",
    }
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    return json.dumps({"messages": messages, "videos": [str(folder / row["path"])]})


def varied_reward(completions: list[str], **_: Any) -> list[float]:
    """Differs within every group, so that no step can be skipped."""
    return [float(len(completion)) for completion in completions]


def main() -> None:
    # It still decorates its ring attention, which isn't used here, with what PyTorch has since removed.
    torch.jit.script = lambda function: function
    from swift import RLHFArguments, SftArguments, rlhf_main, sft_main
    from swift.rewards import orms
    from swift.template.templates.qwen import Qwen2VLTemplate
    from transformers.trainer_callback import CallbackHandler

    # It assumes the published vocabulary. Like ours, its replies have a fixed length and no visual token.
    config = json.loads(Path(sys.argv[3], "config.json").read_text())
    Qwen2VLTemplate.video_token_id, generate = config["video_token_id"], Qwen2VLTemplate.generate
    visual = [config[f"{name}_token_id"] for name in ("image", "video", "vision_start", "vision_end")]

    def generate_as_ours(*arguments: Any, **settings: Any) -> Any:
        settings["generation_config"].update(min_new_tokens=NEW_TOKENS, suppress_tokens=visual)
        return generate(*arguments, **settings)

    Qwen2VLTemplate.generate = generate_as_ours

    rows, marks, on_step_end = Path(sys.argv[2]), [], CallbackHandler.on_step_end

    def mark(*arguments: Any, **settings: Any) -> Any:
        marks.append(time.perf_counter())
        return on_step_end(*arguments, **settings)

    CallbackHandler.on_step_end = mark
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "rows.jsonl"
        data.write_text("\n".join(record(row, rows.parent) for row in json.loads(rows.read_text())))
        model = {"model": sys.argv[3], "model_type": "qwen2_5_vl", "template": "qwen2_5_vl", "torch_dtype": "bfloat16"}
        tuning = {"lora_rank": RANK, "lora_alpha": 2 * RANK, "lora_dropout": 0.0, "num_train_epochs": 1}
        steps = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 1, "gradient_checkpointing": False}
        quiet = {"use_cpu": True, "report_to": ["none"], "save_strategy": "no", "check_model": False}
        # Without workers of its own, it can't decode the timed rows before the clock starts.
        common = {"dataset": [str(data)], "output_dir": folder, "dataloader_num_workers": 0}
        common |= model | tuning | steps | quiet
        if sys.argv[1] == "sft-swift":
            sft_main(SftArguments(**common))
        else:
            orms["varied"] = lambda **_: varied_reward
            group = {"per_device_train_batch_size": GROUP, "num_generations": GROUP, "reward_funcs": ["varied"]}
            sampling = {"max_completion_length": NEW_TOKENS, "temperature": 1.0, "top_p": 1.0, "use_vllm": False}
            rlhf_main(RLHFArguments(rlhf_type="grpo", beta=BETA, **common | group | sampling))
    print(json.dumps({"seconds_per_step": statistics.mean(end - start for start, end in pairwise(marks))}))


if __name__ == "__main__":
    main()
