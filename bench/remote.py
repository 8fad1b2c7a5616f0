"""PPO's steps per second through `jaxrl serve-env`, beside the same simulator in process."""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import time

import jax

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="gymnasium/CartPole-v1")
    parser.add_argument("--envs", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20_480, help="in a turn")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    command = [sys.executable, "-m", "jaxrl", "serve-env", args.env, "--port=0"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        url = next(x[1] for line in server.stderr if (x := re.search(r"at (http://\S+)", line)))
        names, sizes = {"in process": args.env, "served": url}, {"num_envs": args.envs}
        learners = {side: jaxrl.ppo(jaxrl.make(names[side]), **sizes) for side in names}
        states = {side: learner.init(jax.random.key(0)) for side, learner in learners.items()}
        rates: dict[str, list[float]] = {side: [] for side in names}
        for _ in range(1 + args.repeats):
            for side, learner in learners.items():
                began, iterations = time.perf_counter(), args.steps // learner.steps_per_iteration
                for _ in range(iterations):
                    states[side] = jax.block_until_ready(learner.iterate(states[side])[0])
                steps = iterations * learner.steps_per_iteration
                rates[side].append(steps / (time.perf_counter() - began))
        for learner in learners.values():
            learner.close()
    medians = {side: statistics.median(x[1:]) for side, x in rates.items()}  # the first compiles
    for side, rate in medians.items():
        print(f"{side}: {rate:,.0f} steps/s, {rate / medians['in process']:.2f}×")


if __name__ == "__main__":
    main()
