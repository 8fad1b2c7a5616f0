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
    """The clipped importance weight r. Clipped samples still learn (MiniMax 2025, CISPO).

    Args:
        low: r is at least `1 - low`.
        high: r is at most `1 + high`.
        per: use each step's ratio, or its sequence's geometric mean.

    Returns:
        A factor for `policy_gradient`.
    """
    return Factor(lambda ratio, advantage: jnp.clip(ratio, 1 - low, 1 + high), per)


@checked()
def tapered_importance(threshold: Scalar = 0.0) -> Factor:
    """The weight `min(r, 1)` for failures, and 1 for the rest (Le Roux et al. 2025, TOPR).

    Args:
        threshold: a sample whose advantage is at most this is a failure.

    Returns:
        A factor for `policy_gradient`.
    """
    return Factor(lambda ratio, gain: jnp.where(gain <= threshold, jnp.minimum(ratio, 1), 1))


@checked()
def exp_advantage(temperature: Positive = 1.0) -> Factor:
    """`exp(A / temperature)`, with the exponent held within ±20.

    Args:
        temperature: lower values favour the best samples more.

    Returns:
        A factor for `policy_gradient`.
    """
    return Factor(lambda ratio, advantage: maths.ratio(advantage / temperature))


@checked()
def trust_region(
    low: FractionThreshold = 0.2,
    high: Threshold = 0.2,
    sides: Literal["one", "both"] = "one",
    per: Per = "step",
) -> Factor:
    """1 while the probability ratio r is near 1, and 0 outside that region.

    Args:
        low: the region begins at `1 - low`.
        high: it ends at `1 + high`.
        sides: with `one`, the factor stays 1 outside where the gradient leads back in, as in PPO.
        per: use each step's ratio, or its sequence's geometric mean.

    Returns:
        A factor for `policy_gradient`.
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
    """A two-sided `trust_region`, and 1 again past outer bounds if the gradient leads back in.

    Args:
        low: the region begins at `1 - low`.
        high: it ends at `1 + high`.
        outer_low: the lower outer bound is `1 - outer_low`.
        outer_high: the upper one is `1 + outer_high`.

    Returns:
        A factor for `policy_gradient`.
    """
    region = trust_region(low, high, "both")

    def inside(ratio: Array, advantage: Array) -> Array:
        rising = (advantage >= 0) & (ratio <= 1 - outer_low)
        falling = (advantage <= 0) & (ratio >= 1 + outer_high)
        return region.of(ratio, advantage) | rising | falling

    return Factor(inside)
