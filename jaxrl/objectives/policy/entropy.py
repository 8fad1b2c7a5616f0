"""The policy's entropy: as a bonus, and as a guide to which samples to leave out.

The masks are those of Wang et al. 2026, "On the Entropy Dynamics in Reinforcement Fine-Tuning".
They read the score `S = p (H + log p)` of an action with probability p, where the entropy is H.
Pushing down an action with a low S lowers the entropy.
"""

import jax.numpy as jnp
from jax import Array

from jaxrl.core.masked import masked_count, masked_moments
from jaxrl.core.settings import FractionThreshold, NonNegative, Threshold, checked
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Term, Transform, Transformed, term, transform

_LEAST_SPREAD = 1e-12


@checked()
def entropy_bonus(weight: NonNegative = 0.01) -> Term:
    """Reward the policy's entropy.

    Args:
        weight: the entropy coefficient.

    Returns:
        A term that trains `actor`, and logs `entropy`.
    """

    @term("actor", weight=weight)
    def entropy_bonus(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        entropy = nets["actor"](batch)["dist"].entropy(key)
        return -entropy, {"entropy": entropy}

    return entropy_bonus


def policy_entropy() -> Transform:
    """Compute the actor's entropy, for the entropy masks.

    Returns:
        A transform that writes `entropy` and, for discrete actions, `expected_score`, the mean of S
        = π(a|s) (entropy + log π(a|s)).
    """

    @transform
    def policy_entropy(batch: Batch, nets: Networks, key: Array) -> Batch:
        dist = nets["actor"](batch)["dist"]
        written = {"entropy": dist.entropy(key), "expected_score": dist.expected_score()}
        return batch | {name: x for name, x in written.items() if x is not None}

    return policy_entropy


def _score(batch: Batch) -> Array:
    return jnp.exp(batch["log_prob"]) * (batch["entropy"] + batch["log_prob"])


def _outliers(batch: Batch, shortfall: Array, deviations: NonNegative) -> Array:
    spread = jnp.sqrt(masked_moments(shortfall, batch.counted).variance)
    far = (shortfall > deviations * spread) & (spread >= _LEAST_SPREAD)
    return batch.counted & (batch["advantage"] < 0) & far


def _without(batch: Batch, removed: Array) -> Transformed:
    share = masked_count(removed) / jnp.maximum(masked_count(batch.counted), 1)
    return batch | {"mask": batch["mask"] & ~removed}, {"entropy_masked": share}


@checked()
def batch_entropy_mask(deviations: Threshold = 2.5) -> Transform:
    """Clip-B: mask the negative advantages that lower the entropy most within the batch.

    Args:
        deviations: mask those whose S is this many standard deviations below the batch's mean.

    Returns:
        A transform that needs `policy_entropy()`, and narrows `mask`.
    """

    @transform
    def batch_entropy_mask(batch: Batch, nets: Networks, key: Array) -> Transformed:
        score = _score(batch)
        shortfall = masked_moments(score, batch.counted).mean - score
        return _without(batch, _outliers(batch, shortfall, deviations))

    return batch_entropy_mask


@checked()
def policy_entropy_mask(deviations: Threshold = 8.5, most: FractionThreshold = 1e-4) -> Transform:
    """Clip-V: mask the negative advantages that lower the entropy most for their state.

    Args:
        deviations: mask those whose S is this many standard deviations below `expected_score`.
        most: mask only the furthest: this share of the samples, or one if that is more.

    Returns:
        A transform that needs `policy_entropy()`, and narrows `mask`.
    """

    @transform
    def policy_entropy_mask(batch: Batch, nets: Networks, key: Array) -> Transformed:
        shortfall = batch["expected_score"] - _score(batch)
        candidates = _outliers(batch, shortfall, deviations)
        rank = jnp.where(candidates, -shortfall, jnp.inf).ravel().argsort().argsort()
        allowed = jnp.maximum(jnp.floor(most * masked_count(batch.counted)), 1)
        return _without(batch, candidates & (rank.reshape(candidates.shape) < allowed))

    return policy_entropy_mask
