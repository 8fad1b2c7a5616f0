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
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    command = [sys.executable, "-m", "jaxrl", "serve-env", args.env, "--port=0"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        url = next(x[1] for line in server.stderr if (x := re.search(r"at (http://\S+)", line)))
        names, sizes = {"in process": args.env, "served": url}, {"num_envs": args.envs}
        learners = {x: jaxrl.ppo(jaxrl.make(names[x]), steps=args.steps, **sizes) for x in names}
        rates: dict[str, list[float]] = {side: [] for side in names}
        for seed in range(1 + args.repeats):
            for side, learner in learners.items():
                began = time.perf_counter()
                steps = float(learner.train(jax.random.key(seed))[1]["steps"][-1])
                rates[side].append(steps / (time.perf_counter() - began))
    medians = {
        side: statistics.median(own[1:]) for side, own in rates.items()
    }  # the first compiles
    for side, rate in medians.items():
        print(f"{side}: {rate:,.0f} steps/s, {rate / medians['in process']:.2f}×")


if __name__ == "__main__":
    main()
