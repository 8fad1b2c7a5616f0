"""Transforms that drop episodes. The batch keeps its shape, and the metric `kept` is their share.

Before an advantage, a filter also takes the episode out of its group's statistics.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import (
    Count,
    SignedThreshold,
    Threshold,
    Whole,
    checked,
)
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import final_figure, groups_of, require_episodes, scores
from jaxrl.objectives.groups import Groups
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, transform


@checked()
def filter_reward(threshold: SignedThreshold = 0.0) -> Transform:
    """Keep only the episodes with a high return.

    Args:
        threshold: the least discounted return that is kept.

    Returns:
        A filter of whole episodes.
    """

    @transform
    def filter_reward(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch.keeping(scores(batch) >= threshold)

    return filter_reward


def filter_invalid() -> Transform:
    """Drop the episodes with a reward that is NaN or infinite, and clear their rewards.

    Returns:
        A filter of whole episodes.
    """

    @transform
    def filter_invalid(batch: Batch, nets: Networks, key: Array) -> Batch:
        require_episodes(batch)
        valid = jnp.isfinite(batch["reward"]).all(0)
        return batch.keeping(valid) | {"reward": jnp.where(valid, batch["reward"], 0)}

    return filter_invalid


@checked()
def filter_spread(threshold: Threshold = 0.0, ddof: Whole = 0) -> Transform:
    """Keep only the groups whose returns differ.

    Args:
        threshold: their standard deviation must be above this.
        ddof: the variance divides by `n - ddof`.

    Returns:
        A filter of groups of episodes.
    """

    @transform
    def filter_spread(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch.keeping(groups_of(batch).std(scores(batch), ddof) > threshold)

    return filter_spread.needing(group_size=2)


@checked()
def dynamic_sampling(rounds: Count = 1, passing: SignedThreshold | None = None) -> Transform:
    """Keep the groups in which some episodes succeed and some fail (Yu et al. 2025, DAPO).

    Args:
        rounds: the learner collects up to this many times to fill the batch with such groups.
            Rounds after the first are besides the run's `steps`, and logged as `extra_steps`.
        passing: an episode succeeds if the episode metric `accuracy`, or else its return, is above
            this. By default `accuracy` must be above 0, and returns need only differ.

    Returns:
        A filter of groups of episodes.
    """

    @transform
    def dynamic_sampling(batch: Batch, nets: Networks, key: Array) -> Batch:
        outcome = (
            scores(batch) if passing is None else (scores(batch) > passing).astype(jnp.float32)
        )
        if "accuracy" in batch["info"]:  # NaN for the episodes of a task set that has none
            accuracy = final_figure(batch, "accuracy")
            outcome = jnp.where(
                jnp.isnan(accuracy), outcome, accuracy > (0 if passing is None else passing)
            )
        return batch.keeping(groups_of(batch).std(outcome, 0) > 0)

    return dynamic_sampling.needing(rounds=rounds, group_size=2)


@checked()
def mask_truncated(time_limits: bool = True, *, whole_groups: bool = True) -> Transform:
    """Mask the episodes that were cut short. Their rewards still count in their groups.

    Args:
        time_limits: mask those that the env truncated too, and not only those that the rollout cut.
        whole_groups: mask even a group in which every episode was cut. A policy that has come to
            overrun every episode then gets no gradient, and never recovers.

    Returns:
        A transform that narrows `mask`, and needs whole episodes.
    """

    @transform
    def mask_truncated(batch: Batch, nets: Networks, key: Array) -> Batch:
        require_episodes(batch)
        short = batch.get("cut", False) | (time_limits & batch["truncated"] & ~batch["terminated"])
        masked = short.any(0)
        if not whole_groups:
            masked &= groups_of(batch).among(~masked).size > 0
        return batch | {"mask": batch["mask"] & ~masked}

    return mask_truncated


def refill_groups() -> Transform:
    """Replace each dropped group with a copy of a random kept one. Groups must be of one size.

    Returns:
        A transform that needs groups of episodes.
    """

    @transform
    def refill_groups(batch: Batch, nets: Networks, key: Array) -> Batch:
        groups = groups_of(batch)
        column = jnp.arange(groups.label.size)
        place = Groups(groups.label, jnp.ones_like(groups.member)).rank(column)
        alive = groups.size > 0
        donors = jnp.where(alive & (place == 0), 0, -jnp.inf)
        donor = groups.label[jax.random.categorical(key, donors, shape=column.shape)]
        by_label = jnp.argsort(groups.label, stable=True)
        source = by_label[jnp.searchsorted(groups.label[by_label], donor[groups.label]) + place]
        return batch.columns(jnp.where(alive, column, source)) | {"group": batch["group"]}

    return refill_groups


def rank_pairs() -> Transform:
    """Make preference pairs of neighbouring episodes, the higher return first, and drop ties.

    Returns:
        A filter of groups of episodes, for `preference_loss`.
    """

    @transform
    def rank_pairs(batch: Batch, nets: Networks, key: Array) -> Batch:
        score, label = scores(batch), batch["group"][0]
        column = jnp.arange(score.size)
        partner = column ^ 1
        paired = (label == label[partner]) & batch.keep[partner] & (score != score[partner])
        swapped = jnp.repeat(score[::2] < score[1::2], 2)
        return batch.keeping(paired).columns(jnp.where(swapped, partner, column))

    return rank_pairs.needing(group_size=2, pairs=True)
