"""A bound on a cost, held by a Lagrange multiplier in place of a hand-tuned penalty weight."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import unknown_name
from jaxrl.core.masked import masked_mean
from jaxrl.core.metrics import Mean
from jaxrl.core.settings import NonNegative, Scalar, checked
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, Transformed

_SMOOTHING = 0.8


class LimitState(NamedTuple):
    integral: Array
    excess: Array  # over the bound, smoothed


@checked()
def limit(
    figure: str,
    at_most: Scalar,
    *,
    per: Literal["episode", "step"] = "episode",
    rate: NonNegative = 0.05,
    damping: NonNegative = 1.0,
    initial: NonNegative = 0.0,
) -> Transform:
    """Hold the mean of a figure in `info` at or under a bound. Put it first in any objective.

    Takes λ times the figure off the rewards. With e the batch's mean less `at_most`, λ is
    `rate Σe + damping e`, and never negative: dual ascent with a proportional term against its
    swings (Stooke et al. 2020). Both gains are in reward per cost squared, and `rate` is per batch.
    Logs `multiplier/<figure>` and `cost/<figure>`.

    Args:
        per: read the figure at each episode's end, as logs do, or on every step.
        initial: λ at the start.
    """

    def apply(
        state: LimitState, batch: Batch, nets: Networks, key: Array
    ) -> tuple[LimitState, Transformed]:
        if figure not in batch["info"]:
            raise unknown_name("figure", figure, batch["info"])
        cost = batch["info"][figure]
        counts = batch["live"] & ~jnp.isnan(cost) & (batch.done | (per == "step"))
        error = jnp.where(counts.any(), masked_mean(cost, counts) - at_most, 0)
        excess = jnp.where(
            counts.any(), _SMOOTHING * state.excess + (1 - _SMOOTHING) * error, state.excess
        )
        integral = jnp.maximum(state.integral + rate * error, 0)
        multiplier = jnp.maximum(integral + damping * excess, 0)
        reward = batch["reward"] - multiplier * jnp.where(counts, cost, 0)
        figures = {f"multiplier/{figure}": multiplier, f"cost/{figure}": Mean.of(cost, counts)}
        return LimitState(jnp.float32(integral), jnp.float32(excess)), (
            batch | {"reward": reward},
            figures,
        )

    return Transform("limit", apply, lambda nets: LimitState(jnp.float32(initial), jnp.float32(0)))
