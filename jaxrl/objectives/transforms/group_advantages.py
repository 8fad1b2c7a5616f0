"""Transforms that judge an episode by the others of its group, and so need no critic.

Each writes `advantage`. A group of one has baseline 0 and std 1.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import NonNegative, Positive, Scalar, Whole, checked
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import (
    groups_of,
    require_episodes,
    rewards_to_go,
    rounding_of,
    scores,
    with_advantage,
    without_rounding,
)
from jaxrl.objectives.groups import Groups
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, transform


def episode_score() -> Transform:
    """Give every step its episode's discounted return R, with no baseline.

    Returns:
        A transform that writes `advantage`, and needs whole episodes.
    """

    @transform
    def episode_score(batch: Batch, nets: Networks, key: Array) -> Batch:
        return with_advantage(batch, scores(batch))

    return episode_score


@checked()
def group_relative(
    *,
    scale: maths.Scale = "group",
    ddof: Whole = 1,
    epsilon: Positive = 1e-6,
    shift: Scalar = 0.0,
    balance: bool = False,
) -> Transform:
    """GRPO's advantage `(R - mean - shift) / (std + ε)`, for an episode's discounted return R.

    Args:
        scale: whose standard deviation divides: the group's, the whole batch's, or none.
        ddof: the variance divides by `n - ddof`.
        epsilon: ε.
        shift: a constant that is added to the baseline.
        balance: where more episodes are below their group's mean than not, leave a random surplus
            of them out of the mean and the std, with advantage 0.

    Returns:
        A transform that writes `advantage`, and needs groups of episodes.
    """

    @transform
    def group_relative(batch: Batch, nets: Networks, key: Array) -> Batch:
        score, groups = scores(batch), groups_of(batch)
        groups = _balanced(groups, score, key) if balance else groups
        relative = maths.group_relative(
            score, *groups, scale=scale, ddof=ddof, epsilon=epsilon, shift=shift
        )
        return with_advantage(batch, relative)

    return group_relative


def _balanced(groups: Groups, score: Array, key: Array) -> Groups:
    below = groups.centred(score) < 0
    place = groups.among(below).rank(jax.random.uniform(key, score.shape))
    return groups.among(~below | (place < groups.among(~below).size))


def leave_one_out() -> Transform:
    """The leave-one-out advantage: R minus the mean of the group's others (Kool et al. 2019).

    Returns:
        A transform that writes `advantage`, and needs groups of episodes.
    """

    @transform
    def leave_one_out(batch: Batch, nets: Networks, key: Array) -> Batch:
        groups = groups_of(batch)
        centred = maths.group_relative(scores(batch), *groups, scale=None)
        return with_advantage(batch, centred * groups.size / jnp.maximum(groups.size - 1, 1))

    return leave_one_out


@checked()
def soft_baseline(temperature: Positive = 1.0) -> Transform:
    """The advantage `R - τ log mean exp(R / τ)` over the group (Kimi Team 2025, k1.5).

    Args:
        temperature: τ.

    Returns:
        A transform that writes `advantage`, and needs groups of episodes.
    """

    @transform
    def soft_baseline(batch: Batch, nets: Networks, key: Array) -> Batch:
        score, groups = scores(batch), groups_of(batch)
        gap = score - groups.max(score)
        mean = groups.sum(jnp.exp(gap / temperature)) / groups.size
        relative = gap - temperature * jnp.log(mean)
        return with_advantage(batch, jnp.where(groups.size > 1, relative, score))

    return soft_baseline


def divide_by_length() -> Transform:
    """Divide `advantage` by its episode's number of steps, so that long ones weigh no more.

    Returns:
        A transform that rewrites `advantage`, and needs whole episodes.
    """

    @transform
    def divide_by_length(batch: Batch, nets: Networks, key: Array) -> Batch:
        require_episodes(batch)
        steps = jnp.maximum(batch.turn_starts.sum(0, dtype=jnp.float32), 1)
        return with_advantage(batch, batch["advantage"] / steps)

    return divide_by_length


@checked()
def group_in_group(
    weight: NonNegative = 1.0, *, scale: Literal["group"] | None = None, epsilon: Positive = 1e-6
) -> Transform:
    """An episode's advantage, plus `weight` times a step's (Feng et al. 2025, GiGPO).

    The first compares undiscounted returns within the group. The second compares the discounted
    rewards to go of the group's steps that were taken in the same state; a lone step gets 0. A
    state is the batch's integer `state_id`, negative for none, or else a 31-bit hash of `obs`.

    Args:
        weight: the coefficient of the step's advantage.
        scale: `"group"` divides both by their group's standard deviation.
        epsilon: what is added to that divisor.

    Returns:
        A transform that writes `advantage`, and needs groups of episodes.
    """

    def relative(score: Array, groups: Groups, rounding: Array) -> Array:
        score = without_rounding(score, groups, rounding)
        spread = 1 if scale is None else jnp.where(groups.size > 1, groups.std(score, 1), 1)
        return maths.group_relative(score, *groups, scale=None) / (spread + epsilon)

    @transform
    def group_in_group(batch: Batch, nets: Networks, key: Array) -> Batch:
        rounding = rounding_of(batch, batch["reward"].cumsum(0))
        of_episode = relative(batch["reward"].sum(0), groups_of(batch), rounding)
        state = batch["state_id"] if "state_id" in batch else _fingerprints(batch)
        known = batch.turn_starts & batch.keep & (state >= 0)
        visits = Groups.by(batch["group"].ravel(), state.ravel(), member=known.ravel())
        to_go, rounding = rewards_to_go(batch).ravel(), jnp.tile(rounding, len(state))
        of_step = relative(to_go, visits.among(visits.size > 1), rounding)
        row = jnp.arange(len(state))[:, None]
        began = jax.lax.cummax(jnp.where(batch.turn_starts, row, 0))
        of_turn = jnp.take_along_axis(of_step.reshape(state.shape), began, 0)
        return with_advantage(batch, of_episode + weight * of_turn)

    return group_in_group


def _fingerprints(batch: Batch) -> Array:
    """`[T, B]` 31-bit hashes of the observations."""
    shape = batch["mask"].shape
    leaves = [x.reshape(*shape, -1).astype(jnp.float32) for x in jax.tree.leaves(batch["obs"])]
    values = jnp.concatenate(leaves, -1)
    words = jnp.where(values == 0, 0, values).view(jnp.uint32)  # -0.0 has other bits than 0.0
    salt = jax.random.bits(jax.random.key(0), (2, values.shape[-1]), jnp.uint32) | 1
    for factor in salt:  # a round number's low bits are all 0, so the high ones are folded in
        words = (words ^ (words >> 16)) * factor
    return (words.sum(-1, dtype=jnp.uint32) >> 1).astype(jnp.int32)
