"""Time and peak memory of `jaxrl schedule` under EASY, each in a new process with no cache.

The trace is synthetic, or with --trace a real one that is repeated end to end. With --nodes, its
jobs ask for GPUs and memory on a cluster of so many nodes.
"""

import argparse
import multiprocessing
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


def write_gpu_cluster(folder: Path, nodes: int, jobs: int) -> list[str]:
    """Jobs of 1 to 64 GPUs that use 80% of them. Gives the arguments that replay those."""
    trace, rng = synthetic_trace(jobs, 64, load=0.8 * nodes / 8), np.random.default_rng(0)
    gpus, user = trace.size, rng.integers(200, size=jobs)
    cpus, memory = gpus * rng.choice([2, 4, 8], jobs), gpus * rng.choice([16, 32, 64], jobs) * 1000
    table = np.c_[trace.submit, trace.run, trace.estimate, cpus, gpus, memory, -(-gpus // 8), user]
    header = "submit,run,estimate,cpus,gpus,memory,nodes,user"
    np.savetxt(log := folder / "jobs.csv", table, "%d", ",", header=header, comments="")
    conf = folder / "slurm.conf"
    conf.write_text(f"NodeName=n[1-{nodes}] CPUs=64 RealMemory=512000 Gres=gpu:8")
    return [str(log), "--cluster", str(conf)]


def write_log(folder: Path, jobs: int, args: argparse.Namespace) -> list[str]:
    """Gives the arguments that replay it."""
    if args.nodes:
        return write_gpu_cluster(folder, args.nodes, jobs)
    trace = read_trace(args.trace) if args.trace else synthetic_trace(max(args.sizes), load=0.7)
    write_swf(path := folder / "jobs.swf", trace, jobs)
    return [str(path)]


def replay(arguments: list[str], policy: str) -> tuple[float, float]:
    """Seconds from launch to exit, and MiB."""
    command = [sys.executable, "-m", "jaxrl", "schedule", *arguments, "--policy", policy]
    uncached, began = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}, time.perf_counter()
    process = subprocess.Popen(command, env=uncached, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The replay failed; its error is above.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--policy", default="fcfs")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    print("| Jobs | Seconds | Peak memory, MiB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for jobs in args.sizes:
            # A child's peak memory starts from its parent's, so this process never holds a trace.
            with multiprocessing.get_context("spawn").Pool(1) as writer:
                arguments = writer.apply(write_log, (Path(folder), jobs, args))
            runs = [replay(arguments, args.policy) for _ in range(args.repeats)]
            seconds, memory = map(statistics.median, zip(*runs, strict=True))
            print(f"| {jobs:,} | {seconds:.1f} | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
