"""Factors for `policy_gradient`. In each, r is the ratio and A the advantage."""

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import (
    Fraction,
    FractionThreshold,
    NonNegative,
    Positive,
    Scalar,
    Threshold,
    checked,
)
from jaxrl.objectives import maths
from jaxrl.objectives.policy.losses import Factor, Per


@checked()
def importance(low: Fraction = 1.0, high: NonNegative = math.inf, per: Per = "step") -> Factor:
    """r, clipped to `[1 - low, 1 + high]`. Clipped samples still learn (MiniMax 2025, CISPO)."""
    return Factor(lambda ratio, advantage: jnp.clip(ratio, 1 - low, 1 + high), per)


@checked()
def tapered_importance(threshold: Scalar = 0.0) -> Factor:
    """`min(r, 1)` where A is at most `threshold`, else 1 (Le Roux et al. 2025, TOPR)."""
    return Factor(lambda ratio, gain: jnp.where(gain <= threshold, jnp.minimum(ratio, 1), 1))


@checked()
def exp_advantage(temperature: Positive = 1.0) -> Factor:
    """`exp(A / temperature)`, with the exponent held within ±20."""
    return Factor(lambda ratio, advantage: maths.ratio(advantage / temperature))


@checked()
def trust_region(
    low: FractionThreshold = 0.2,
    high: Threshold = 0.2,
    sides: Literal["one", "both"] = "one",
    per: Per = "step",
) -> Factor:
    """1 while r is in `[1 - low, 1 + high]`, and 0 outside.

    With one side, it stays 1 outside too where the gradient leads back in, as in PPO.
    """

    def inside(ratio: Array, advantage: Array) -> Array:
        if sides == "one":
            return ~maths.beyond_clip(ratio, advantage, low, high)
        return (ratio >= 1 - low) & (ratio <= 1 + high)

    return Factor(inside, per)


@checked()
def trust_ring(
    low: FractionThreshold = 0.2,
    high: Threshold = 0.2,
    outer_low: FractionThreshold = 0.6,
    outer_high: Threshold = 2.0,
) -> Factor:
    """A two-sided `trust_region`, and 1 again past outer bounds if the gradient leads back in."""
    region = trust_region(low, high, "both")

    def inside(ratio: Array, advantage: Array) -> Array:
        rising = (advantage >= 0) & (ratio <= 1 - outer_low)
        falling = (advantage <= 0) & (ratio >= 1 + outer_high)
        return region.of(ratio, advantage) | rising | falling

    return Factor(inside)
