"""How an agent learns what its actions were and earned: it keeps a `Feedback` in its carry.

Whoever steps the policy fills that in. A carry without one is left as it is, so others pay nothing.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import trees
from jaxrl.core.struct import PyTree


class Feedback(NamedTuple):
    """The episode so far."""

    previous_action: PyTree
    earned: Array  # [] undiscounted
    time: Array  # [] steps taken


def is_wanted(carry: PyTree) -> bool:
    return trees.find(carry, Feedback) is not None


def with_action(carry: PyTree, action: PyTree) -> PyTree:
    def noted(sofar: Feedback) -> Feedback:
        return Feedback(
            trees.cast_like(action, sofar.previous_action), sofar.earned, sofar.time + 1
        )

    return trees.change(carry, Feedback, noted)


def with_reward(carry: PyTree, reward: ArrayLike) -> PyTree:
    def noted(sofar: Feedback) -> Feedback:
        return sofar._replace(earned=sofar.earned + jnp.asarray(reward, jnp.float32))

    return trees.change(carry, Feedback, noted)
