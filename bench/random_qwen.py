"""Writes FOLDER/qwen: Qwen2.5-VL-3B's widths with random weights, and an eighth or so of its depth and vocabulary."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/parity/oracle"))

from random_models import published_qwen, qwen_tokenizer, write_qwen  # noqa: E402

VOCABULARY = 18992

if __name__ == "__main__":
    folder, settings = Path(sys.argv[1]), published_qwen("3B")
    settings["text_config"] |= {"num_hidden_layers": 4, "vocab_size": VOCABULARY}
    settings["vision_config"] |= {"depth": 4, "fullatt_block_indexes": [3]}
    tokenizer = qwen_tokenizer([(folder / "questions.json").read_text()], VOCABULARY)
    write_qwen(folder / "qwen", "Qwen2_5_VL", settings, tokenizer)
