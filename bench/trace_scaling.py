"""Time and peak memory of `jaxrl schedule` under EASY, each in a new process with no cache.

The trace is synthetic, or with --trace a real one that is repeated end to end.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from jaxrl.envs.cluster import Trace, read_trace, synthetic_trace


def write_swf(path: Path, trace: Trace, jobs: int) -> None:
    lap, position = np.divmod(np.arange(jobs), len(trace))
    submit = trace.submit - trace.submit[0]
    table = np.full((jobs, 18), -1)
    table[:, 0], table[:, 1] = np.arange(1, jobs + 1), submit[position] + lap * submit[-1]
    table[:, [3, 4, 8]] = np.stack([trace.run, trace.size, trace.estimate], 1)[position]
    np.savetxt(path, table, "%d", header=f"MaxProcs: {trace.processors}", comments="; ")


def replay(path: Path, policy: str) -> tuple[float, float]:
    """Seconds from launch to exit, and MiB."""
    command = [sys.executable, "-m", "jaxrl", "schedule", path, "--policy", policy]
    uncached, began = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}, time.perf_counter()
    process = subprocess.Popen(command, env=uncached, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The replay failed; its error is above.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--policy", default="fcfs")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    trace = read_trace(args.trace) if args.trace else synthetic_trace(max(args.sizes), load=0.7)
    print("| Jobs | Seconds | Peak memory, MiB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for jobs in args.sizes:
            write_swf(path := Path(folder, "jobs.swf"), trace, jobs)
            runs = [replay(path, args.policy) for _ in range(args.repeats)]
            seconds, memory = map(statistics.median, zip(*runs, strict=True))
            print(f"| {jobs:,} | {seconds:.1f} | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
