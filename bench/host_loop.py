"""What logs, evaluations and checkpoints cost: `jaxrl.run` beside a bare `train`, interleaved.

Both are timed from the wall clock, less compiling, on a run of about a minute.
"""

import argparse
import statistics
import tempfile
import time

import jax

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    env = jaxrl.make("CartPole-v1")

    def hosted(steps: int, seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            run = jaxrl.run("ppo", env, steps=steps, seed=seed, preset=False, out=out)
            seconds = time.perf_counter() - began - run.summary["compile_seconds"]
        return {"seconds": seconds, "training": run.summary["train_seconds"]}

    steps = round(500_000 * args.seconds / hosted(500_000, 0)["training"])
    train = jax.jit(jaxrl.ppo(env, steps=steps).train).lower(jax.random.key(0)).compile()
    ratios, outside = [], []
    for seed in range(args.repeats):
        began = time.perf_counter()
        jax.block_until_ready(train(jax.random.key(seed)))
        bare, run = time.perf_counter() - began, hosted(steps, seed)
        ratios.append(run["seconds"] / bare)
        outside.append(1 - run["training"] / run["seconds"])
        print(f"{steps:,} steps: bare {bare:.1f} s, hosted {run['seconds']:.1f} s", flush=True)
    print(f"Median ratio {statistics.median(ratios):.3f}.")
    print(f"Share of the hosted time spent outside training: {statistics.median(outside):.1%}.")


if __name__ == "__main__":
    main()
