"""Times what waiting for rewards, and a real evaluator, add to a GRPO step. See docs/performance.md.

Usage: rewards.py REELPROOF FOLDER
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import mean
from typing import Any

from runs import lines, run_file, write_manifest

ROWS, REPEATS = 16, 2


class Sleeper(BaseHTTPRequestHandler):
    """A custom reward that uses no CPU, and answers after the seconds in its path."""

    def do_POST(self) -> None:
        completions = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["completions"]
        time.sleep(float(self.path[1:]) if completions else 0)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"rewards": [0] * len(completions)}).encode())

    def log_message(self, *_: Any) -> None:
        pass


class Bench:
    def __init__(self, reelproof: str, folder: Path, scratch: str) -> None:
        self.reelproof, self.folder, self.scratch = reelproof, folder, scratch
        self.outputs = run_file(reelproof, folder / "demo.yaml")
        self.warm_cache = tempfile.mkdtemp(dir=scratch)
        # A row for each clip. The long answer is scored by ROUGE, so rewards differ and no backward pass is skipped.
        rows = lines(folder / "train.jsonl")[::4][:ROWS]
        (folder / "bench-short.json").write_text(json.dumps(rows))
        (folder / "bench-long.json").write_text(json.dumps([row | {"answer": row["reasoning"]} for row in rows]))

    def step(self, phase: dict[str, Any], is_new: bool) -> tuple[float, float]:
        """The mean seconds of a step, and of its idle waiting. The first and last steps do less or more work ahead."""
        storage = tempfile.mkdtemp(dir=self.scratch)
        manifest = write_manifest(self.folder, [{"name": "grpo"} | phase])
        cache = storage if is_new else self.warm_cache
        output = run_file(self.reelproof, manifest, "--storage", storage, REELPROOF_CACHE=cache)["grpo"]
        steps = lines(output / "metrics.jsonl")[1:-1]
        return mean(step["seconds"] for step in steps), mean(step.get("rewardWaitSeconds", 0) for step in steps)

    def compare(self, name: str, phase: dict[str, Any], rewards: dict[str, Any] | str, is_new: bool) -> None:
        """`rewards` are those to add, or the URL of a Sleeper, which is to take a quarter of the step."""
        plain, rewarded = [], []
        for _ in range(REPEATS):
            plain.append(self.step(phase, is_new)[0])
            slow = {"custom": [{"name": "slow", "endpoint": f"{rewards}/{plain[-1] / 4}"}]}
            settings = phase["grpo"] | {"rewards": slow if isinstance(rewards, str) else rewards}
            rewarded.append(self.step(phase | {"grpo": settings}, is_new))
        seconds, idle = (mean(column) for column in zip(*rewarded, strict=True))
        cells = f"{mean(plain):.2f} | {seconds:.2f} | {seconds / mean(plain) - 1:+.1%} | {idle:.2f}"
        print(f"| {name} | {phase['grpo']['batchSize']} | {'New' if is_new else 'Seen'} | {cells} |", flush=True)


def main() -> None:
    reelproof, folder = sys.argv[1], Path(sys.argv[2])
    demo = [reelproof, "demo", "--recipe", "dpl", "--inputs-only", "--folder", str(folder)]
    subprocess.run(demo, check=True, stdout=subprocess.DEVNULL)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Sleeper)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(reelproof, folder, scratch)
        sampling = {"minNewTokens": 64, "maxNewTokens": 64}
        talking = {"data": [{"uri": "bench-long.json"}], "prompt": "plain", "sampling": sampling}
        perceiving = {"data": [{"uri": "bench-short.json"}], "prompt": "dpl", "sampling": {"maxNewTokens": 80}}
        taught = {"model": str(bench.outputs["sft"]), "grpo": perceiving | {"batchSize": 2, "learningRate": 0}}
        evaluator = {"antiHallucination": {"evaluator": {"model": str(bench.outputs["fae"])}}}
        bench.step(taught | {"grpo": perceiving | {"batchSize": 2, "learningRate": 0, "rewards": evaluator}}, False)

        print(f"| Reward | Rows a step | Clips | Seconds without | With | Added | Idle seconds |\n{'| --- ' * 7}|")
        for is_new in (True, False):
            for size, steps in ((1, 8), (4, 4)):
                phase = {"grpo": talking | {"batchSize": size, "steps": steps}}
                bench.compare("A slow endpoint", phase, f"http://127.0.0.1:{server.server_port}", is_new)
            bench.compare("The evaluator, in the process", taught, evaluator, is_new)


if __name__ == "__main__":
    main()
