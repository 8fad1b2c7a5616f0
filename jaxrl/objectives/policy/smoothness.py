"""Keep a controller from wearing out its actuators."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.core.distributions import Categorical, Greedy, MultiCategorical
from jaxrl.core.settings import NonNegative, checked
from jaxrl.errors import UsageError
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Term, term


@checked()
def smoothness(weight: NonNegative = 0.1) -> Term:
    """`weight × Σ |μ(s′) - μ(s)|`: how far the greedy action moves from one step to the next.

    This is the temporal term of CAPS (Mysore et al. 2021), with the distance that an actuator
    travels. For discrete actions it is the total variation between the two distributions. It is
    logged as `action_change`.

    Args:
        weight: the coefficient, per unit of the action.

    Returns:
        A term that trains `actor`.
    """

    @term("actor", weight=weight)
    def smoothness(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        now, after = (
            _position(x["dist"]) for x in (nets["actor"](batch), nets["actor"].next(batch))
        )
        change = jnp.abs(after - now).reshape(*batch["mask"].shape, -1).sum(-1)
        change = jnp.where(batch["terminated"], 0, change)
        return change, {"action_change": change}

    return smoothness


def _position(dist: Any) -> Array:
    dist = dist.stacked() if isinstance(dist, MultiCategorical) else dist
    if isinstance(dist, Greedy):
        raise UsageError("smoothness needs a policy with a gradient, as ppo, sac and td3 have.")
    return dist.probs / 2 if isinstance(dist, Categorical) else dist.to_action(dist.mode())
