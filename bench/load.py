"""Measures the operator that `make e2e` installed, beside many waiting TrainingRuns. See docs/performance.md."""

import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

PHASES, RUNS_AT_ONCE, ROUNDS, QUIET_SECONDS = 8, 3, 5, 35
NAMESPACE = f"load-{int(time.time())}"
STORAGE = f"s3://reelproof-bench/{NAMESPACE}"
EVAL = {"benchmarks": [{"name": "custom", "uri": f"{STORAGE}/in/rows.json"}], "sampling": {"maxNewTokens": 1}}
SFT = {"data": [{"uri": f"{STORAGE}/in/rows.json"}]}
Moments = dict[tuple[str, int], float]


def kubectl(*arguments: str, given: Any = None) -> str:
    command = ["kubectl", "-n", NAMESPACE, *arguments]
    return subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True).stdout


def create_runs(names: list[str], **fields: Any) -> None:
    storage = {"uri": STORAGE, "endpoint": os.environ["AWS_ENDPOINT_URL"], "secretRef": {"name": "s3"}}
    spec = {"model": f"{STORAGE}/in/tiny-smolvlm", "storage": storage, "video": {"maxFrames": 4}, **fields}
    head = {"apiVersion": "reelproof.io/v1alpha1", "kind": "TrainingRun", "spec": spec}
    items = [head | {"metadata": {"name": name}} for name in names]
    kubectl("apply", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": items})


def writes() -> int:
    """The API server's own count, from any client. The operator records an Event only with a write to a status."""
    line = r'^apiserver_request_total.*,resource="(?:\w*jobs|trainingruns|services)"'
    line += r'.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\S+)$'
    counts = re.findall(line, kubectl("get", "--raw", "/metrics"), re.MULTILINE)
    assert counts, "the API server's metrics have changed their form"
    return sum(int(float(count)) for count in counts)


def peak_mib() -> float:
    """Of the operator's processes, which must be on this machine."""
    pids = subprocess.run(["pidof", "reelproof-operator"], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    peaks = (re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0] for pid in pids)
    return max(map(int, peaks)) / 1024


def first_seen(url: str, sign: str) -> Moments:
    """Fills, from now on, with when `sign` first showed in the status of an object of each run and phase."""
    seen: Moments = {}

    def watch() -> None:
        for line in urllib.request.urlopen(f"{url}?watch=1&labelSelector=timed"):
            now, item = time.perf_counter(), json.loads(line)["object"]
            labels = item["metadata"]["labels"]
            if sign in json.dumps(item["status"]):
                seen.setdefault((labels["reelproof.io/run"], int(labels["reelproof.io/phase"])), now)

    threading.Thread(target=watch, daemon=True).start()
    return seen


def handovers(api: str, prefix: str) -> list[list[float]]:
    """Milliseconds to the next phase's Job: from a phase's Job finishing, and from its pod's exit, which is sooner."""
    jobs = f"{api}/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
    made, finished = first_seen(jobs, ""), first_seen(jobs, '"Complete"')
    exited = first_seen(f"{api}/api/v1/namespaces/{NAMESPACE}/pods", "finishedAt")
    # Thresholds chain the phases. All are the same evaluation, so each is one small pod.
    phases = [{"name": str(index), "eval": EVAL | {"thresholds": [{"min": 0}]}} for index in range(PHASES)]
    names = []
    for turn in range(ROUNDS):
        names += [f"{prefix}-{turn}-{index}" for index in range(RUNS_AT_ONCE)]
        create_runs(names[-RUNS_AT_ONCE:], phases=phases, pod={"labels": {"timed": "yes"}})
        while any((name, PHASES - 1) not in finished for name in names):
            time.sleep(0.2)
    steps = [(name, phase) for name in names for phase in range(PHASES - 1)]
    return [[1000 * (made[name, at + 1] - ended[name, at]) for name, at in steps] for ended in (finished, exited)]


def prepare() -> None:
    kubectl("create", "namespace", NAMESPACE)
    keys = {key: os.environ[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    kubectl(
        "create",
        "-f",
        "-",
        given={"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": keys},
    )
    os.environ.update(RCLONE_S3_ENV_AUTH="true", RCLONE_S3_ENDPOINT=os.environ["AWS_ENDPOINT_URL"])
    subprocess.run(["rclone", "copy", "tests/parity/fixtures", f":s3:{STORAGE[5:]}/in"], check=True)


def main() -> None:
    prepare()
    create_runs(["first"], phases=[{"name": "eval", "eval": EVAL}])
    kubectl("wait", "--for=condition=Succeeded", "--timeout=2m", "trainingrun/first")
    later = [
        {"name": "grpo", "model": "phase://sft", "grpo": SFT},
        {"name": "eval", "model": "phase://grpo", "eval": EVAL},
    ]
    print("| Waiting runs | Peak MiB | Writes when idle | From Job, median | 99th | From pod, median | 99th |")
    print("| --- " * 7 + "|")
    with subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            assert proxy.stdout
            api, have = f"http://{proxy.stdout.readline().split()[-1]}", 0
            for count in map(int, sys.argv[1:] or ["100", "1000"]):
                names, have = [f"waiting-{index}" for index in range(have, count)], count
                create_runs(names, phases=[{"name": "sft", "sft": SFT}, *later], pod={"nodeSelector": {"no": "node"}})
                while len(re.findall("nodes are available.*", kubectl("get", "trainingruns", "-o", "wide"))) < count:
                    time.sleep(5)
                time.sleep(10)
                before = writes()
                time.sleep(QUIET_SECONDS)
                idle, times = writes() - before, handovers(api, f"timed-{count}")
                cuts = [statistics.quantiles(each, n=100, method="inclusive") for each in times]
                cells = " | ".join(f"{cut[49]:.0f} ms | {cut[98]:.0f} ms" for cut in cuts)
                print(f"| {count} | {peak_mib():.0f} | {idle} | {cells} |", flush=True)
        finally:
            proxy.terminate()
            kubectl("delete", "namespace", NAMESPACE, "--wait=false")


if __name__ == "__main__":
    main()
