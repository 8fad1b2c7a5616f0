"""Cheaper resets, for an env whose `reset` costs much more than its `step`."""

from typing import Any

import jax
from jax import Array

from jaxrl.core import Env, PyTree, Wrapper, trees
from jaxrl.core.env import reset_env
from jaxrl.core.settings import Count, checked


class Pooled(Wrapper):
    starts: tuple[Array, ...]  # the leaves of `(state, obs)`, each `[size, ...]`
    structure: Any

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        index = jax.random.randint(key, (), 0, len(self.starts[0]))
        return jax.tree.unflatten(self.structure, [leaf[index] for leaf in self.starts])


@checked()
def pool_resets(env: Env, key: Array, size: Count = 1024) -> Env:
    """Draw an env's initial states once and reuse them, where `reset` is costly.

    A policy can overfit those states, so evaluate it on the env itself.

    Args:
        env: the environment.
        key: a PRNG key.
        size: the number of initial states. Each episode takes one at random.

    Returns:
        The wrapped env.
    """
    starts = jax.jit(jax.vmap(reset_env, (None, 0)))(env, jax.random.split(key, size))
    return Pooled(env, tuple(jax.tree.leaves(starts)), trees.structure(starts))
