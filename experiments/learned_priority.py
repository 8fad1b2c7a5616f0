"""Learn a job scheduler, and compare it on unseen jobs with seven heuristics, each tuned.

Backfilling is greedy: whatever fits starts at once, so no scheduler can gain by holding jobs back.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl.envs import cluster
from jaxrl.envs.cluster.traces import priorities, tunable
from jaxrl.runs.cluster.searching import search

# Jobs of up to 4 processors, which keep a cluster of 16 at a load of 0.95.
WORKLOAD = {"processors": 4, "load": 0.95 * 16 / 4, "users": 16}
RULES = {"processors": 16, "backfill": "greedy", "count": 512}
# The constant of each rule that has one, and the values to try. The usual one is among them.
CONSTANTS = {
    "smallest_area": ("power", [-1, -0.5, -0.25, 0.25, 0.5, 1, 2]),
    "wfp3": ("power", [0.5, 1, 2, 3, 6]),
    "f1": ("patience", [0, 30, 200, 870, 5000]),
}


def fit(trace: cluster.Trace, kind: str, iterations: int, seed: int) -> jaxrl.Policy:
    """`es` fits a priority's few weights. Short windows and tables make a step cheap."""
    sizes = {"count": 256, "slots": 64, "usage_half_life": 7 * 86_400}
    env = cluster.trace_replay(trace, **RULES | sizes)
    agent = tunable.family_of(env, kind).agent()
    return search(env, agent, iterations, learning_rate=0.15)(seed)[0]


def tuned_rules(trace: cluster.Trace) -> dict[str, jaxrl.Agent]:
    env = cluster.trace_replay(trace, **RULES)
    firsts = range(0, len(trace) - env.window + 1, env.window)

    def slowdown(agent: jaxrl.Agent) -> float:
        return np.mean([one.slowdown for one in cluster.replay(env, agent, firsts)])

    rules = cluster.heuristics(env)
    for name, (constant, values) in CONSTANTS.items():
        tried = [cluster.by_priority(priorities.PRIORITIES[name], **{constant: x}) for x in values]
        rules[name] = min(tried, key=slowdown)
    return rules


def print_table(result: dict) -> None:
    title = f"{len(result['starts'])} unseen sets of {RULES['count']} jobs"
    table = Table("Scheduler", title=title)
    for heading in ("Slowdown", "Learned is lower by", "Wait, h", "Worst, h"):
        table.add_column(heading, justify="right")
    for name, own in sorted(result["policies"].items(), key=lambda item: item[1]["avg_bsld"]):
        low, high = own["bsld_difference_interval"]
        gain = f"{own['bsld_difference'] / own['avg_bsld']:.0%}, or {low:.1f} to {high:.1f}"
        waits = f"{own['avg_wait'] / 3600:.1f}", f"{own['max_wait'] / 3600:.0f}"
        is_learned = name == "learned"
        cells = name, f"{own['avg_bsld']:.1f}", "" if is_learned else gain, *waits
        table.add_row(*cells, style="bold" if is_learned else None)
    Console().print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/learned_priority"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    jobs, iterations = (1024, 1) if args.quick else (16_384, 100)

    earlier, unseen = (
        cluster.synthetic_trace(n * jobs, seed=2 * args.seed + n, **WORKLOAD) for n in (1, 2)
    )
    policies, seconds = {}, {}
    for name, kind in {"learned": "features", "multifactor": "multifactor"}.items():
        print(f"Training {name} on {jobs:,} jobs.", flush=True)
        began = time.perf_counter()
        policies[name] = fit(earlier, kind, iterations, args.seed)
        seconds[name] = time.perf_counter() - began
    print("Tuning the other heuristics, and replaying unseen jobs.", flush=True)
    policies |= tuned_rules(earlier)
    result = jaxrl.runs.schedule(unseen, policies, stride=RULES["count"], out=args.out, **RULES)
    slowdowns = {name: own["avg_bsld"] for name, own in result["policies"].items()}
    summary = {"train_seconds": seconds, "slowdown": slowdowns}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    print_table(result)
    print(f"Learning took {seconds['learned']:.0f} s. The plots are in {args.out}.")


if __name__ == "__main__":
    main()
