"""Times reelproof and the PyTorch peers in turn, on the same new clips. See docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
FEWER_ROWS, MORE_ROWS = 1, 5
TRAINING = {"prompt": "plain", "tuning": {"lora": {"rank": 16, "alpha": 32}}, "batchSize": 1, "learningRate": 1e-4}
GRPO = {"groupSize": 8, "beta": 0.04, "sampling": {"temperature": 1, "topP": 1, "minNewTokens": 64, "maxNewTokens": 64}}
EVAL = {"prompts": ["plain"], "sampling": {"temperature": 0, "minNewTokens": 3, "maxNewTokens": 3}}
PEERS = {
    "eval": ["eval-transformers", "eval-tuned", "eval-tuned --compile"],
    "sft": ["sft-trl", "sft-tuned", "sft-tuned --compile"],
    "grpo": ["grpo-trl", "grpo-tuned", "grpo-tuned --compile"],
}


@dataclass
class Cost:
    seconds: float
    gib: float


def measure(command: list[str], **variables: str) -> tuple[Cost, str]:
    """A whole process's wall time and peak memory, and its output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=log, env={**os.environ, **variables})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
        return Cost(seconds, usage.ru_maxrss / 2**20), output.read()


def write_rows(clips: Path, count: int, free_form: bool = False) -> Path:
    rows = json.loads((clips / "questions.json").read_text())[:count]
    if free_form:  # scored by ROUGE, so that rewards differ within every group and no backward pass is skipped
        rows = [row | {"problem_type": "free-form", "solution": " ".join(row["evidence"])} for row in rows]
    path = clips / f"rows-{count}-{free_form}.json"
    path.write_text(json.dumps(rows))
    return path


def our_process(reelproof: str, work: str, rows: Path) -> Cost:
    """One job, with empty storage and an empty cache."""
    data = {"data": [{"uri": str(rows)}], **TRAINING}
    jobs: dict[str, tuple[str, dict[str, Any]]] = {
        "sft": ("SFTJob", data),
        "grpo": ("GRPOJob", data | GRPO),
        "eval": ("EvalJob", {"benchmarks": [{"name": "custom", "uri": str(rows)}], **EVAL}),
    }
    kind, fields = jobs[work]
    spec = {"model": MODEL, "video": {"maxFrames": 4, "maxPixelsPerFrame": 512 * 512}, **fields}
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder) / "job.json"
        resource = {"apiVersion": "reelproof.io/v1alpha1", "kind": kind, "metadata": {"name": work}, "spec": spec}
        manifest.write_text(json.dumps(resource))
        cost, output = measure([reelproof, "run", str(manifest), "-o", "json"], REELPROOF_CACHE=folder)
        if work == "grpo":
            steps = (Path(json.loads(output)["status"]["output"]) / "metrics.jsonl").read_text().splitlines()
            assert not any(json.loads(step)["equalRewardGroups"] for step in steps), "a group's rewards were equal"
        return cost


def our_step(reelproof: str, work: str, clips: Path) -> Cost:
    """The difference of two whole processes, so that work done ahead is counted."""
    fewer, more = (our_process(reelproof, work, write_rows(clips, n, work == "grpo")) for n in (FEWER_ROWS, MORE_ROWS))
    return Cost((more.seconds - fewer.seconds) / (MORE_ROWS - FEWER_ROWS), more.gib)


def run_peer(folder: Path, precision: str, workload: str, rows: Path) -> Cost:
    name, *flags = workload.split()
    runner = [sys.executable, str(Path(__file__).with_name("peer.py")), str(folder), precision]
    result = json.loads(measure([*runner, name, str(rows), *flags])[1].splitlines()[-1])
    return Cost(result["seconds_per_step"], result["peak_gib"])


def peer_step(folder: Path, precision: str, workload: str, clips: Path) -> Cost:
    # The first row warms the peer up. TRL's GRPO takes minutes a step, so it gets one more.
    return run_peer(folder, precision, workload, write_rows(clips, 2 if workload == "grpo-trl" else MORE_ROWS))


def peer_precision() -> str:
    """Whichever PyTorch is faster in on this CPU."""
    return "bf16" if {"avx512_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()) else "f32"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reelproof")
    parser.add_argument("peer", type=Path, help="the folder with baseline.py and make_clips.py")
    parser.add_argument("--peer-precision", choices=["bf16", "f32"], default=peer_precision())
    parser.add_argument("--only", choices=PEERS, nargs="+", default=list(PEERS))
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        clips, seed = Path(folder), str(time.time_ns() % 10**6)
        make_clips = [sys.executable, str(args.peer / "make_clips.py"), folder]
        measure([*make_clips, "--clips", str(MORE_ROWS), "--seed", seed])
        our_process(args.reelproof, "eval", write_rows(clips, 1))  # so that the model is on the disk
        print(f"Peers in {args.peer_precision}; clips from seed {seed}.\n")
        print("| Workload | Seconds a step | Peak GiB | Our speed | Our memory |\n| --- | --- | --- | --- | --- |")
        for work in args.only:
            ours = our_step(args.reelproof, work, clips)
            print(f"| **reelproof {work}** | {ours.seconds:.2f} | {ours.gib:.2f} | | |", flush=True)
            for workload in PEERS[work]:
                peer = peer_step(args.peer, args.peer_precision, workload, clips)
                ratios = f"{peer.seconds / ours.seconds:.2f}× | {ours.gib / peer.gib:.0%}"
                print(f"| `{workload}` | {peer.seconds:.2f} | {peer.gib:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
