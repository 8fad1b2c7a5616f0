"""The formulas behind the objectives, as functions of arrays. Time is the leading axis.

Each checks its shapes while tracing, so that `[B, 1]` against `[B]` never broadcasts.
"""

import typing
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core.devices import tuning
from jaxrl.core.docstrings import plain_signature, shares_arguments
from jaxrl.core.masked import masked_mean, masked_moments
from jaxrl.errors import unknown_name
from jaxrl.objectives.groups import Groups

__all__ = [
    "clipped_surrogate",
    "discounted_returns",
    "distillation",
    "gae",
    "group_relative",
    "kl_estimate",
    "lambda_returns",
    "masked_mean",
    "n_step_returns",
    "standardize",
    "td_target",
    "value_loss",
]

KLEstimator = Literal["k1", "k2", "k3", "capped_k3", "abs", "corrected_k3"]
Scale = Literal["group", "batch"] | None

# exp overflows float32 near 88, and one infinite ratio makes every gradient NaN.
_LOG_RATIO_LIMIT = 20.0


def td_target(reward: Array, next_value: Array, terminated: Array, discount: ArrayLike) -> Array:
    """The temporal-difference target `r + γ V(s′)`, where only termination zeroes the future.

    Args:
        reward: `[...]` r.
        next_value: `[...]` V(s′).
        terminated: `[...]` true where nothing is earned afterwards.
        discount: `[]` or `[...]` γ, already raised to the step's duration.

    Returns:
        `[...]` targets.
    """
    chex.assert_equal_shape([reward, next_value, terminated])
    if jnp.ndim(discount):
        chex.assert_equal_shape([reward, discount])
    return reward + jnp.where(terminated, 0, discount * next_value)


def discounted_returns(reward: Array, done: Array, discount: ArrayLike) -> Array:
    """The discounted returns `G_t = r_t + γ G_{t+1}`, which are 0 after the last step.

    Args:
        reward: `[T, ...]` r.
        done: `[T, ...]` true where an episode ends, which restarts the sum.
        discount: `[]` or `[T, ...]` γ.

    Returns:
        `[T, ...]` returns.

    Examples:
        >>> obj.maths.discounted_returns(jnp.ones(3), jnp.zeros(3, bool), 0.5).tolist()
        [1.75, 1.5, 1.0]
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
    if tuning.form().fuses:
        return _by_doubling(*rows)
    return jax.lax.scan(earlier, jnp.zeros(reward.shape[1:], dtype), rows, reverse=True)[1]


def _by_doubling(total: Array, done: Array, discount: Array) -> Array:
    """The same returns in log₂ T rounds, each of which doubles the rows that a sum has reached."""

    def later(x: Array, rows: int) -> Array:
        return jnp.concatenate([x[rows:], jnp.zeros_like(x[:rows])])

    discount = jnp.where(done, 0, discount)
    for rows in (2**n for n in range((len(total) - 1).bit_length())):
        total += jnp.where(done, 0, discount * later(total, rows))
        done, discount = jnp.logical_or(done, later(done, rows)), discount * later(discount, rows)
    return total


@plain_signature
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
        reward: `[T, ...]` r.
        value: `[T, ...]` V(s).
        next_value: `[T, ...]` V(s′), the value of each step's true successor.
        terminated: `[T, ...]` true where nothing is earned afterwards.
        truncated: `[T, ...]` true where an episode is cut short.
        discount: `[]` or `[T, ...]` γ.
        lam: `[]` or `[T, ...]` λ.

    Returns:
        `[T, ...]` advantages.
    """
    chex.assert_equal_shape([reward, value, truncated])
    error = td_target(reward, next_value, terminated, discount) - value
    done = jnp.logical_or(terminated, truncated)
    return discounted_returns(error, done, jnp.multiply(discount, lam))


@shares_arguments(gae)
def n_step_returns(
    reward: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    *,
    discount: ArrayLike,
    n: int,
) -> Array:
    """The n-step returns `r_t + γ r_{t+1} + … + γⁿ V(s_{t+n})`.

    Args:
        n: the most rewards. There are fewer before an episode's end or the last step.

    Returns:
        `[T, ...]` returns.
    """
    cut = _cuts(terminated, truncated)
    total = td_target(reward, next_value, terminated, discount)
    for _ in range(min(n, len(reward)) - 1):
        future = jnp.where(cut, next_value, jnp.roll(total, -1, 0))
        total = td_target(reward, future, terminated, discount)
    return total


@shares_arguments(gae)
def lambda_returns(
    reward: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    *,
    discount: ArrayLike,
    lam: ArrayLike,
) -> Array:
    """The λ-returns `G_t = r_t + γ ((1 - λ) V(s′) + λ G_{t+1})` (Peng and Williams 1996).

    At a truncation or the last step, λ is 0.

    Returns:
        `[T, ...]` returns.
    """
    cut = _cuts(terminated, truncated)
    near = td_target(reward, jnp.where(cut, 1, 1 - lam) * next_value, terminated, discount)
    return discounted_returns(near, cut, jnp.multiply(discount, lam))


def _cuts(terminated: Array, truncated: Array) -> Array:
    chex.assert_equal_shape([terminated, truncated])
    return jnp.logical_or(terminated, truncated).at[-1].set(True)


@plain_signature
def group_relative(
    score: Array,
    group: Array,
    keep: Array | None = None,
    *,
    scale: Scale = "group",
    ddof: int = 1,
    epsilon: ArrayLike = 1e-6,
    shift: ArrayLike = 0.0,
) -> Array:
    """`(R - mean - shift) / (std + ε)` within each group (Shao et al. 2024, DeepSeekMath).

    Equal scores differ from their mean by exactly 0. A group of one has baseline 0 and std 1.

    Args:
        score: `[B]` R.
        group: `[B]` integer labels in `0, …, B - 1`.
        keep: `[B]` the entries that count; the others give 0.
        scale: whose std divides: the group's, the whole batch's, or none.
        ddof: the variance divides by `n - ddof`.
        epsilon: ε.
        shift: a constant that is added to the baseline.

    Returns:
        `[B]` advantages.

    Examples:
        >>> obj.maths.group_relative(jnp.array([0, 1, 5, 5]), jnp.array([0, 0, 1, 1]), scale=None)
        Array([-0.5,  0.5,  0. ,  0. ], dtype=float32)
    """
    chex.assert_rank(score, 1)
    keep = jnp.ones(score.shape, bool) if keep is None else keep
    chex.assert_equal_shape([score, group, keep])
    score, groups = jnp.asarray(score, jnp.float32), Groups(group, keep)
    relative = jnp.where(groups.size > 1, groups.centred(score) - shift, score)
    if scale is not None:
        peers = groups if scale == "group" else Groups(jnp.zeros_like(group), keep)
        relative /= jnp.where(peers.size > 1, peers.std(score, ddof), 1) + epsilon
    return jnp.where(keep, relative, 0)


def standardize(x: Array, mask: Array | None = None) -> Array:
    """`(x - mean) / sqrt(var + 1e-8)` over the unmasked entries, with `var` divided by `n - 1`.

    Args:
        x: `[...]` the values.
        mask: `[...]` true for the entries that count.

    Returns:
        `[...]` the standardised values. Masked entries, and a lone entry, give 0.
    """
    mask = jnp.ones(x.shape, bool) if mask is None else mask
    chex.assert_equal_shape([x, mask])
    count, mean, variance = masked_moments(x, mask)
    variance = variance * count / jnp.maximum(count - 1, 1)
    return jnp.where(mask, x - mean, 0) * jax.lax.rsqrt(variance + 1e-8)


def limited(log_ratio: Array) -> Array:
    return jnp.clip(log_ratio, -_LOG_RATIO_LIMIT, _LOG_RATIO_LIMIT)


def ratio(log_ratio: Array) -> Array:
    return jnp.exp(limited(log_ratio))


def beyond_clip(ratio: Array, advantage: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Where the ratio has left `[1 - low, 1 + high]` on the side that the advantage pushes to."""
    return ((advantage > 0) & (ratio > 1 + high)) | ((advantage < 0) & (ratio < 1 - low))


@plain_signature
def clipped_surrogate(
    log_ratio: Array, advantage: Array, *, low: ArrayLike = 0.2, high: ArrayLike = 0.2
) -> Array:
    """PPO's policy loss, `-min(r A, clip(r, 1 - low, 1 + high) A)` (Schulman et al. 2017).

    Args:
        log_ratio: `[...]` log r = log π(a|s) - log π_old(a|s).
        advantage: `[...]` A; no gradient flows into it.
        low: `[]` the clip range below 1.
        high: `[]` the clip range above 1.

    Returns:
        `[...]` loss per sample.
    """
    chex.assert_equal_shape([log_ratio, advantage])
    r, advantage = ratio(log_ratio), jax.lax.stop_gradient(advantage)
    bound = jnp.clip(jax.lax.stop_gradient(r), 1 - low, 1 + high)
    return -advantage * jnp.where(beyond_clip(r, advantage, low, high), bound, r)


def value_loss(
    value: Array, target: Array, old_value: Array | None = None, clip: ArrayLike | None = None
) -> Array:
    """The squared error `½ (v - target)²`.

    Args:
        value: `[...]` v.
        target: `[...]` the target, into which no gradient flows.
        old_value: `[...]` v before the update.
        clip: `[]` take the larger of that loss and the same for v held this near to `old_value`.

    Returns:
        `[...]` loss per sample.
    """
    chex.assert_equal_shape([value, target])
    target = jax.lax.stop_gradient(target)
    error = jnp.square(value - target)
    if clip is not None and old_value is not None:
        chex.assert_equal_shape([value, old_value])
        held = jnp.clip(value, old_value - clip, old_value + clip)
        error = jnp.maximum(error, jnp.square(held - target))
    return 0.5 * error


def kl_estimate(
    log_ratio: Array, estimator: KLEstimator = "k3", drift: Array | None = None
) -> Array:
    """Per-sample estimates of KL(π ‖ π_ref), from actions that the policy sampled.

    Args:
        log_ratio: `[...]` d = log π(a|s) - log π_ref(a|s).
        estimator: `k1` is d, whose gradient as a loss ignores the reference, so use it as a
            penalty. `k2` is d² / 2. `k3` is exp(-d) - 1 + d, with the exponent held within ±20, and
            `capped_k3` is at most 10. `abs` is |d|, with gradient 0 at 0. `corrected_k3` is `k3`
            times min(exp(drift), 2), for actions that an older policy sampled.
        drift: `[...]` log π(a|s) - log π_old(a|s).

    Returns:
        `[...]` estimates.
    """
    if estimator not in typing.get_args(KLEstimator):
        raise unknown_name("KL estimator", estimator, typing.get_args(KLEstimator))
    if estimator == "k1":
        return log_ratio
    if estimator == "k2":
        return 0.5 * jnp.square(log_ratio)
    if estimator == "abs":
        return log_ratio * jnp.sign(log_ratio)
    # Clipped in the exponent alone, the sum would fall as d falls below -20.
    held = jnp.maximum(log_ratio, -_LOG_RATIO_LIMIT)
    k3 = jnp.exp(-held) - 1 + held
    if estimator == "capped_k3":
        return jnp.minimum(k3, 10)
    if estimator == "corrected_k3" and drift is not None:
        return k3 * jnp.minimum(ratio(drift), 2)
    return k3


def distillation(student: Array, teacher: Array, mixture: ArrayLike = 0.0) -> Array:
    """An advantage whose expected policy gradient lowers a divergence from the teacher.

    With β = `mixture` and M = (1 - β) student + β teacher, the divergence is the generalised
    Jensen-Shannon one, `β KL(teacher ‖ M) + (1 - β) KL(student ‖ M)`. At β = 0 it is
    KL(student ‖ teacher), and at β = 1 KL(teacher ‖ student).

    Args:
        student: `[...]` the student's log-probabilities of actions that it sampled.
        teacher: `[...]` the teacher's log-probabilities of the same actions.
        mixture: `[]` β.

    Returns:
        `[...]` advantages.
    """
    chex.assert_equal_shape([student, teacher])
    gap, mixture = teacher - student, jnp.asarray(mixture, jnp.float32)
    between = (1 - mixture) * jnp.logaddexp(jnp.log1p(-mixture), jnp.log(mixture) + gap)
    return jnp.where(mixture == 0, gap, jnp.where(mixture == 1, ratio(gap) - 1, between))
