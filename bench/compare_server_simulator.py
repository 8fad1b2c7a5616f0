"""Steps per second beside server-simulator 0.1.3, which gets a virtual environment of its own.

Both sides have one core, the offline metric model, and random actions of which a fifth are ticks.
Both build an observation on each step and reset finished episodes; jaxrl also builds the mask.
Every episode has new jobs, drawn within the timed part; jaxrl draws them a batch at a time.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peers

ENV = "ClusterScheduling-metric-offline-v1"
STEPS = 16_384  # of each of jaxrl's envs
# (machines, jobs): jaxrl's envs, its steps per batch of fresh episodes, and the other side's steps
CASES = {(2, 10): (256, 64, 16_384), (64, 256): (16, 1024, 2048)}
Side = Callable[[int], tuple[int, float]]  # from a seed to the steps taken and their seconds


def random_actions(seed: int, choices: int, shape: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return (rng.random(shape) >= 0.2) * rng.integers(1, 1 + choices, shape, np.int32)


def jaxrl_side(machines: int, jobs: int) -> Side:
    import jax

    import jaxrl

    env = jaxrl.make(ENV, n_machines=machines, n_jobs=jobs, max_steps=10**9)
    envs, between_draws, _ = CASES[machines, jobs]

    def draw(key: jax.Array) -> Any:
        return jax.vmap(env.reset)(jax.random.split(key, envs))

    def stretch(now: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        """Steps in which each env that finishes takes the next of a batch of fresh episodes."""
        key, fresh = inputs[0], draw(inputs[0])

        def restart(loop: Any) -> Any:
            now, used, done = loop
            index = done.argmax()
            now = jax.tree.map(lambda old, new: old.at[index].set(new[used]), now, fresh)
            return now, used + 1, done.at[index].set(False)

        def one_step(sofar: Any, actions: jax.Array) -> tuple[Any, jax.Array]:
            (states, _), used = sofar
            states, step = jax.vmap(env.step, (None, 0, 0))(key, states, actions)
            loop = (states, step.obs), used, step.terminated
            return jax.lax.while_loop(lambda x: x[2].any(), restart, loop)[:2], step.reward.sum()

        (now, used), rewards = jax.lax.scan(one_step, (now, 0), inputs[1])
        return now, (used, rewards)

    @jax.jit
    def play(key: jax.Array, actions: jax.Array) -> Any:
        keys = jax.random.split(key, 1 + len(actions))
        return jax.lax.scan(stretch, draw(keys[0]), (keys[1:], actions))

    def run(seed: int) -> tuple[int, float]:
        shape = -(-STEPS // between_draws), between_draws, envs
        actions = jax.device_put(random_actions(seed, machines * jobs, shape))
        began = time.perf_counter()
        _, (used, _) = jax.block_until_ready(play(jax.random.key(seed), actions))
        seconds = time.perf_counter() - began
        assert used.max() <= envs, "An episode was played twice."
        return actions.size, seconds

    return run


def original_side(machines: int, jobs: int) -> Side:
    import logging

    import gymnasium
    import src.envs  # noqa: F401 (registers the ids)

    logging.disable()
    env = gymnasium.make(ENV, n_machines=machines, n_jobs=jobs, disable_env_checker=True).unwrapped

    def run(seed: int) -> tuple[int, float]:
        flat = random_actions(seed, machines * jobs, (CASES[machines, jobs][2],)).tolist()
        actions = [(action == 0, divmod(max(action - 1, 0), jobs)) for action in flat]
        env.reset(seed=seed)
        began = time.perf_counter()
        for index, action in enumerate(actions):
            if env.step(action)[2]:
                env.reset(seed=index)
        return len(actions), time.perf_counter() - began

    return run


def serve(side: str, machines: str, jobs: str) -> None:
    run = {"jaxrl": jaxrl_side, "original": original_side}[side](int(machines), int(jobs))
    run(0)
    print("{}", flush=True)
    for line in sys.stdin:
        steps, seconds = run(int(line))
        print(json.dumps({"rate": steps / seconds}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--venv", type=Path, default=Path(".venv-server-simulator"))
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(*args.serve)

    original = peers.install(args.venv, ["server-simulator==0.1.3"])
    if sys.platform == "linux":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| Machines × jobs | Envs | jaxrl | server-simulator | Ratio |\n|---|---|---|---|---|")
    for (machines, jobs), (envs, *_) in CASES.items():
        commands = {
            side: [python, __file__, "--serve", side, str(machines), str(jobs)]
            for side, python in {"jaxrl": sys.executable, "original": original}.items()
        }
        ours, theirs = (
            statistics.median(run["rate"] for run in side["runs"])
            for side in peers.take_turns(commands, args.repeats).values()
        )
        rates = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:,.0f}×"
        print(f"| {machines} × {jobs} | {envs} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
