"""Data sets of poor and good episodes, made without any stored data."""

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import agents


class Balancer(jaxrl.Agent):
    """A rule that balances CartPole, but acts at random with this chance."""

    noise: float

    def step(self, variables, carry, inputs, key):
        rule = inputs["obs"] @ jnp.array([0.1, 0.5, 10, 2]) > 0
        slips, coin = jax.random.bernoulli(key, jnp.array([self.noise, 0.5]))
        return carry, {"action": jnp.where(slips, coin, rule).astype(jnp.int32)}


def recorded(env, *players, episodes, seed=0):
    keys = jax.random.split(jax.random.key(seed), len(players))
    record = jax.jit(lambda player, key: jaxrl.record(env, player, key, episodes))
    parts = [record(player, key) for player, key in zip(players, keys, strict=True)]
    return jaxrl.data.join(*(jaxrl.data.from_trajectory(env, part) for part in parts))


def random_episodes(env, episodes):
    return recorded(env, agents.random_agent(env.action_space), episodes=episodes)
