"""Times an evaluation with three questions a clip beside the PyTorch peers. See docs/performance.md."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from suites import EVAL, SMALL, TRAINING
from timing import measure, peer_precision, run_job, run_peer

FEWER_CLIPS, MORE_CLIPS, PEER_CLIPS, QUESTIONS, REPEATS = 2, 12, 5, 3, 3
PEERS = ["eval-transformers", "eval-tuned", "eval-tuned --compile"]


def run(reelproof: str, folder: Path, kind: str, fields: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """A whole process's seconds, and its status. Like a new pod, it has the folder's storage and an empty cache."""
    cost, status = run_job(reelproof, kind, {"model": f"hf://{SMALL.model}", "video": SMALL.video, **fields}, folder)
    return cost.seconds, status


def first_clips(clips: Path, count: int) -> Path:
    path = clips / f"first-{count}.json"
    path.write_text(json.dumps(json.loads((clips / "questions.json").read_text())[: count * QUESTIONS]))
    return path


def two_nights(reelproof: str, rows: Path, adapters: list[str]) -> list[float]:
    fields = {"benchmarks": [{"name": "custom", "uri": str(rows)}], "series": "nightly", **EVAL}
    with tempfile.TemporaryDirectory() as folder:
        return [run(reelproof, Path(folder), "EvalJob", fields | {"model": adapter})[0] for adapter in adapters]


def main() -> None:
    reelproof, peer, seed = sys.argv[1], Path(sys.argv[2]), str(time.time_ns() % 10**6)
    with tempfile.TemporaryDirectory() as folder:
        clips, sizes = Path(folder), ["--clips", str(MORE_CLIPS), "--questions", str(QUESTIONS)]
        measure([sys.executable, str(peer / "make_clips.py"), folder, *sizes, "--seed", seed])
        training = {"data": [{"uri": str(first_clips(clips, 1))}], **TRAINING}
        adapters = [run(reelproof, clips, "SFTJob", training | {"steps": steps})[1]["output"] for steps in (1, 2)]

        ours, peers, extra = [], [], (MORE_CLIPS - FEWER_CLIPS) * QUESTIONS
        for _ in range(REPEATS):
            fewer, more = (two_nights(reelproof, first_clips(clips, n), adapters) for n in (FEWER_CLIPS, MORE_CLIPS))
            ours.append([(long - short) / extra for short, long in zip(fewer, more, strict=True)])
            rows = first_clips(clips, PEER_CLIPS)
            peers.append([run_peer(peer, workload, rows, SMALL.model)[0].seconds for workload in PEERS])
    first, later = (statistics.median(seconds) for seconds in zip(*ours, strict=True))
    print(f"Peers in {peer_precision()}; clips from seed {seed}; medians of {REPEATS} runs in turn.\n")
    print("| Workload | Seconds a question | Our first night | Our later night |\n| --- | --- | --- | --- |")
    print(f"| **reelproof, first night** | {first:.3f} | | |\n| **reelproof, later night** | {later:.3f} | | |")
    for workload, runs in zip(PEERS, zip(*peers, strict=True), strict=True):
        seconds = statistics.median(runs)
        print(f"| `{workload}` | {seconds:.3f} | {seconds / first:.2f}× | {seconds / later:.1f}× |")


if __name__ == "__main__":
    main()
