"""Runs variations of a demo's manifest."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from suites import SMALL
from timing import resource

VIDEO = {"maxFrames": 4, "maxPixelsPerFrame": 256 * 256}


def run_file(reelproof: str, manifest: Path, *flags: str, **variables: str) -> dict[str, Path]:
    """Each phase's output folder."""
    command = [reelproof, "run", str(manifest), "-o", "json", *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | variables)
    return {phase["name"]: Path(phase["output"]) for phase in json.loads(done.stdout)["status"]["phases"]}


def write_manifest(folder: Path, phases: list[dict[str, Any]], seed: int = 1) -> Path:
    spec = {"model": f"hf://{SMALL.model}", "seed": seed, "video": VIDEO, "phases": phases}
    (folder / "bench.json").write_text(json.dumps(resource("TrainingRun", spec)))
    return folder / "bench.json"


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]
