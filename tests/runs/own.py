"""Learners and factories as users write them."""

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx

import jaxrl
from jaxrl import agents, objectives as obj
from tests.runs.small import SMALL

SIZES = {
    name: SMALL[name] for name in ("num_envs", "rollout_length", "num_epochs", "num_minibatches")
}


def favouring(env, weight=0.0):
    @obj.term("actor", weight=weight)
    def second_arm(batch, nets, key):
        return -nets["actor"](batch)["dist"].probs[..., env.action_space.n - 2]

    return obj.chain(obj.returns(), obj.policy_gradient(), second_arm)


def algo(env, *, steps, weight=0.0, Width=(), squash=jnp.tanh, optimizer="quick"):
    assert (type(steps), type(Width), optimizer) == (int, tuple, "quick")
    objective, agent = favouring(env, weight), agents.mlp(Width, squash)
    return jaxrl.ppo(
        env, steps=steps, objective=objective, agent=agent, learning_rate=0.05, **SIZES
    )


def forwarding(env, *, weight: float = 0.0, **settings):
    return jaxrl.ppo(env, objective=favouring(env, weight), **settings)


def branching(env, weight=0.0):
    return favouring(env, weight if weight > 0 else 0.0)


def nothing(env, *, steps=64):
    jaxrl.ppo(env, steps=steps)


def seeded(env, *, seed=0):
    return jaxrl.ppo(env)


def not_an_agent():
    return obj.gae()


class Linen(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x)


class Nnx(nnx.Linear):
    def __init__(self, width, rngs):
        super().__init__(4, width, rngs=rngs)
