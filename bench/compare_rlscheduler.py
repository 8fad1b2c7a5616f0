"""Learned schedulers beside RLScheduler's published figures (Zhang et al., SC20) on Lublin-1.

Its ten test windows span the file, so training draws random windows of that same file. The trace
is data/lublin_256.swf in github.com/DIR-LAB/deep-batch-scheduler.
"""

import argparse
import statistics
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.envs import cluster

WINDOWS = (1981, 2756, 4299, 8850, 3316, 2714, 5228, 7762, 4022, 7085)
PUBLISHED = {"none": 254.67, "easy": 58.64}
# By backfilling: the queue's slots in training, and iterations.
BUDGETS = {"none": (256, 150), "easy": (128, 250)}
SEARCH = {"num_envs": 64, "population": 32, "sigma": 0.2, "learning_rate": 0.08, "anneal_to": 0.1}
FEATURES, HIDDEN = 9, 6


def priority(
    jobs: cluster.Queue, linear: jax.Array, inner: jax.Array, outer: jax.Array
) -> jax.Array:
    """A linear rule for the jobs that fit, one for those that do not, and a small network."""
    blocked = jobs.size > jobs.free
    length = jnp.log(jnp.maximum(jobs.estimate, 1) / 600) / 2
    size = jnp.log(jnp.maximum(jobs.size, 1) / 16)
    delay, wait = jnp.log1p(jobs.delay / 600) / 2, jnp.log1p(jobs.wait / 600) / 2
    # How much longer the widest job would wait if this one went first.
    overrun = jnp.maximum(jobs.delay + jobs.estimate - jobs.delay.max(), 0) * blocked.any()
    features = [length, size, 3 * blocked - 1.0, jobs.size / 128, wait, delay]
    features += [jnp.log1p(overrun / 3600), length * size, length * delay]

    def weighted(weights: jax.Array) -> jax.Array:
        return sum(weight * feature for weight, feature in zip(weights, features, strict=True))

    network = sum(
        2 * out * jax.nn.relu(weighted(row)) for row, out in zip(inner, outer, strict=True)
    )
    return jnp.where(blocked, weighted(linear[0]), weighted(linear[1])) + network


def first_weights(seed: int) -> dict[str, np.ndarray]:
    """Smallest area, roughly."""
    linear = np.zeros((2, FEATURES)) + (np.arange(FEATURES) < 2)
    inner = np.random.default_rng(seed).normal(0, 0.3, (HIDDEN, FEATURES))
    return {"linear": linear, "inner": inner, "outer": np.zeros(HIDDEN)}


def train(trace: cluster.Trace, backfill: str, seed: int) -> jaxrl.Policy:
    slots, iterations = BUDGETS[backfill]
    rules = {"protocol": "committed", "backfill": backfill}
    env = jaxrl.make("cluster/trace", trace=trace, slots=slots, running_slots=64, **rules)
    agent = cluster.by_priority(priority, **first_weights(seed))
    steps = iterations * SEARCH["num_envs"] * env.max_steps
    learner = jaxrl.es(env, agent=agent, steps=steps, **SEARCH)
    return learner.policy(jax.jit(learner.train)(jax.random.key(seed))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--backfill", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    trace = cluster.read_trace(args.trace)

    def report(name: str, policy: str | jaxrl.Policy, backfill: str) -> float:
        rules = {"count": 1024, "protocol": "committed", "backfill": backfill}
        result = jaxrl.runs.schedule(trace, {name: policy}, start=WINDOWS, **rules)
        figures = f"{result['avg_bsld']:.2f} | {result['max_wait'] / 3600:.0f}"
        print(f"| {backfill} | {name} | {figures} |", flush=True)
        return result["avg_bsld"]

    print("| Backfill | Scheduler | Bounded slowdown | Worst wait, h |\n|---|---|---|---|")
    for backfill in args.backfill:
        for name in ("fcfs", "sjf", "f1"):
            report(name, name, backfill)
        learned = [
            report(f"es, seed {seed}", train(trace, backfill, seed), backfill)
            for seed in range(args.seeds)
        ]
        print(f"| {backfill} | es, median | {statistics.median(learned):.2f} | |")
        print(f"| {backfill} | RLScheduler, as published | {PUBLISHED[backfill]} | |", flush=True)


if __name__ == "__main__":
    main()
