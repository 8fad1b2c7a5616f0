"""Fit a priority function to a trace's early jobs with `es`, and test it on the later ones."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl.envs import cluster
from jaxrl.runs.cluster.searching import jittered, search

# The search starts from smallest area, with some patience.
WEIGHTS = {"size": 1.0, "wide": 0.0, "area": 0.0, "blocked": 0.0, "age": 0.0, "patience": 0.5}


def priority(jobs: cluster.Queue, processors: int, **weight: jax.Array) -> jax.Array:
    """Few weights, since a network fits the handful of jobs that carry most of the slowdown."""
    length = jnp.log(jnp.maximum(jobs.estimate, 1) / 3600)
    size = jnp.log(10 * jnp.maximum(jobs.size, 1) / processors)
    features = {
        "size": size,
        "wide": size**2 / 2,
        "area": length * size / 2,
        "blocked": 2 * (jobs.size > jobs.free),
        "age": -jnp.log1p(jobs.wait / 600),
        "patience": -((jobs.wait / 86_400) ** 2),
    }
    return length + sum(weight[name] * feature for name, feature in features.items())


def train(trace: cluster.Trace, args: argparse.Namespace) -> dict[str, jaxrl.Policy]:
    env = jaxrl.make(
        "cluster/trace",
        trace=jittered(trace, args.train_jobs, seed=0),
        count=args.count // 2,
        slots=args.slots,
        running_slots=args.slots,
        worst_wait_weight=args.worst_wait_weight,
    )
    agent = cluster.by_priority(lambda jobs, **w: priority(jobs, trace.processors, **w), **WEIGHTS)
    fit, policies = search(env, agent, args.iterations, num_envs=256), {}
    for seed in range(args.seeds):
        policies[f"es, seed {seed}"], metrics = fit(seed)
        slowdown, full = float(metrics["slowdown"][-1]), float(metrics["overflows"][-1])
        print(
            f"Seed {seed}: slowdown {slowdown:.1f}; --slots was reached {full:.1f} times a window"
        )
    return policies


def print_table(result: dict[str, Any]) -> None:
    title = f"{len(result['starts'])} windows of later jobs, standard protocol with EASY"
    columns = "Slowdown", "95% interval", f"Minus {result['policy']}", "Worst wait, h"
    table = Table("Scheduler", *columns, title=title)
    for name, x in result["policies"].items():
        intervals = (
            "{:.1f} to {:.1f}".format(*x[f"bsld_{k}interval"]) for k in ("", "difference_")
        )
        table.add_row(name, f"{x['avg_bsld']:.2f}", *intervals, f"{x['max_wait'] / 3600:.1f}")
    Console().print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="SWF or CSV; by default a synthetic trace")
    parser.add_argument("--processors", type=int)
    parser.add_argument("--train-jobs", type=int, help="by default the first three fifths")
    parser.add_argument("--count", type=int, default=1024, help="the jobs in a test window")
    parser.add_argument("--stride", type=int, default=31)
    parser.add_argument("--slots", type=int, default=64, help="queued and running jobs in training")
    parser.add_argument("--worst-wait-weight", type=float, default=0.2, help="slowdown per hour")
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/trace_holdout"))
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    if args.quick:
        vars(args).update(count=64, stride=1000, iterations=1, seeds=1)

    if args.trace:
        trace = cluster.read_trace(args.trace, args.processors)
    else:
        trace = cluster.synthetic_trace(processors=args.processors or 128)
    args.train_jobs = args.train_jobs or len(trace) * 3 // 5
    if not 0 < args.train_jobs <= len(trace) - args.count:
        parser.error(f"The {len(trace)} jobs leave no test window: lower --train-jobs or --count.")

    learned = train(trace, args)
    heuristics = cluster.heuristics(jaxrl.make("cluster/trace", trace=trace, count=args.count))
    policies = {"sjf": heuristics.pop("sjf")} | heuristics | learned
    windows = {"start": args.train_jobs, "count": args.count, "stride": args.stride}
    result = jaxrl.runs.schedule(trace, policies, out=args.out, **windows)
    weights = {
        name: jax.tree.map(float, policy.variables.params) for name, policy in learned.items()
    }
    (args.out / "summary.json").write_text(json.dumps(weights, indent=2))
    print_table(result)
    print(f"The weights (summary.json), the schedules and the plots are in {args.out}.")


if __name__ == "__main__":
    try:
        main()
    except jaxrl.UsageError as error:
        sys.exit(f"Error: {error}")
