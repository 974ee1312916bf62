"""Times reelproof and the PyTorch peers in turn, on the same new clips. See docs/performance.md."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from needs import Needs, Tokens
from suites import SUITES, Suite
from timing import Cost, measure, peer_precision, run_job, run_peer

# Every library keeps to what a CPU without AVX-512 has.
AVX2 = {
    "REELPROOF_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
SEEN_ROWS = 2
# It takes minutes a step, so only one is timed.
SLOWEST = "grpo-trl"


class Bench:
    def __init__(self, programs: Path, peer: Path, suite: Suite, folder: Path) -> None:
        self.programs, self.peer, self.suite, self.folder = programs, peer, suite, folder
        self.seed, self.gflops, self.gb_per_second = time.time_ns() % 10**6, 0.0, 0.0
        clips = max(suite.rows, suite.peer_steps) + 1
        measure([sys.executable, peer / "make_clips.py", folder, "--clips", clips, "--seed", self.seed])
        if not suite.model:
            suite.model = str(folder / "qwen")
            measure([sys.executable, Path(__file__).with_name("random_qwen.py"), folder])
        self.process("eval", [self.rows("eval", range(1))])  # so that the model is on the disk

    def rows(self, work: str, indices: range) -> str:
        def changed(row: dict[str, Any]) -> dict[str, Any]:
            # ROUGE differs within every group, so no backward pass is skipped. A random model writes w1, w2, …
            words = row["evidence"] + [f"w{n}" for n in range(400, 1400) if self.suite.model.startswith("/")]
            worse = row["process"].replace("first", "last") + "\n<answer>E</answer>"
            changes = {"grpo": {"problem_type": "free-form", "solution": " ".join(words)}, "orpo": {"rejected": worse}}
            return row | changes.get(work, {})

        rows = json.loads((self.folder / "questions.json").read_text())
        path = self.folder / f"{work}-{indices.start}-{indices.stop}.json"
        path.write_text(json.dumps([changed(rows[index]) for index in indices]))
        return str(path)

    def process(self, work: str, files: list[str], epochs: int = 1) -> Cost:
        """One job, with empty storage and an empty cache."""
        with tempfile.TemporaryDirectory() as folder:
            cost, status = run_job(str(self.programs / "reelproof"), *self.suite.job(work, files, epochs), Path(folder))
            if work == "grpo":
                steps = (Path(status["output"]) / "metrics.jsonl").read_text().splitlines()
                assert not any(json.loads(step)["equalRewardGroups"] for step in steps), "a group's rewards were equal"
            return cost

    def ours(self, work: str, seen: bool) -> Cost:
        """The difference of two whole processes, so that work done ahead is counted."""
        if work == "start":
            return self.process("sft", [self.rows("sft", range(1))])
        extra = self.suite.rows * (3 if work == "sft" and seen else 1)
        if work == "grpo":
            extra = max(extra // 2, SEEN_ROWS)
        if seen:  # a file for each row, so that an evaluation samples for one row at a time
            files = [self.rows(work, range(index, index + 1)) for index in range(SEEN_ROWS)]
            fewer, more = (self.process(work, files, epochs) for epochs in (1, 1 + extra // SEEN_ROWS))
        else:
            fewer, more = (self.process(work, [self.rows(work, range(count))]) for count in (1, 1 + extra))
        rates = json.loads(measure([self.programs / "examples/rates"])[1])
        self.gflops = max(self.gflops, rates["gflops"])
        self.gb_per_second = max(self.gb_per_second, rates["gb_per_second"])
        return Cost((more.seconds - fewer.seconds) / extra, more.gib)

    def compare(self, name: str, workloads: list[str]) -> tuple[Cost, dict[str, Cost]]:
        """Our cost for a step, and each peer's."""
        work, seen = name.removesuffix("-seen"), name.endswith("-seen")
        costs: dict[str, list[Cost]] = {side: [] for side in ["ours", *workloads]}
        for turn in range(3 if name in self.suite.repeated else 1):
            for side in (side for side in costs if turn == 0 or side != SLOWEST):
                costs[side].append(self.ours(work, seen) if side == "ours" else self.theirs(work, side))
                print(name, side, costs[side][-1], file=sys.stderr, flush=True)
        medians = {side: sorted(own, key=lambda cost: cost.seconds)[len(own) // 2] for side, own in costs.items()}
        return medians.pop("ours"), medians

    def theirs(self, work: str, workload: str) -> Cost:
        # The first row warms the peer up.
        steps = {SLOWEST: 1, "start-trl": 0}.get(workload, self.suite.peer_steps)
        cost, gflops = run_peer(self.peer, workload, Path(self.rows(work, range(1 + steps))), self.suite.model)
        self.gflops = max(self.gflops, gflops)
        return cost

    def needs(self) -> Needs | None:
        if self.suite.model.startswith("/"):
            return None
        command = [sys.executable, Path(__file__).with_name("peer.py"), self.peer, "bf16", self.suite.model]
        counts = json.loads(measure([*command, "tokens", self.rows("sft", range(3))])[1].splitlines()[-1])
        return Needs(self.suite, Tokens(**counts))

    def run(self, only: list[str] | None) -> None:
        results = {}
        for name, workloads in self.suite.peers.items():
            if only and name not in only:
                continue
            workloads = [one for one in workloads if not one.endswith("swift") or os.environ.get("SWIFT_PYTHON")]
            results[name] = self.compare(name, workloads)

        needs, rates = self.needs(), f"{self.gflops:.0f} GFLOP/s and {self.gb_per_second:.1f} GB/s"
        print(f"Peers in {peer_precision()}; clips from seed {self.seed}; the best rates were {rates}.\n")
        print(
            "| Work | Seconds | GiB | Of the limit | Peer | Seconds | GiB | Our speed | Our memory |\n"
            + "| --- " * 9
            + "|"
        )
        for name, (ours, peers) in results.items():
            share = ""
            if needs and name != "start":
                least = needs.seconds(
                    name.removesuffix("-seen"), name.endswith("-seen"), self.gflops, self.gb_per_second
                )
                share = f"{least / ours.seconds:.0%}"
            own = f"{name} | {ours.seconds:.2f} | {ours.gib:.2f} | {share}"
            for workload, peer in peers.items():
                ratios = f"{peer.seconds / ours.seconds:.2f}× | {ours.gib / peer.gib:.0%}"
                print(f"| {own} | `{workload}` | {peer.seconds:.2f} | {peer.gib:.2f} | {ratios} |")
                own = "| | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with reelproof and examples/rates")
    parser.add_argument("peer", type=Path, help="the folder with baseline.py and make_clips.py")
    parser.add_argument("--suite", choices=SUITES, default="256m")
    parser.add_argument("--only", choices=SUITES["256m"].peers, nargs="+")
    args = parser.parse_args()
    if args.suite == "avx2":
        os.environ.update(AVX2)
    with tempfile.TemporaryDirectory() as folder:
        Bench(args.programs, args.peer, SUITES[args.suite], Path(folder)).run(args.only)


if __name__ == "__main__":
    main()
