"""Munchausen DQN (Vieillard et al. 2020), written from scratch and then swept.

From this folder, `jaxrl train own_learner:munchausen CartPole-v1 bonus=0.5` trains it too.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl import agents, learners, objectives as obj


def munchausen(
    env: jaxrl.Env,
    *,
    steps: int = 100_000,
    bonus: float = 0.9,
    temperature: float = 0.03,
    learning_rate: float = 1e-3,
) -> learners.Learner:
    """Soft Q-learning, with the log-probability of the action added to its reward."""

    @obj.term("actor")
    def munchausen_loss(batch: obj.Batch, nets: obj.Networks, key: jax.Array) -> jax.Array:
        def taken(values: jax.Array) -> jax.Array:
            return jnp.take_along_axis(values, batch["action"][..., None], -1)[..., 0]

        target = nets["actor"].target
        log_policy = temperature * jax.nn.log_softmax(target(batch)["q"] / temperature)
        reward = batch["reward"] + bonus * jnp.clip(taken(log_policy), -1, 0)
        next_value = temperature * jax.nn.logsumexp(target.next(batch)["q"] / temperature, -1)
        returns = obj.maths.td_target(reward, next_value, batch["terminated"], batch.discount)
        return optax.l2_loss(taken(nets["actor"](batch)["q"]), returns)

    layers = agents.encode(env.observation_space), agents.mlp((64, 64), "relu")
    network = agents.chain(*layers, agents.q_head(env.action_space), agents.greedy_head())
    optimizer = optax.adam(optax.linear_schedule(learning_rate, 0.0, steps // 8))
    return learners.OffPolicy(
        env=env,
        networks={"actor": learners.Network(network, optimizer, tau=0.05)},
        objective=obj.chain(munchausen_loss),
        epsilon=lambda taken: jnp.maximum(1 - 5 * taken / steps, 0.05),
        steps=steps,
        gamma=0.99,
        **{"num_envs": 8, "rollout_length": 1, "updates": 1, "batch_size": 128},
        **{"buffer_size": steps, "warmup_steps": 1_000},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/own_learner"))
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    over = {"bonus": [0.0, 0.9], "learning_rate": [1e-3, 3e-3]}  # one compiled program
    budget = {"steps": 2_000, "seeds": 1} if args.quick else {"seeds": 4}
    sweep = jaxrl.sweep(munchausen, "CartPole-v1", over, out=args.out, **budget)
    for trial in sweep.summary["ranking"]:
        low, high = trial["interval"]
        print(f"{trial['iqm']:5.0f}  ({low:.0f} to {high:.0f})  {trial['settings']}")
    jaxrl.runs.plot(sweep.folder, out=args.out / "curves.png")
    print(f"The summary and the plot are in {args.out}.")


if __name__ == "__main__":
    main()
