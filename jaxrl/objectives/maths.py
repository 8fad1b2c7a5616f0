"""The formulas behind the objectives, as functions of arrays. Time is the leading axis.

Each checks its shapes while tracing, so that `[B, 1]` against `[B]` never broadcasts.
"""

from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core.errors import unknown_name
from jaxrl.core.masked import masked_mean, masked_moments

__all__ = [
    "clipped_surrogate",
    "discounted_returns",
    "gae",
    "group_relative",
    "kl_estimate",
    "masked_mean",
    "standardize",
    "td_target",
    "value_loss",
]

KLEstimator = Literal["k1", "k2", "k3"]

# exp overflows float32 near 88, and one infinite ratio makes every gradient NaN.
_LOG_RATIO_LIMIT = 20.0


def td_target(reward: Array, next_value: Array, terminated: Array, discount: ArrayLike) -> Array:
    """`r + γ V(s′)`, where only termination zeroes the future.

    Args:
        reward, next_value, terminated: `[...]`.
        discount: `[]` or `[...]` γ, already raised to the step's duration.
    """
    chex.assert_equal_shape([reward, next_value, terminated])
    if jnp.ndim(discount):
        chex.assert_equal_shape([reward, discount])
    return reward + jnp.where(terminated, 0, discount * next_value)


def discounted_returns(reward: Array, done: Array, discount: ArrayLike) -> Array:
    """`G_t = r_t + γ G_{t+1}`, restarted after each `done` and 0 after the last row.

    Args:
        reward, done: `[T, ...]`.
        discount: `[]` or `[T, ...]`.
    """
    chex.assert_equal_shape([reward, done])
    if jnp.ndim(discount):
        chex.assert_equal_shape([reward, discount])

    def earlier(later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, done, discount = row
        total = reward + jnp.where(done, 0, discount * later)
        return total, total

    dtype = jnp.result_type(reward, 0.0)
    rows = jnp.asarray(reward, dtype), done, jnp.full(reward.shape, discount, dtype)
    return jax.lax.scan(earlier, jnp.zeros(reward.shape[1:], dtype), rows, reverse=True)[1]


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    *,
    discount: ArrayLike,
    lam: ArrayLike,
) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016).

    `A_t = δ_t + γλ A_{t+1}` with `δ = r + γ V(s′) - V(s)`. Either ending cuts the trace; only
    termination zeroes `V(s′)`.

    Args:
        reward, value, terminated, truncated: `[T, ...]`.
        next_value: `[T, ...]` the value of each row's true successor.
        discount: `[]` or `[T, ...]` γ.
        lam: `[]` λ.
    """
    chex.assert_equal_shape([reward, value, truncated])
    error = td_target(reward, next_value, terminated, discount) - value
    done = jnp.logical_or(terminated, truncated)
    return discounted_returns(error, done, jnp.multiply(discount, lam))


def group_relative(
    score: Array, group: Array, *, scale: bool = True, ddof: int = 1, epsilon: ArrayLike = 1e-6
) -> Array:
    """`(R - mean) / (std + ε)` within each group (Shao et al. 2024, DeepSeekMath).

    A group of equal scores gives exactly 0. A group of one has baseline 0 and std 1.

    Args:
        score: `[B]` R.
        group: `[B]` integer labels in `0, …, B - 1`.
        scale: whether to divide by the std.
        ddof: the variance divides by `n - ddof`.
    """
    chex.assert_rank(score, 1)
    chex.assert_equal_shape([score, group])
    score = jnp.asarray(score, jnp.float32)

    def group_sum(x: Array) -> Array:
        return jax.ops.segment_sum(x, group, score.size)[group]

    size = group_sum(jnp.ones_like(score))
    # Shifting by a member's score first keeps rounding in the mean from being divided by ε.
    shifted = score - jax.ops.segment_max(score, group, score.size)[group]
    centred = jnp.where(size > 1, shifted - group_sum(shifted) / size, score)
    if not scale:
        return centred
    std = jnp.sqrt(group_sum(jnp.square(centred)) / jnp.maximum(size - ddof, 1))
    return centred / (jnp.where(size > 1, std, 1) + epsilon)


def standardize(x: Array, mask: Array | None = None) -> Array:
    """`(x - mean) / sqrt(var + 1e-8)` over the unmasked entries, with `var` divided by `n - 1`.

    Masked entries, and a lone entry, give 0.
    """
    mask = jnp.ones(x.shape, bool) if mask is None else mask
    chex.assert_equal_shape([x, mask])
    count, mean, variance = masked_moments(x, mask)
    variance = variance * count / jnp.maximum(count - 1, 1)
    return jnp.where(mask, x - mean, 0) * jax.lax.rsqrt(variance + 1e-8)


def ratio(log_ratio: Array) -> Array:
    return jnp.exp(jnp.clip(log_ratio, -_LOG_RATIO_LIMIT, _LOG_RATIO_LIMIT))


def clipped_surrogate(
    log_ratio: Array, advantage: Array, *, low: ArrayLike = 0.2, high: ArrayLike = 0.2
) -> Array:
    """PPO's policy loss, `-min(r A, clip(r, 1 - low, 1 + high) A)` (Schulman et al. 2017).

    Args:
        log_ratio: `[...]` log r, the new log-probability minus the acting one.
        advantage: `[...]` A; no gradient flows into it.

    Returns:
        `[...]` loss per sample.
    """
    chex.assert_equal_shape([log_ratio, advantage])
    r, advantage = ratio(log_ratio), jax.lax.stop_gradient(advantage)
    clipped = jnp.clip(r, 1 - low, 1 + high) * advantage
    return -jnp.where(clipped < r * advantage, clipped, r * advantage)


def value_loss(
    value: Array, target: Array, old_value: Array | None = None, clip: ArrayLike | None = None
) -> Array:
    """`½ (v - target)²` per sample; no gradient flows into the target.

    With `clip`, the larger of that and the same loss for `v` held within `clip` of `old_value`.
    """
    chex.assert_equal_shape([value, target])
    target = jax.lax.stop_gradient(target)
    error = jnp.square(value - target)
    if clip is not None and old_value is not None:
        chex.assert_equal_shape([value, old_value])
        held = jnp.clip(value, old_value - clip, old_value + clip)
        error = jnp.maximum(error, jnp.square(held - target))
    return 0.5 * error


def kl_estimate(log_ratio: Array, estimator: KLEstimator = "k3") -> Array:
    """Per-sample estimates of KL(policy ‖ reference), from actions that the policy drew.

    With `d = log_ratio`, the policy's log-probability minus the reference's: `k1` is `d`, `k2` is
    `d²/2` and `k3` is `exp(-d) - 1 + d`.
    """
    if estimator == "k1":
        return log_ratio
    if estimator == "k2":
        return 0.5 * jnp.square(log_ratio)
    if estimator == "k3":
        return ratio(-log_ratio) - 1 + log_ratio
    raise unknown_name("KL estimator", estimator, ["k1", "k2", "k3"])
