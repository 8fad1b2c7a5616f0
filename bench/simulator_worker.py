"""One side of the comparison with Stable-Baselines3. Each line on standard input is a seed."""

import json
import math
import os
import sys
import time
from collections.abc import Callable

ENV, EVAL_EPISODES = "CartPole-v1", 16
ROLLOUT, MINIBATCH = 2048, 64  # Stable-Baselines3's defaults, as are all the settings below

Train = Callable[[int, int], tuple[float, float]]  # from a seed and iterations: seconds and return


def jaxrl_side(envs: int) -> Train:
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    import jaxrl

    learner = jaxrl.ppo(
        jaxrl.make(f"gymnasium/{ENV}"),
        num_envs=envs,
        rollout_length=ROLLOUT,
        num_epochs=10,
        num_minibatches=envs * ROLLOUT // MINIBATCH,
        learning_rate=3e-4,
        entropy_weight=0.0,
        hidden=(64, 64),
        activation="tanh",
        gamma=0.99,
        gae_lambda=0.95,
        clip=0.2,
        value_weight=1.0,  # theirs is 0.5 of a loss that is not halved
        max_grad_norm=0.5,
    )
    init = jax.jit(learner.init)

    def train(seed: int, iterations: int) -> tuple[float, float]:
        train_key, eval_key = jax.random.split(jax.random.key(seed))
        state = jax.block_until_ready(init(train_key))
        began = time.perf_counter()
        for _ in range(iterations):
            state, _ = learner.step(state)
        jax.block_until_ready(state)
        seconds = time.perf_counter() - began
        result = jaxrl.evaluate(learner.env, learner.policy(state), eval_key, EVAL_EPISODES)
        return seconds, float(result.returns.mean())

    return train


def sb3_side(envs: int) -> Train:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)  # more threads only add overhead to networks this small

    def train(seed: int, iterations: int) -> tuple[float, float]:
        model = PPO("MlpPolicy", make_vec_env(ENV, envs, seed), seed=seed, device="cpu")
        began = time.perf_counter()
        model.learn(iterations * envs * ROLLOUT)
        seconds = time.perf_counter() - began
        return seconds, float(evaluate_policy(model, make_vec_env(ENV, 8), EVAL_EPISODES)[0])

    return train


def main() -> None:
    side, envs, steps = sys.argv[1], *map(int, sys.argv[2:])
    train = {"jaxrl": jaxrl_side, "sb3": sb3_side}[side](envs)
    iterations = math.ceil(steps / (envs * ROLLOUT))
    # The second iteration continues episodes, which the first does not, so both are warmed up.
    print(json.dumps({"warmup_seconds": train(0, 2)[0]}), flush=True)
    for line in sys.stdin:
        seconds, score = train(int(line), iterations)
        speed = iterations * envs * ROLLOUT / seconds
        print(json.dumps({"steps_per_second": speed, "return": score}), flush=True)


if __name__ == "__main__":
    main()
