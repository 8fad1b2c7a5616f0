"""One side of a comparison, in a process of its own: compiles once, then trains on request.

Each line on standard input is a seed; each reply is a line of JSON. Only JAX and the side's own
library are imported, so this runs in either virtual environment.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
from cases import CASES, EVAL_EPISODES

Side = tuple[Callable[..., Any], Callable[..., Any]]  # train(key), and score(state, key)


def jaxrl_side(learner: str, env: str, **settings: Any) -> Side:
    import jaxrl
    from jaxrl import objectives as obj

    if learner == "ppo":  # Rejax clips the value loss too
        terms = obj.clipped_surrogate(0.2), obj.value_loss(0.5, clip=0.2), obj.entropy_bonus(0.01)
        settings["objective"] = obj.chain(obj.gae(0.95), obj.normalize_advantages(), *terms)
    built = getattr(jaxrl, learner)(jaxrl.make(env), **settings)

    def score(state: Any, key: jax.Array) -> jax.Array:
        policy = built.policy(state)
        return jaxrl.evaluate(built.env, policy, key, EVAL_EPISODES, greedy=False).returns.mean()

    return built.train, score


def rejax_side(learner: str, env: str, steps: int, **settings: Any) -> Side:
    import rejax
    from rejax.evaluate import evaluate

    their_names = {"rollout_length": "num_steps", "warmup_steps": "fill_buffer"}
    settings = {their_names.get(name, name): value for name, value in settings.items()}
    if learner == "ppo":
        settings |= {"max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}}
    else:
        settings |= {"polyak": 0.995}
    built = getattr(rejax, learner.upper()).create(
        env=env, total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **settings
    )
    built = built.replace(eval_callback=lambda *_: ())

    def score(state: Any, key: jax.Array) -> jax.Array:
        act, limit = built.make_act(state), built.env_params.max_steps_in_episode
        return evaluate(act, key, built.env, built.env_params, EVAL_EPISODES, limit)[1].mean()

    return built.train, score


def main() -> None:
    side, case = sys.argv[1:]
    train, score = {"jaxrl": jaxrl_side, "rejax": rejax_side}[side](**CASES[case])
    began = time.perf_counter()
    compiled = jax.jit(train).lower(jax.random.key(0)).compile()
    reply = {"compile_seconds": time.perf_counter() - began, "jax": jax.__version__}
    print(json.dumps(reply | {"device": jax.devices()[0].device_kind}), flush=True)
    score = jax.jit(score)
    for line in sys.stdin:
        train_key, eval_key = jax.random.split(jax.random.key(int(line)))
        began = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(train_key))
        seconds = time.perf_counter() - began
        print(json.dumps({"seconds": seconds, "return": float(score(state, eval_key))}), flush=True)


if __name__ == "__main__":
    main()
