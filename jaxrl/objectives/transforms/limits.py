"""A bound on a cost, held by a Lagrange multiplier in place of a hand-tuned penalty weight."""

import dataclasses
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.metrics import Mean
from jaxrl.core.settings import NonNegative, Scalar, checked
from jaxrl.errors import unknown_name
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Transform, Transformed

_SMOOTHING = 0.8
_UPDATES_PER_MOVE = 100


class LimitState(NamedTuple):
    integral: Array
    excess: Array  # over the bound, smoothed
    pool: Array  # [3] since λ last moved: the costs' sum, their count, and the optimiser steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limit(Transform):
    """Keeps its bound, for a run's summary to check."""

    figure: str
    at_most: Scalar
    per: str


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
    """A Lagrangian constraint on a mean cost (Stooke et al. 2020). Put it first in any objective.

    It subtracts λ times the cost from the rewards. With e the batch's mean cost minus `at_most`, λ
    is `rate Σe + damping e`, and never negative. In the second term, e is smoothed over about five
    batches. With replay, a batch here is what was collected over 100 optimiser steps.

    Args:
        figure: the name of the cost, which is a scalar in the env's `info`. NaN is skipped.
        at_most: the bound on its mean.
        per: read the cost at each episode's end, as logs do, or on every step.
        rate: the integral gain of dual ascent, in reward per cost squared.
        damping: the proportional gain, which damps oscillation, in the same units.
        initial: λ at the start.

    Returns:
        A transform that rewrites `reward`, and logs `multiplier/<figure>` and `cost/<figure>`.
    """

    def costs(batch: Batch) -> tuple[Array, Array]:
        """The figure where it counts and 0 elsewhere, and where that is."""
        if figure not in batch["info"]:
            raise unknown_name("figure", figure, batch["info"])
        cost = batch["info"][figure].astype(jnp.float32)
        counts = batch["live"] & ~jnp.isnan(cost) & (batch.done | (per == "step"))
        return jnp.where(counts, cost, 0), counts

    def multiplier(state: LimitState) -> Array:
        return jnp.maximum(state.integral + damping * state.excess, 0)

    def observe(
        state: LimitState, batch: Batch, updates: Array | int
    ) -> tuple[LimitState, Figures]:
        cost, counts = costs(batch)
        seen = jnp.float32([cost.sum(), counts.sum(), updates])
        total, count, waited = pool = state.pool + jnp.where(updates > 0, seen, 0)
        error = total / jnp.maximum(count, 1) - at_most
        moved = LimitState(
            jnp.maximum(state.integral + rate * error, 0),
            _SMOOTHING * state.excess + (1 - _SMOOTHING) * error,
            jnp.zeros_like(pool),
        )
        is_due = (count > 0) & (waited >= _UPDATES_PER_MOVE)
        state = trees.where(is_due, trees.cast_like(moved, state), state._replace(pool=pool))
        logged: Figures = {
            f"multiplier/{figure}": multiplier(state),
            f"cost/{figure}": Mean.of(cost, counts),
        }
        return state, logged

    def apply(
        state: LimitState, batch: Batch, nets: Networks, key: Array
    ) -> tuple[LimitState, Transformed]:
        # Replay holds the costs of past policies, and a multiplier that chases those never settles.
        figures: Figures = {}
        if "replayed" not in batch:
            state, figures = observe(state, batch, _UPDATES_PER_MOVE)
        reward = batch["reward"] - multiplier(state) * costs(batch)[0]
        return state, (batch | {"reward": reward}, figures)

    def init(nets: Networks) -> LimitState:
        return LimitState(jnp.float32(initial), jnp.float32(0), jnp.zeros(3, jnp.float32))

    return Limit("limit", apply, init, observe=observe, figure=figure, at_most=at_most, per=per)
