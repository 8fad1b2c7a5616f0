"""One side of a comparison, in a process of its own: compiles once, then trains on request.

Each line on standard input is a seed; each reply is a line of JSON. Only JAX and the side's own
library are imported, so this runs in either virtual environment.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
from cases import CASES, EVAL_EPISODES

Side = tuple[float, Callable[[int], dict[str, float]]]  # seconds to compile, and train(seed)


def timed(train: Callable[..., Any], score: Callable[..., Any], seeds: int | None) -> Side:
    """`train(key)` as one program, vmapped if there are several seeds."""
    if seeds is not None:
        train, score = jax.vmap(train), jax.vmap(score)

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.key(seed), (2,) if seeds is None else (2, seeds))

    began = time.perf_counter()
    compiled, score = jax.jit(train).lower(keys(0)[0]).compile(), jax.jit(score)
    compile_seconds = time.perf_counter() - began

    def run(seed: int) -> dict[str, float]:
        train_key, eval_key = keys(seed)
        began = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(train_key))
        seconds = time.perf_counter() - began
        return {"seconds": seconds, "return": float(score(state, eval_key).mean())}

    return compile_seconds, run


def jaxrl_side(learner: str, env: str, seeds: int | None = None, **settings: Any) -> Side:
    import jaxrl
    from jaxrl import objectives as obj

    if seeds is not None:  # as the command line does
        jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    if learner == "ppo":  # Rejax clips the value loss too
        terms = obj.clipped_surrogate(0.2), obj.value_loss(0.5, clip=0.2), obj.entropy_bonus(0.01)
        settings["objective"] = obj.chain(obj.gae(0.95), obj.normalize_advantages(), *terms)
    if learner == "dqn":  # Rejax's defaults: double Q-learning, and an update for each step
        settings |= {"updates_per_step": 1, "tau": 0.005, "max_grad_norm": None}
        settings |= {"epsilon_steps": 0.1 * settings["steps"]}
    built = getattr(jaxrl, learner)(jaxrl.make(env), **settings)

    def score(policy: jaxrl.Policy, key: jax.Array) -> jax.Array:
        return jaxrl.evaluate(built.env, policy, key, EVAL_EPISODES, greedy=False).returns.mean()

    if seeds is None:
        return timed(built.train, lambda state, key: score(built.policy(state), key), None)

    def sweep(seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as out:
            own = {"seed": seed * seeds, "seeds": seeds, "preset": False, "progress": False}
            done = jaxrl.sweep(learner, env, out=out, **own, **settings)
            total = sum(score(done.policy(n), jax.random.key(n)) for n in range(seeds))
        return done.summary | {"seconds": done.summary["train_seconds"], "return": total / seeds}

    def run(seed: int) -> dict[str, float]:
        result = sweep(seed)
        return {name: float(result[name]) for name in ("seconds", "return")}

    return sweep(0)["compile_seconds"], run


def rejax_side(
    learner: str, env: str, steps: int, seeds: int | None = None, **settings: Any
) -> Side:
    import rejax
    from rejax.evaluate import evaluate

    their_names = {"rollout_length": "num_steps", "warmup_steps": "fill_buffer"}
    settings = {their_names.get(name, name): value for name, value in settings.items()}
    if learner == "ppo":
        settings |= {"max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}}
    else:
        settings |= {"polyak": 0.995}
    if learner == "dqn":
        settings |= {"agent_kwargs": {"activation": "relu"}}
    built = getattr(rejax, learner.upper()).create(
        env=env, total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **settings
    )
    built = built.replace(eval_callback=lambda *_: ())

    def score(state: Any, key: jax.Array) -> jax.Array:
        act, limit = built.make_act(state), built.env_params.max_steps_in_episode
        return evaluate(act, key, built.env, built.env_params, EVAL_EPISODES, limit)[1].mean()

    return timed(built.train, score, seeds)


def main() -> None:
    side, case = sys.argv[1:]
    compile_seconds, run = {"jaxrl": jaxrl_side, "rejax": rejax_side}[side](**CASES[case])
    ready = {"compile_seconds": compile_seconds, "jax": jax.__version__}
    print(json.dumps(ready | {"device": jax.devices()[0].device_kind}), flush=True)
    for line in sys.stdin:
        print(json.dumps(run(int(line))), flush=True)


if __name__ == "__main__":
    main()
