"""Tune a priority on a trace's early jobs with several seeds, and test each on the later ones."""

import argparse
import json
import sys
from pathlib import Path

import jaxrl
from jaxrl.cli.schedule_tables import print_schedule
from jaxrl.envs import cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="a log; by default a synthetic trace")
    parser.add_argument("--processors", type=int)
    parser.add_argument("--cluster", type=Path, help="a slurm.conf, or a CSV file of nodes")
    parser.add_argument("--train-jobs", type=int, help="by default the first three fifths")
    parser.add_argument("--count", type=int, help="the jobs in a test window")
    parser.add_argument("--stride", type=int)
    parser.add_argument("--slots", type=int, help="the longest queue in training")
    parser.add_argument("--worst-wait-weight", type=float, help="slowdown per hour")
    parser.add_argument("--iterations", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/trace_holdout"))
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    if args.quick:
        vars(args).update(count=64, stride=1000, iterations=1, seeds=1)

    def given(*names: str) -> dict:
        return {name: vars(args)[name] for name in names if vars(args)[name] is not None}

    trace = args.trace or cluster.synthetic_trace(processors=args.processors or 128)
    nodes = given("processors", "cluster")
    search = given("count", "stride", "slots", "worst_wait_weight", "iterations")
    files, weights = {}, {}
    for seed in range(args.seeds):
        out = args.out / f"seed{seed}"
        tuned = jaxrl.runs.tune(
            trace, "features", test_from=args.train_jobs, seed=seed, out=out, **nodes, **search
        )
        label = f"es, seed {seed}"
        files[label], weights[label] = out / "priority.json", tuned["tuning"]["weights"]

    heuristics = {name: name for name in ["sjf", *tuned["policies"]] if name != "tuned"}
    windows = {"start": tuple(tuned["starts"]), "count": tuned["jobs"] // len(tuned["starts"])}
    print_schedule(jaxrl.runs.schedule(trace, heuristics | files, out=args.out, **windows, **nodes))
    (args.out / "summary.json").write_text(json.dumps(weights, indent=2))
    print(f"The weights (summary.json), the schedules and the plots are in {args.out}.")


if __name__ == "__main__":
    try:
        main()
    except jaxrl.UsageError as error:
        sys.exit(f"Error: {error}")
