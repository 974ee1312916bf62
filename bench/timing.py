"""Times whole processes: ours on a manifest, and the peers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Cost:
    seconds: float
    gib: float


def measure(command: list[Any], **variables: str) -> tuple[Cost, str]:
    """A whole process's wall time and peak memory, and the end of its output."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2**20))
        return Cost(seconds, usage.ru_maxrss / 2**20), output.read().decode(errors="replace")


def resource(kind: str, spec: dict[str, Any], name: str = "bench") -> dict[str, Any]:
    return {"apiVersion": "reelproof.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def run_job(
    reelproof: str, kind: str, spec: dict[str, Any], folder: Path, cache: Path | None = None
) -> tuple[Cost, dict[str, Any]]:
    """With the folder's storage, and by default an empty cache. Also returns the job's status."""
    (folder / "job.json").write_text(json.dumps(resource(kind, spec)))
    with tempfile.TemporaryDirectory() as empty:
        command = [reelproof, "run", folder / "job.json", "-o", "json"]
        cost, output = measure(command, REELPROOF_CACHE=str(cache or empty))
    status = json.loads(output)["status"]
    assert not status["reused"]
    return cost, status


def peer_precision() -> str:
    """Whichever PyTorch is faster in on this CPU."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return "bf16" if {"avx512_bf16", "bf16"} & flags and os.environ.get("REELPROOF_CPU") != "avx2" else "f32"


def run_peer(folder: Path, workload: str, rows: Path, model: str) -> tuple[Cost, float]:
    """Also returns the matrix rate that PyTorch reached, in GFLOP/s."""
    name, *flags = workload.split()
    if name.endswith("swift"):
        command = [os.environ["SWIFT_PYTHON"], Path(__file__).with_name("swift_peer.py"), name, rows, model]
    else:
        command = [sys.executable, Path(__file__).with_name("peer.py"), folder, peer_precision(), model, name, rows]
    cost, output = measure([*command, *flags], STARTED=str(time.time()))
    result = json.loads(output.splitlines()[-1])
    return Cost(result["seconds_per_step"], cost.gib), result.get("gemm_gflops", 0)
