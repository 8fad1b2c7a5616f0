"""Cheaper resets, for an env whose `reset` costs much more than its `step`."""

from typing import Any

import jax
from jax import Array

from jaxrl.core import trees
from jaxrl.core.env import Env, Step, reset_env
from jaxrl.core.settings import Count, checked
from jaxrl.core.spaces import Space
from jaxrl.core.struct import PyTree


class Pooled(Env):
    env: Env
    starts: tuple[Array, ...]  # the leaves of `(state, obs)`, each `[size, ...]`
    structure: Any

    @property
    def observation_space(self) -> Space:
        return self.env.observation_space

    @property
    def action_space(self) -> Space:
        return self.env.action_space

    @property
    def max_steps(self) -> int | None:
        return self.env.max_steps

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        index = jax.random.randint(key, (), 0, len(self.starts[0]))
        return jax.tree.unflatten(self.structure, [leaf[index] for leaf in self.starts])

    def step(self, key: Array, state: PyTree, action: PyTree) -> tuple[PyTree, Step]:
        return self.env.step(key, state, action)


@checked()
def pool_resets(env: Env, key: Array, size: Count = 1024) -> Env:
    """The env with `size` starts drawn once, of which each episode takes one at random.

    A policy can overfit those starts, so evaluate it on the env itself.
    """
    starts = jax.jit(jax.vmap(reset_env, (None, 0)))(env, jax.random.split(key, size))
    return Pooled(env, tuple(jax.tree.leaves(starts)), trees.structure(starts))
