"""Moves a 2 GB checkpoint to and from the S3 server in AWS_ENDPOINT_URL, beside rclone. See docs/performance.md."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from timing import Cost, measure

FILE_BYTES, REPEATS = 2_000_000_000 // 3, 3
RCLONE = {"rclone": [], "rclone, 8 parts of 64 MiB": ["--s3-chunk-size=64M", "--s3-upload-concurrency=8"]}


def main() -> None:
    transfer, prefix = sys.argv[1], f"reelproof-bench/{time.time_ns()}"
    os.environ.update(RCLONE_S3_ENV_AUTH="true", RCLONE_S3_ENDPOINT=os.environ["AWS_ENDPOINT_URL"])
    measure(["rclone", "mkdir", ":s3:reelproof-bench"])
    costs: dict[str, list[list[Cost]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        source, back = Path(folder, "source"), Path(folder, "back")
        source.mkdir()
        for kind in ("weights", "first_moment", "second_moment"):
            with (source / kind).open("wb") as file:
                file.writelines(os.urandom(FILE_BYTES // 100) for _ in range(100))
        ways = {
            "reelproof": [
                [transfer, "up", f"s3://{prefix}", str(source)],
                [transfer, "down", f"s3://{prefix}", str(back)],
            ]
        }
        for name, flags in RCLONE.items():
            ways[name] = [
                ["rclone", "copy", *flags, *ends]
                for ends in ([str(source), f":s3:{prefix}"], [f":s3:{prefix}", str(back)])
            ]
        for _ in range(REPEATS):
            for name, commands in ways.items():
                back.mkdir()
                both = []
                for command in commands:
                    os.sync()
                    both.append(measure(command)[0])
                costs.setdefault(name, []).append(both)
                assert sum(file.stat().st_size for file in back.iterdir()) == FILE_BYTES // 100 * 300
                shutil.rmtree(back)
                measure(["rclone", "purge", f":s3:{prefix}"])
    print("| Mover | Up, seconds | Peak MiB | Down, seconds | Peak MiB |\n| --- | --- | --- | --- | --- |")
    for name, runs in costs.items():
        cells = [
            f"{statistics.median(cost.seconds for cost in way):.1f} | {max(cost.gib for cost in way) * 1024:.0f}"
            for way in zip(*runs, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
