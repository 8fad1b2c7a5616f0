"""Tune A2C's learning rate during training, by the gradient of the next batch's policy loss.

This is the online cross-validation of Xu et al. (2018), "Meta-Gradient Reinforcement Learning".
Both runs start from a rate that is far too low, and only one may change it.
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxrl
from jaxrl import agents
from jaxrl.learners import Learner, LearnerState
from jaxrl.objectives import maths

ENV, FIRST_RATE, GAMMA = jaxrl.make("CartPole-v1"), 2e-5, 0.99


def a2c(log_rate: jax.Array) -> Learner:
    sizes = {"num_envs": 16, "rollout_length": 16, "hidden": (32, 32)}
    return jaxrl.a2c(ENV, learning_rate=jnp.exp(log_rate), reward_scale=0.1, gamma=GAMMA, **sizes)


def policy_loss(learner: Learner, state: LearnerState, steps: jaxrl.Trajectory) -> jax.Array:
    """`-A log π`, with a derivative through the policy's weights alone."""

    def writes(name: str, obs: jax.Array) -> dict:
        agent, variables = learner.networks[name].agent, state.networks[name].variables
        return agents.unroll(agent, variables, {"obs": obs}, steps.first, state.key)[1]

    values = [writes("critic", obs)["value"] for obs in (steps.obs, steps.next_obs)]
    endings = steps.terminated, steps.truncated
    advantage = maths.gae(0.1 * steps.reward, *values, *endings, discount=GAMMA, lam=0.95)
    advantage = jax.lax.stop_gradient(maths.standardize(advantage))
    return -(advantage * writes("actor", steps.obs)["dist"].log_prob(steps.action)).mean()


def update_and_test(log_rate: jax.Array, state: LearnerState, steps: jaxrl.Trajectory) -> tuple:
    learner = a2c(log_rate)
    state, _ = learner.update(state, steps)
    after, fresh = learner.collect(jax.lax.stop_gradient(state))  # the next update uses these too
    return policy_loss(learner, state, fresh), (after, fresh)


def train(key: jax.Array, meta_rate: jax.Array, iterations: int) -> tuple[jax.Array, jax.Array]:
    """The learning rate at each iteration, and the final greedy return."""
    meta, log_rate = optax.adam(meta_rate), jnp.log(jnp.float32(FIRST_RATE))

    def iteration(carry: tuple, _: None) -> tuple[tuple, jax.Array]:
        log_rate, meta_state, *training = carry
        slope, training = jax.grad(update_and_test, has_aux=True)(log_rate, *training)
        change, meta_state = meta.update(slope, meta_state)
        return (log_rate + change, meta_state, *training), jnp.exp(log_rate)

    learner = a2c(log_rate)
    start = log_rate, meta.init(log_rate), *learner.collect(learner.init(key))
    (*_, state, _), rates = jax.lax.scan(iteration, start, length=iterations)
    return rates, jaxrl.evaluate(ENV, learner.policy(state), key).returns.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/meta_gradient"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    iterations, run = 8 if args.quick else 800, jax.jit(train, static_argnums=2)

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    summary = {}
    for name, meta_rate, color in (("fixed", 0.0, "0.5"), ("tuned", 0.03, "C0")):
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        results = [run(jax.random.key(seed), meta_rate, iterations) for seed in seeds]
        rates, returns = map(np.array, zip(*results, strict=True))
        summary[name] = {"eval_return": float(np.median(returns)), "by_seed": returns.tolist()}
        summary[name]["last_rate"] = float(np.median(rates[:, -1]))
        lines = axes.plot(256 * np.arange(iterations), rates.T, color=color, linewidth=1)
        lines[0].set_label(f"{name}: median return {np.median(returns):.0f}")
        print(name, summary[name])
    axes.set(xlabel="steps", ylabel="learning rate", yscale="log", title="A2C on CartPole, by seed")
    axes.legend()
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    figure.savefig(args.out / "rates.png", dpi=150)


if __name__ == "__main__":
    main()
