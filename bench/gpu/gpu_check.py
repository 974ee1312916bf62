#!/usr/bin/env python3
"""Checks reelproof on this machine's GPU, and times it beside transformers with PEFT. See docs/gpus.md."""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent.resolve()
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
Result = tuple[bool, str]


def execute(*command: Any) -> subprocess.CompletedProcess[str]:
    """With the CUDA libraries that came with PyTorch, for a machine that has no others."""
    folders = [*Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"), "/usr/local/cuda/lib64"]
    libraries = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, folders)]))
    variables = {"LD_LIBRARY_PATH": libraries, "REELPROOF_CACHE": tempfile.mkdtemp(dir=WORK), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        print(done.stdout[-2000:], done.stderr[-2000:], file=sys.stderr)
        raise RuntimeError((done.stderr or done.stdout).strip().splitlines()[-1][:200])
    return done


def run_job(kind: str, spec: dict[str, Any], gpus: int) -> tuple[Path, list[dict[str, Any]]]:
    """The output folder, and the lines of its metrics, predictions or data."""
    manifest = Path(tempfile.mkdtemp(dir=WORK)) / "job.json"
    resource = {"apiVersion": "reelproof.io/v1alpha1", "kind": kind, "metadata": {"name": "check"}}
    manifest.write_text(json.dumps(resource | {"spec": spec | {"resources": {"gpus": gpus}}}))
    done = execute(HERE / "reelproof", "run", manifest, "-o", "json")
    if gpus and "each GPU's" not in done.stderr:
        raise RuntimeError("it ran on the CPU")
    output = Path(json.loads(done.stdout)["status"]["output"])
    return output, [json.loads(line) for line in min(output.glob("*.jsonl")).read_text().splitlines()]


def operation(name: str) -> Result:
    execute(HERE / "kernels", "--exact", name)
    return True, ""


def tiny_jobs(model: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    frames = WORK / "frames"
    frames.mkdir(exist_ok=True)
    for index in range(4):
        shutil.copy(HERE / "fixtures/image.png", frames / f"{index}.png")
    row = {"question": "How many?", "type": "regression", "answer": "6", "rejected": "none", "evidence": ["Six."]}
    (WORK / "tiny.json").write_text(json.dumps([row | {"media": "frames"}, row | {"media": "frames/0.png"}, row]))
    data, sampling = {"uri": str(WORK / "tiny.json")}, {"maxNewTokens": 20}
    common = {"model": str(HERE / "fixtures" / model)}
    training = common | {"data": [data], "prompt": "plain", "steps": 3, "learningRate": 1e-3}
    for name, tuning in {"LoRA": {"lora": {}}, "full": {"full": {"trainVision": True}}}.items():
        yield f"{name} SFT", "SFTJob", training | {"tuning": tuning}
        yield f"{name} GRPO", "GRPOJob", training | {"tuning": tuning, "groupSize": 16, "sampling": sampling}
        yield f"{name} ORPO", "ORPOJob", training | {"tuning": tuning}
    judged = {"variant": "gspo", "updatesPerBatch": 2, "rewards": {"visualEvidence": {"judge": common}}}
    yield "GSPO with a judge", "GRPOJob", training | judged | {"groupSize": 16, "sampling": sampling}
    segment = {"media": "frames", "start": 0.5, "end": 1.5}
    (WORK / "pairs.json").write_text(json.dumps([segment | {"positive": "A grid.", "negative": "A cat."}]))
    (WORK / "bare.json").write_text(json.dumps([segment | {"question": "What?", "answer": "A grid."}]))
    pairs, bare = ({"uri": str(WORK / name)} for name in ("pairs.json", "bare.json"))
    yield "data", "DataJob", common | {"data": [bare], "evidence": {"form": "caption"}, "maxNewTokens": 20}
    yield "judging captions", "EvalJob", common | {"benchmarks": [pairs | {"name": "custom"}], "prompts": ["direct"]}
    yield "evaluation", "EvalJob", common | {"benchmarks": [data | {"name": "custom"}], "sampling": sampling}


def tiny_job(kind: str, spec: dict[str, Any], gpus: int) -> Result:
    """In f32 it must give the CPU's result. In bf16 it draws other samples, so it need only finish."""
    _, rounded = run_job(kind, spec, gpus)
    got, expected = (run_job(kind, spec | {"precision": "f32"}, count)[1] for count in (gpus, 0))
    if kind in ("EvalJob", "DataJob"):
        gap = max(abs(a.pop("support", 0) - b.pop("support", 0)) for a, b in zip(got, expected, strict=True))
        same = got == expected and gap < 1e-3
        return same, "the same replies" if same else "other replies"
    error = max(abs(a["gradNorm"] / b["gradNorm"] - 1) for a, b in zip(got, expected, strict=True))
    return error < 1e-3 and not any("skipped" in step for step in rounded), f"gradients within {error:.0e}"


def timing(folder: Path, work: str, gpus: int, new_tokens: int) -> Result:
    if not folder.exists():
        execute(sys.executable, HERE / "gpu_peer.py", "prepare", folder, gpus, new_tokens)
    lengths = {"topP": 1, "minNewTokens": new_tokens, "maxNewTokens": new_tokens}
    spec = {
        "model": str(folder / "model"),
        "video": {"maxFrames": 16, "maxPixelsPerFrame": 128 * 28 * 28},
        "data": [{"uri": str(folder / f"{work}.json")}],
        "prompt": "plain",
        "batchSize": 1,
    }
    _, steps = run_job(f"{work.upper()}Job", spec | ({"sampling": lengths} if work == "grpo" else {}), gpus)
    ours = sum(step["seconds"] for step in steps[1:]) / len(steps[1:])
    peer = float(execute(sys.executable, HERE / "gpu_peer.py", work, folder, gpus, new_tokens).stdout.split()[-1])
    # Equal rewards would let a backward pass be skipped.
    fair = not any(step.get("equalRewardGroups") for step in steps)
    return fair, f"{ours:.2f} s a step; the peer's {peer:.2f} s is {peer / ours:.2f}× that"


def checks(args: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Result] | None]]:
    gpus = 0 if args.rehearse else 1
    for line in execute(HERE / "kernels", "--list", "--format=terse").stdout.splitlines():
        name = line.removesuffix(": test")
        yield name.replace("_", " "), partial(operation, name)
    several = bool(gpus and shutil.which("nvidia-smi")) and len(execute("nvidia-smi", "-L").stdout.splitlines()) > 1
    for model in ["tiny-qwen2.5-vl", "tiny-qwen3-vl", "tiny-smolvlm"]:
        for name, kind, spec in tiny_jobs(model):
            yield f"{model}: {name}", partial(tiny_job, kind, spec, gpus)
            if model == "tiny-qwen2.5-vl":
                yield f"{model}: {name} on two GPUs", partial(tiny_job, kind, spec, 2) if several else None
    has_peer = all(map(importlib.util.find_spec, ["torch", "transformers", "peft"]))
    for size in ["toy"] if args.rehearse else args.sizes:
        for work in ["sft", "grpo"]:
            timed = partial(timing, WORK / size, work, gpus, 16 if args.rehearse else 384)
            yield f"{size}: {work.upper()} step", timed if has_peer else None
        shutil.rmtree(WORK / size, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=["3B", "7B"], default=["3B", "7B"], help="the shapes to time")
    parser.add_argument("--only", default="", help="runs the checks whose names hold this text")
    parser.add_argument("--rehearse", action="store_true", help="tries this script on a CPU build, with a toy shape")
    args, failed = parser.parse_args(), False
    print("| Check | Result | Details |\n| --- | --- | --- |")
    try:
        for name, check in filter(lambda named: args.only in named[0], checks(args)):
            try:
                passed, details = check() if check else (True, "it needs two GPUs, or PyTorch with PEFT")
            except RuntimeError as error:
                passed, details = False, str(error)
            failed |= not passed
            print(f"| {name} | {'skipped' if not check else 'ok' if passed else 'FAILED'} | {details} |", flush=True)
    except RuntimeError as error:
        sys.exit(f"The programs don't start. They need an NVIDIA driver for CUDA 13, cuBLAS and NCCL: {error}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
