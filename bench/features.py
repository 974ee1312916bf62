"""Times each feature as a whole process, on a small and a large input. See docs/performance.md.

With `--only cluster`, it times whole runs on the cluster that `make e2e` set up, beside the same runs on this machine.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import load
from suites import EVAL, SMALL
from timing import Cost, measure, resource, run_job

FIXTURES = Path(__file__).parents[1] / "tests/parity/fixtures"
TINY = str(FIXTURES / "tiny-smolvlm")
WORDS = ["".join(random.Random(seed).choices("abcdefghijklmnop", k=2 + seed % 7)) for seed in range(5000)]
Timing = tuple[str, str, Cost]


def words(seed: int, count: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=count))


class Model(BaseHTTPRequestHandler):
    """Answers at once, so that only our own part is timed."""

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        reply = words(time.time_ns(), 12)
        if json.loads(request)["model"] == "tracer":
            reply = f'<think><start="0", end="1", desc="{reply}"></think><answer>A</answer>'
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

    def log_message(self, *_: Any) -> None:
        pass


class Features:
    def __init__(self, reelproof: str, folder: Path) -> None:
        self.reelproof, self.folder = reelproof, folder
        (folder / "a.mkv").symlink_to(FIXTURES / "first.mkv")

    def rows(self, count: int, row: Callable[[int], dict[str, Any]]) -> str:
        with open(self.folder / "rows.json", "w") as file:
            file.writelines("[,"[index > 0] + json.dumps(row(index), indent=4) for index in range(count))
            file.write("]")
        return file.name

    def job(self, kind: str, **spec: Any) -> tuple[Cost, dict[str, Any]]:
        return run_job(self.reelproof, kind, spec, Path(tempfile.mkdtemp(dir=self.folder)))

    def link(self, index: int) -> str:
        """A video of its own for each row."""
        path = self.folder / f"clips/{index // 1000}/video_{index % 1000}.mkv"
        if index < 1000 and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to("../../a.mkv")
        elif index % 1000 == 0 and not path.exists():
            path.parent.symlink_to("0")
        return str(path.relative_to(self.folder))

    def large_files(self) -> Iterator[Timing]:
        texts = [(words(seed, 14), [words(seed + n, 2) for n in range(4)], words(seed, 128)) for seed in range(2000)]

        def row(index: int) -> dict[str, Any]:
            question, options, reasoning = texts[index % len(texts)]
            fields = {"problem_id": index, "problem": question, "data_type": "video", "problem_type": "multiple choice"}
            reply = {"process": f"<think>{reasoning}</think>", "solution": f"<answer>{'ABCD'[index % 4]}</answer>"}
            return fields | reply | {"options": options, "path": self.link(index)}

        for count in [100, 260_000, 2_600_000]:
            file = self.rows(count, row)
            size = f"{count:,} rows, {os.path.getsize(file) / 1e6:.0f} MB"
            yield "`rows`", size, measure([self.reelproof, "rows", file])[0]
            yield (
                "A step of SFT, with its checks",
                size,
                self.job("SFTJob", model=TINY, data=[{"uri": file}], steps=1)[0],
            )

    def videos(self) -> Iterator[Timing]:
        def make(name: str, *arguments: str) -> str:
            subprocess.run(["ffmpeg", "-v", "error", *arguments, name], cwd=self.folder, check=True)
            return name

        encode = ["-pix_fmt", "yuv420p", "-preset", "ultrafast", "-g", "120"]
        short = make("short.mp4", "-f", "lavfi", "-i", "testsrc2=size=1280x720:duration=10:rate=30", *encode)
        long = make("long.mp4", "-stream_loop", "359", "-i", short, "-c", "copy")
        wide = make("wide.mp4", "-f", "lavfi", "-i", "testsrc2=size=3840x2160:duration=10:rate=30", *encode)
        for size, video, frames in [
            ("10 s at 720p", short, 16),
            ("An hour at 720p", long, 16),
            ("An hour at 720p", long, 64),
            ("10 s at 4K", wide, 16),
        ]:
            file = self.rows(1, lambda _, video=video: {"media": video, "question": "Why?", "answer": "So"})  # type: ignore[misc]
            settings = {
                "model": f"hf://{SMALL.model}",
                "video": {"maxFrames": frames, "maxPixelsPerFrame": 256 * 256},
                **EVAL,
            }
            yield (
                f"An evaluation of one question, {frames} frames",
                size,
                self.job("EvalJob", benchmarks=[{"name": "custom", "uri": file}], **settings)[0],
            )

    def evaluations(self) -> Iterator[Timing]:
        for count in [20, 5000]:
            file = self.rows(count, lambda index: {"question": words(index, 9), "options": ["x", "y"], "answer": "A"})
            for votes in [1, 8]:
                settings = EVAL | {"votes": votes, "sampling": {"maxNewTokens": 3}}
                cost, status = self.job("EvalJob", model=TINY, benchmarks=[{"name": "custom", "uri": file}], **settings)
                yield f"An evaluation with `votes: {votes}`", f"{count:,} questions", cost
            yield (
                "`report`",
                f"{count:,} questions",
                measure([self.reelproof, "report", status["output"], "--out", self.folder / "report.html"])[0],
            )

    def data_steps(self) -> Iterator[Timing]:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model = {"endpoint": f"http://127.0.0.1:{server.server_port}/v1", "name": "m", "concurrency": 4}

        def described(index: int) -> dict[str, Any]:
            return {
                "media": self.link(index // 4),
                "start": index % 4,
                "end": index % 4 + 1,
                "caption": words(index, 12),
            }

        def both_ways(index: int) -> dict[str, Any]:
            return {"media": self.link(index // 2), "reversed": index % 2 == 1, "caption": words(index, 12)}

        def pair(index: int) -> dict[str, Any]:
            return {"media": "a.mkv", "positive": words(index, 32), "negative": words(-index - 10**7, 32)}

        def asked(index: int) -> dict[str, Any]:
            return {"media": self.link(index), "question": words(index, 9), "options": ["x", "y"], "answer": "A"}

        def judged(index: int) -> dict[str, Any]:
            return {"media": "a.mkv", "caption": words(index // 2, 12), "answer": ["Yes", "No"][index % 2]}

        steps: list[tuple[str, dict[str, Any], Any, int]] = [
            ("reordering", {}, described, 40_000),
            ("reversal", {}, both_ways, 40_000),
            ("debias", {}, pair, 100_000),
            ("pairs", {"writer": model}, described, 2000),
            ("claims", {"writer": model}, asked, 2000),
            ("evidence", {"teacher": model}, asked, 100),
            ("captions", {"describers": [model], "writer": model}, described, 100),
            ("coldStart", {"captioner": model, "writer": model | {"name": "tracer"}}, asked, 100),
            ("preferences", {"build": "direct"}, judged, 1000),
        ]
        # `preferences` needs a model that gives both verdicts.
        lessons = [{"uri": self.rows(2, judged)}]
        judge = self.job("SFTJob", model=TINY, data=lessons, steps=200, learningRate=5e-3, tuning={"full": {}})[1]
        for name, settings, row, count in steps:
            fields = {name: settings} | ({"model": judge["output"]} if name == "preferences" else {})
            for size in [20, count]:
                yield (
                    f"The step `{name}`",
                    f"{size:,} rows",
                    self.job("DataJob", data=[{"uri": self.rows(size, row)}], **fields)[0],
                )

    def cluster(self) -> Iterator[Timing]:
        load.prepare()
        for steps in [3, 1000]:
            phases = [
                {"name": "sft", "sft": load.SFT | {"steps": steps}},
                {"name": "eval", "model": "phase://sft", "eval": load.EVAL},
            ]
            size, start = f"{steps:,} steps", time.perf_counter()
            load.create_runs([f"run-{steps}"], phases=phases)
            load.kubectl("wait", "--for=condition=Succeeded", "--timeout=10m", f"trainingrun/run-{steps}")
            yield "SFT and an evaluation, on the cluster", size, Cost(time.perf_counter() - start, float("nan"))
            spec = json.loads(load.kubectl("get", f"trainingrun/run-{steps}", "-o", "json"))["spec"] | {"seed": 1}
            (self.folder / "run.json").write_text(json.dumps(resource("TrainingRun", spec)))
            yield "The same, by `reelproof run`", size, measure([self.reelproof, "run", self.folder / "run.json"])[0]
        load.kubectl("delete", "namespace", load.NAMESPACE, "--wait=false")


def main() -> None:
    parser, usual = argparse.ArgumentParser(description=__doc__), ["large_files", "videos", "evaluations", "data_steps"]
    parser.add_argument("reelproof")
    parser.add_argument("--only", choices=[*usual, "cluster"], nargs="+", default=usual)
    args = parser.parse_args()
    print("| Feature | Input | Seconds | Peak MiB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        features = Features(args.reelproof, Path(folder))
        for name, size, cost in (timing for group in args.only for timing in getattr(features, group)()):
            print(f"| {name} | {size} | {cost.seconds:.2f} | {cost.gib * 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
