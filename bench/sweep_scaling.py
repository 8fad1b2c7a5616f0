"""Time and peak memory of `jaxrl sweep` as it grows, each size in a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1024])
    parser.add_argument("--steps", type=int, default=50_000)
    args = parser.parse_args()

    print("| Runs | Seconds in all | Training | Peak memory, MiB | Mean return |")
    print("|---|---|---|---|---|")
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as out:
            request = f"sweep ppo CartPole-v1 steps={args.steps} --seeds {size} --quiet --out"
            began = time.perf_counter()
            command = [sys.executable, "-m", "jaxrl", *request.split(), out]
            process = subprocess.Popen(command, env=uncached, stdout=subprocess.DEVNULL)
            peak_kib = os.wait4(process.pid, 0)[2].ru_maxrss
            seconds = time.perf_counter() - began
            summary = json.loads(Path(out, "summary.json").read_text())
        score = sum(member["eval_return"] for member in summary["members"]) / size
        figures = size, seconds, summary["train_seconds"], peak_kib / 1024, score
        print("|", " | ".join(f"{figure:,.0f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
