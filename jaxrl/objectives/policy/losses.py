"""The terms of on-policy learning."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import (
    THRESHOLD,
    FractionThreshold,
    NonNegative,
    Positive,
    Range,
    Scalar,
    Threshold,
    checked,
)
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import column_mean
from jaxrl.objectives.networks import BoundNetwork, Networks
from jaxrl.objectives.parts import Figures, Term, term

Per = Literal["step", "sequence"]
DualClip = Annotated[Scalar, Range(1, open_low=True), THRESHOLD]


def log_prob(actor: BoundNetwork, batch: Batch) -> Array:
    """`[T, B]` the log-probability of each recorded action, in float32; 0 where masked."""
    scored = actor(batch)["dist"].log_prob(batch["draw"])
    return jnp.where(batch["mask"], scored.astype(jnp.float32), 0)


def log_ratio(batch: Batch, nets: Networks, per: Per = "step") -> Array:
    """`[T, B]` the log-probability less the acting one, or with `sequence` its column's mean.

    Either way a sample's gradient is that of its own log-probability.
    """
    own = jnp.where(batch["mask"], log_prob(nets["actor"], batch) - batch["log_prob"], 0)
    return own if per == "step" else _valued_at(column_mean(own, batch["mask"]), own)


def _valued_at(value: Scalar, x: Array) -> Array:
    return x - jax.lax.stop_gradient(x) + jax.lax.stop_gradient(value)


def _drift(batch: Batch, nets: Networks) -> Figures:
    """The k3 estimate of KL(acting policy ‖ new policy), and the mean log-ratio."""
    own = log_ratio(batch, nets)
    return {"approx_kl": maths.kl_estimate(-own), "log_ratio": maths.limited(own)}


@checked()
def clipped_surrogate(
    low: FractionThreshold = 0.2,
    high: Threshold | None = None,
    *,
    dual_clip: DualClip | None = None,
    per: Per | None = "step",
) -> Term:
    """PPO's policy loss, `-min(r A, clip(r, 1 - low, 1 + high) A)` (Schulman et al. 2017).

    Args:
        low: the clip range below 1.
        high: the clip range above 1; by default `low`.
        dual_clip: cap the loss of a negative advantage A at `-A × dual_clip` (Ye et al. 2020).
        per: use each step's ratio, or its sequence's geometric mean (Zheng et al. 2025, GSPO). With
            None the ratio is taken to be 1, which is the plain policy gradient.

    Returns:
        A term that trains `actor`, and needs `advantage`. It logs `clip_fraction`, the share of
        samples whose gradient the clip removes.
    """
    upper = low if high is None else high

    @term("actor", reads_columns=int(per == "sequence"))
    def clipped_surrogate(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        shift, advantage = log_ratio(batch, nets, per or "step"), batch["advantage"]
        shift = shift if per else _valued_at(0.0, shift)
        losses = maths.clipped_surrogate(shift, advantage, low=low, high=upper)
        clipped = maths.beyond_clip(maths.ratio(shift), advantage, low, upper)
        figures = {**_drift(batch, nets), "clip_fraction": clipped}
        if dual_clip is None:
            return losses, figures
        capped = (advantage < 0) & (losses > -advantage * dual_clip)
        losses = jnp.where(capped, -advantage * dual_clip, losses)
        return losses, figures | {"dual_clip_fraction": capped}

    return clipped_surrogate


@checked()
def gated_surrogate(positive: Positive = 1.0, negative: Positive = 1.05) -> Term:
    """SAPO's smooth clip, `-A (4/τ) sigmoid(τ (r - 1))` (Gao et al. 2025).

    The gradient is the policy gradient at r = 1, and fades on both sides.

    Args:
        positive: τ where the advantage is positive.
        negative: τ elsewhere.

    Returns:
        A term that trains `actor`, and needs `advantage`.
    """

    @term("actor")
    def gated_surrogate(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        tau = jnp.where(batch["advantage"] > 0, positive, negative)
        gate = 4 / tau * jax.nn.sigmoid(tau * (maths.ratio(log_ratio(batch, nets)) - 1))
        return -batch["advantage"] * gate, _drift(batch, nets)

    return gated_surrogate


@dataclasses.dataclass(frozen=True)
class Factor:
    """Multiplies each sample's policy gradient, and takes no gradient itself.

    Attributes:
        of: `(ratio, advantage) -> factor`, all `[T, B]`.
        per: use each step's ratio, or its sequence's geometric mean.
    """

    of: Callable[[Array, Array], Array]
    per: Per = "step"


@checked()
def policy_gradient(
    factors: tuple[Factor, ...] = (), weight: NonNegative = 1.0, *, relative: bool = False
) -> Term:
    """The policy-gradient loss, `-A log π(a|s)`.

    Args:
        factors: each multiplies every sample's gradient.
        weight: the loss's coefficient.
        relative: use log π - log π_old, which changes the logged loss but not the gradient.

    Returns:
        A term that trains `actor`, and needs `advantage`. With factors it logs `clip_fraction`, the
        share that they zero.
    """

    @term("actor", weight=weight, reads_columns=int(any(f.per == "sequence" for f in factors)))
    def policy_gradient(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        advantage = batch["advantage"]
        each = [f.of(maths.ratio(log_ratio(batch, nets, f.per)), advantage) for f in factors]
        factor = jax.lax.stop_gradient(math.prod(each, start=jnp.ones_like(advantage)))
        score = log_ratio(batch, nets) if relative else log_prob(nets["actor"], batch)
        figures = {"clip_fraction": factor == 0} if factors else {}
        return -advantage * factor * score, {**_drift(batch, nets), **figures}

    return policy_gradient


@checked()
def skip_stale_negatives(loss: Term, limit: Threshold = 0.1) -> Term:
    """Off-policy sequence masking (DeepSeek-AI 2025, DeepSeek-V3.2).

    Args:
        loss: a policy loss.
        limit: a sequence is stale if its mean of log π - log π_old is below `-limit`.

    Returns:
        The same term, but 0 for the negative advantages of stale sequences.
    """

    def skipping(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        result = loss.loss(batch, nets, key)
        losses, figures = result if isinstance(result, tuple) else (result, {})
        stale = (batch["advantage"] < 0) & (log_ratio(batch, nets, "sequence") < -limit)
        return jnp.where(stale, 0, losses), figures

    return loss.replace(loss=skipping, reads_columns=max(loss.reads_columns, 1))


@checked()
def proximal_loss(weight: NonNegative) -> Term:
    """`(log π - log π_old)²`, which holds the policy near the one that acted.

    Args:
        weight: its coefficient.

    Returns:
        A term that trains `actor`.
    """

    @term("actor", weight=weight)
    def proximal_loss(batch: Batch, nets: Networks, key: Array) -> Array:
        return jnp.square(log_ratio(batch, nets))

    return proximal_loss


@checked()
def value_loss(weight: NonNegative = 0.5, clip: Positive | None = None) -> Term:
    """The critic's squared error, `½ (V - returns)²`.

    Args:
        weight: its coefficient.
        clip: PPO's value clipping, as in `maths.value_loss`.

    Returns:
        A term that trains `critic`, and needs `returns`.
    """

    @term("critic", weight=weight)
    def value_loss(batch: Batch, nets: Networks, key: Array) -> Array:
        old_value = None if clip is None else batch["value"]
        value = jnp.where(batch["mask"], nets["critic"](batch)["value"], 0)
        return maths.value_loss(value, batch["returns"], old_value, clip)

    return value_loss
