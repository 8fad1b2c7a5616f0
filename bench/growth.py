"""How time, compiling and memory grow with ten times the steps, the envs or the runs.

Memory is what the compiler plans for the program, which leaves out Python's and XLA's own. The runs
are a `vmap` on one device.
"""

import statistics
import time
import timeit

import jax

import jaxrl

BASE = {"steps": 409_600, "num_envs": 32, "runs": 1}
CHANGES = {
    "steps": {"steps": 4_096_000},
    "envs": {"steps": 4_096_000, "num_envs": 320},
    "runs": {"runs": 10},
}


def measure(steps: int, num_envs: int, runs: int) -> tuple[float, float, float]:
    learner = jaxrl.ppo(jaxrl.make("CartPole-v1"), steps=steps, num_envs=num_envs)
    keys = jax.random.split(jax.random.key(0), runs)
    train, keys = (jax.vmap(learner.train), keys) if runs > 1 else (learner.train, keys[0])
    jax.clear_caches()
    began = time.perf_counter()
    program = jax.jit(train).lower(keys).compile()
    compiling, plan = time.perf_counter() - began, program.memory_analysis()
    times = timeit.repeat(lambda: jax.block_until_ready(program(keys)), number=1, repeat=3)
    return statistics.median(times), compiling, plan.temp_size_in_bytes + plan.output_size_in_bytes


def main() -> None:
    measure(**BASE)  # a process's first compilation also pays for starting up
    base = measure(**BASE)
    print("| Ten times the | Time | Compiling | Memory |\n|---|---|---|---|")
    for name, change in CHANGES.items():
        grown = measure(**BASE | change)
        print(
            f"| {name} |",
            *(f"{x / y:.1f}× |" for x, y in zip(grown, base, strict=True)),
            flush=True,
        )


if __name__ == "__main__":
    main()
