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
    """The env with `size` starts drawn once, of which each episode takes one at random.

    A policy can overfit those starts, so evaluate it on the env itself.
    """
    starts = jax.jit(jax.vmap(reset_env, (None, 0)))(env, jax.random.split(key, size))
    return Pooled(env, tuple(jax.tree.leaves(starts)), trees.structure(starts))
